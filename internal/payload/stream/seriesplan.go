package stream

import (
	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/pcap"
)

// A SeriesPlan is for the formats in which each source advances by its own step, and
// nothing is trimmed.
type SeriesPlan struct {
	format NumberedFormat
	table  *Table
	steps  StepList
	byFlow map[Key][]Edit
}

func NewSeriesPlan(f NumberedFormat, table *Table) *SeriesPlan {
	return &SeriesPlan{format: f, table: table, byFlow: map[Key][]Edit{}}
}

func (p *SeriesPlan) Add(s *Series, step string, edits ...Edit) {
	p.steps.Add(p.table.Name(s), step)
	for _, f := range s.Substreams {
		p.byFlow[f.Key] = edits
	}
}

// Finish takes the number of packets in the sources that were not added.
func (p *SeriesPlan) Finish(strays uint64, clock *Clock) (*RulePlan, error) {
	if p.table.Overflow > 0 {
		return nil, ErrTooManySources
	}
	plan := &RulePlan{Steps: p.steps.Lines(), Place: p.place, Clock: clock}
	if strays > 0 {
		plan.Steps = append(plan.Steps, "sent unchanged: "+units.Count(strays, "datagram")+" in which nothing counts up")
	}
	return plan, nil
}

func (p *SeriesPlan) place(edits []Edit, _ uint64, d *pcap.Datagram) (Role, []Edit) {
	if h, ok := p.format.Read(d.Payload); ok {
		edits = append(edits, p.byFlow[keyOf(d, &h)]...)
	}
	return Body, edits
}
