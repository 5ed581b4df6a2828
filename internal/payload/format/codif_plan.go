package format

import (
	"fmt"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/pcap"
)

func (c codif) NewPlanner() loop.RulePlanner {
	return &codifPlanner{FramePlanner: loop.NewFramePlanner(c), now: c.now}
}

type codifPlanner struct {
	loop.FramePlanner
	now      bool
	baseYear int // 0 before the first frame
}

func (p *codifPlanner) Observe(_ uint64, d *pcap.Datagram) bool {
	h, ok := p.Format.Read(d.Payload)
	if !ok {
		return false
	}
	p.Table.Observe(d, &h)
	if p.baseYear == 0 {
		p.baseYear = codifBaseYear(d)
	}
	return true
}

// codifBaseYear is the year from which a frame's epoch counts. Earlier senders count from
// 2020, which only the time at which the frame was captured can show.
func codifBaseYear(d *pcap.Datagram) int {
	const earlier, year = 2020, 365 * 24 * time.Hour
	began := epochStart(earlier, int(codifLayout.epoch.Get(d.Payload)))
	named := began.Add(time.Duration(codifLayout.seconds.Get(d.Payload)) * time.Second)
	if d.Time.Sub(named).Abs() < year {
		return earlier
	}
	return usualBaseYear
}

func (p *codifPlanner) Plan(meter *loop.Meter) (*loop.RulePlan, error) {
	threads, err := p.Threads(meter)
	if err != nil {
		return nil, err
	}
	for _, t := range threads {
		t.Edits = []loop.Edit{t.TimeEdit(codifTime, t.Window.Span), t.TimeEdit(codifTime, t.Window.Stride).On(loop.EachStep)}
		t.Step = fmt.Sprintf("each pass adds %s, at %d in %d s", units.Count(t.Frames(), "frame"), t.Rate.Frames, t.Rate.Seconds)
	}
	plan, err := p.Finish(threads, meter)
	if err != nil {
		return nil, err
	}
	if p.now {
		err = codifLayout.stampPresent(&p.FramePlanner, threads, plan.Clock, p.baseYear)
	}
	return plan, err
}
