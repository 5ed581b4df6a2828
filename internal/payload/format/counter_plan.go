package format

import (
	"fmt"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

func (c counter) NewPlanner() stream.RulePlanner {
	return &counterPlanner{c, stream.NewTable(c.Numbering())}
}

type counterPlanner struct {
	rule  counter
	table *stream.Table
}

func (p *counterPlanner) Observe(_ uint64, d *pcap.Datagram) bool {
	h, ok := p.rule.Read(d.Payload)
	if ok && p.rule.step == 0 {
		p.table.Observe(d, &h)
	}
	return ok
}

func (p *counterPlanner) Plan(meter *stream.Meter) (*stream.RulePlan, error) {
	if rule := p.rule; rule.step != 0 {
		return &stream.RulePlan{
			Steps: []string{fmt.Sprintf("each pass adds %d", rule.step)},
			Clock: &stream.Clock{Ordinal: true, Measured: meter.Time(func(stream.Key, bool) uint64 { return rule.step })},
			Place: func(edits []stream.Edit, _ uint64, d *pcap.Datagram) (stream.Role, []stream.Edit) {
				if rule.Recognises(d.Payload) {
					edits = append(edits, rule.field.Edit(rule.step))
				}
				return stream.Body, edits
			},
		}, nil
	}
	plan, steps := stream.NewSeriesPlan(p.rule, p.table), map[stream.Key]uint64{}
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
		fault, cure := "", ""
		switch {
		case wild > s.Distinct/8 || s.Distinct > 1 && !s.Steady():
			fault, cure = "moves in uneven steps", "; if it numbers messages, name the field that says how many a packet has: "+p.rule.place+":count=u16be@OFFSET"
		case s.Distinct == 1:
			fault = "never changes"
		case 4*s.Counts().Reordered > 3*(s.Distinct-1):
			fault = "counts down"
		default:
			step := s.Span() + s.Stride
			plan.Add(&s, fmt.Sprintf("each pass adds %d", step), p.rule.field.Edit(step))
			for _, f := range s.Substreams {
				steps[f.Key] = step
			}
			continue
		}
		strays += s.Counts().Packets + wild
		complaint = fmt.Errorf("%s: the number there %s; check the offset and byte order, or say what a pass adds: %s+STEP%s",
			p.table.Name(&s), fault, p.rule.place, cure)
	}
	if 4*strays > packets {
		return nil, complaint
	}
	return plan.Finish(strays, &stream.Clock{Ordinal: true, Measured: meter.Time(func(key stream.Key, _ bool) uint64 { return steps[key] })})
}
