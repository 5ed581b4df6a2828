package format

import (
	"fmt"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

func (c codif) NewPlanner() stream.RulePlanner {
	return &codifPlanner{stream.NewFramePlanner(c), c.now}
}

type codifPlanner struct {
	stream.FramePlanner
	now bool
}

func (p *codifPlanner) Observe(_ uint64, d *pcap.Datagram) bool {
	h, ok := p.Format.Read(d.Payload)
	if ok {
		p.Table.Observe(d, &h)
	}
	return ok
}

func (p *codifPlanner) Plan(meter *stream.Meter) (*stream.RulePlan, error) {
	threads, err := p.Threads()
	if err != nil {
		return nil, err
	}
	for _, t := range threads {
		t.Edits = []stream.Edit{t.TimeEdit(codifTime, t.Window.Span)}
		t.Step = fmt.Sprintf("each pass adds %s, at %d in %d s", units.Count(t.Frames(), "frame"), t.Rate.Frames, t.Rate.Seconds)
	}
	plan := p.Finish(threads, meter)
	if p.now {
		err = codifLayout.stampPresent(&p.FramePlanner, threads, plan.Clock)
	}
	return plan, err
}
