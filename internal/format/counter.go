package format

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"

	"github.com/udpreplay/udpreplay/internal/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A counter is an unsigned number at a fixed place in the payload.
type counter struct {
	stream.Edit        // its step is 0 if it is to be inferred
	place       string // the rule without its step
}

var counterSyntax = regexp.MustCompile(`^(u(8|16|24|32|40|48|56|64)(be|le)?@(\w+))(\+(.*))?$`)

func parseCounter(text string) (stream.Format, error) {
	parts := counterSyntax.FindStringSubmatch(text)
	if parts == nil || parts[3] == "" && parts[2] != "8" {
		return nil, errors.New("a counter is a width (u8 to u64, in whole bytes), be or le, @OFFSET and perhaps +STEP, as in u32le@12+100")
	}
	bits, _ := strconv.Atoi(parts[2])
	c := counter{stream.Edit{Encoding: stream.BigEndian, Width: int32(bits / 8)}, parts[1]}
	if parts[3] == "le" {
		c.Encoding = stream.LittleEndian
	}
	offset, err := stream.ParseNumber(parts[4])
	if most := uint64(maxPayload - c.Width); err != nil || offset > most {
		return nil, fmt.Errorf("offset: want a whole number from 0 to %d", most)
	}
	c.Offset = int32(offset)
	if parts[5] != "" {
		if err := stream.Positive(&c.Step, stream.LowBits(math.MaxUint64, uint8(bits)))(parts[6]); err != nil {
			return nil, fmt.Errorf("step: %w", err)
		}
	}
	return c, nil
}

func (c counter) String() string { return fmt.Sprintf("at least %d bytes long", c.End()) }

func (c counter) Recognises(payload []byte) bool { return len(payload) >= c.End() }

func (c counter) Read(payload []byte) (stream.Header, bool) {
	if !c.Recognises(payload) {
		return stream.Header{}, false
	}
	h := stream.Header{Bits: uint8(8 * c.Width)}
	for i, b := range payload[c.Offset:c.End()] {
		if c.Encoding == stream.BigEndian {
			h.Count = h.Count<<8 | uint64(b)
		} else {
			h.Count |= uint64(b) << (8 * i)
		}
	}
	return h, true
}

func (c counter) AppendFields(fields []stream.Range, _ []byte) []stream.Range {
	return append(fields, stream.Range{From: uint64(c.Offset), To: uint64(c.End())})
}

// Numbering relies on a pass being a whole number of strides.
func (c counter) Numbering() stream.Numbering { return stream.Numbering{Step: c.Step} }

func (c counter) NewChecker() stream.RuleChecker { return stream.NewNumberedChecker(c) }
func (c counter) NewPlanner() stream.RulePlanner {
	return &counterPlanner{c, stream.NewTable(c.Numbering())}
}

type counterPlanner struct {
	rule  counter
	table *stream.Table
}

func (p *counterPlanner) Observe(_ uint64, d *pcap.Datagram) bool {
	h, ok := p.rule.Read(d.Payload)
	if ok && p.rule.Step == 0 {
		p.table.Observe(d, &h)
	}
	return ok
}

func (p *counterPlanner) Plan() (*stream.RulePlan, error) {
	if rule := p.rule; rule.Step != 0 {
		return &stream.RulePlan{
			Steps: []string{fmt.Sprintf("each pass adds %d", rule.Step)},
			Place: func(edits []stream.Edit, _ uint64, d *pcap.Datagram) (stream.Role, []stream.Edit) {
				if rule.Recognises(d.Payload) {
					edits = append(edits, rule.Edit)
				}
				return stream.Body, edits
			},
		}, nil
	}
	plan := stream.NewSeriesPlan(p.rule, p.table)
	var (
		packets, strays uint64
		complaint       error
	)
	// Flows that are dealt one counter must get one step, even if one lost an end.
	dealt := func(joined stream.Series, apart uint64) bool {
		return joined.Missing+joined.Ragged <= apart+uint64(len(joined.Substreams))
	}
	for _, s := range p.table.Series(dealt) {
		var wild uint64
		for _, f := range s.Substreams {
			wild += f.Wild()
		}
		packets += s.Counts().Packets + wild
		fault := ""
		switch {
		case wild > s.Distinct/8 || s.Distinct > 1 && !s.Steady():
			fault = "moves in uneven steps"
		case s.Distinct == 1:
			fault = "never changes"
		case 4*s.Counts().Reordered > 3*(s.Distinct-1):
			fault = "counts down"
		default:
			e := p.rule.Edit
			e.Step = s.Span() + s.Stride
			plan.Add(&s, fmt.Sprintf("each pass adds %d", e.Step), e)
			continue
		}
		strays += s.Counts().Packets + wild
		complaint = fmt.Errorf("%s: the number there %s; check the offset and byte order, or say what a pass adds: %s+STEP",
			p.table.Name(&s), fault, p.rule.place)
	}
	if 4*strays > packets {
		return nil, complaint
	}
	return plan.Finish(strays)
}
