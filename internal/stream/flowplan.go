package stream

import (
	"github.com/udpreplay/udpreplay/internal/units"
	"github.com/udpreplay/udpreplay/pcap"
)

// A flowPlan is for the formats in which each source goes its own way, and
// nothing is trimmed: RTP and plain counters.
type flowPlan struct {
	format numberedFormat
	table  *flowTable
	steps  stepList
	edits  [2][]edit
	byFlow map[flowKey][2]edit
}

func newFlowPlan(f numberedFormat, table *flowTable) *flowPlan {
	return &flowPlan{format: f, table: table, byFlow: map[flowKey][2]edit{}}
}

func (p *flowPlan) add(s *source, step string, edits [2]edit) {
	p.steps.add(p.table.name(s), step)
	for i, e := range edits {
		p.edits[i] = append(p.edits[i], e)
	}
	for _, f := range s.flows {
		p.byFlow[f.key] = edits
	}
}

// finish takes the number of packets in the sources that were not added.
func (p *flowPlan) finish(strays uint64) (*rulePlan, error) {
	if p.table.overflown > 0 {
		return nil, errTooManyFlows
	}
	plan := &rulePlan{steps: p.steps.lines(), edits: p.edits, place: p.place}
	if strays > 0 {
		plan.steps = append(plan.steps, "sent unchanged: "+units.Count(strays, "datagram")+" in which nothing counts up")
	}
	return plan, nil
}

func (p *flowPlan) place(_ uint64, d *pcap.Datagram) (Role, [2]edit) {
	if h, ok := p.format.read(d.Payload); ok {
		return Body, p.byFlow[keyOf(d, &h)]
	}
	return Body, [2]edit{}
}
