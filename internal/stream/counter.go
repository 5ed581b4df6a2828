package stream

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"

	"github.com/udpreplay/udpreplay/pcap"
)

// A counter is an unsigned number at a fixed place in the payload.
type counter struct {
	edit         // its step is 0 if it is to be inferred
	place string // the rule without its step
}

var counterSyntax = regexp.MustCompile(`^(u(8|16|24|32|40|48|56|64)(be|le)?@(\w+))(\+(.*))?$`)

func parseCounter(text string) (format, error) {
	parts := counterSyntax.FindStringSubmatch(text)
	if parts == nil || parts[3] == "" && parts[2] != "8" {
		return nil, errors.New("a counter is a width (u8 to u64, in whole bytes), be or le, @OFFSET and perhaps +STEP, as in u32le@12+100")
	}
	bits, _ := strconv.Atoi(parts[2])
	c := counter{edit{kind: bigEndianEdit, width: int32(bits / 8)}, parts[1]}
	if parts[3] == "le" {
		c.kind = littleEndianEdit
	}
	offset, err := parseNumber(parts[4])
	if most := uint64(maxPayload - c.width); err != nil || offset > most {
		return nil, fmt.Errorf("offset: want a whole number from 0 to %d", most)
	}
	c.offset = int32(offset)
	if parts[5] != "" {
		if err := positive(&c.step, lowBits(math.MaxUint64, uint8(bits)))(parts[6]); err != nil {
			return nil, fmt.Errorf("step: %w", err)
		}
	}
	return c, nil
}

func (c counter) String() string { return fmt.Sprintf("at least %d bytes long", c.end()) }

func (c counter) recognises(payload []byte) bool { return len(payload) >= c.end() }

func (c counter) read(payload []byte) (header, bool) {
	if !c.recognises(payload) {
		return header{}, false
	}
	h := header{bits: uint8(8 * c.width)}
	for i, b := range payload[c.offset:c.end()] {
		if c.kind == bigEndianEdit {
			h.count = h.count<<8 | uint64(b)
		} else {
			h.count |= uint64(b) << (8 * i)
		}
	}
	return h, true
}

func (c counter) appendFields(fields []area, _ []byte) []area {
	return append(fields, area{uint64(c.offset), uint64(c.end())})
}

// numbering relies on a pass being a whole number of strides.
func (c counter) numbering() numbering { return numbering{step: c.step} }

func (c counter) newChecker() checker { return newNumberedChecker(c) }
func (c counter) newPlanner() planner { return &counterPlanner{c, newFlowTable(c.numbering())} }

type counterPlanner struct {
	rule  counter
	table *flowTable
}

func (p *counterPlanner) observe(_ uint64, d *pcap.Datagram) bool {
	h, ok := p.rule.read(d.Payload)
	if ok && p.rule.step == 0 {
		p.table.observe(d, &h)
	}
	return ok
}

func (p *counterPlanner) plan() (*rulePlan, error) {
	if rule := p.rule; rule.step != 0 {
		return &rulePlan{
			steps: []string{fmt.Sprintf("each pass adds %d", rule.step)},
			edits: [2][]edit{{rule.edit}},
			place: func(_ uint64, d *pcap.Datagram) (Role, [2]edit) {
				if rule.recognises(d.Payload) {
					return Body, [2]edit{rule.edit}
				}
				return Body, [2]edit{}
			},
		}, nil
	}
	plan := newFlowPlan(p.rule, p.table)
	var (
		packets, strays uint64
		complaint       error
	)
	// Flows that are dealt one counter must get one step, even if one lost an end.
	dealt := func(joined source, apart uint64) bool {
		return joined.missing+joined.ragged <= apart+uint64(len(joined.flows))
	}
	for _, s := range p.table.sources(dealt) {
		var wild uint64
		for _, f := range s.flows {
			wild += f.wild()
		}
		packets += s.counts().Packets + wild
		fault := ""
		switch {
		case wild > s.distinct/8 || s.distinct > 1 && !s.even():
			fault = "moves in uneven steps"
		case s.distinct == 1:
			fault = "never changes"
		case 4*s.counts().Reordered > 3*(s.distinct-1):
			fault = "counts down"
		default:
			e := p.rule.edit
			e.step = s.span() + s.stride
			plan.add(&s, fmt.Sprintf("each pass adds %d", e.step), [2]edit{e})
			continue
		}
		strays += s.counts().Packets + wild
		complaint = fmt.Errorf("%s: the number there %s; check the offset and byte order, or say what a pass adds: %s+STEP",
			p.table.name(&s), fault, p.rule.place)
	}
	if 4*strays > packets {
		return nil, complaint
	}
	return plan.finish(strays)
}
