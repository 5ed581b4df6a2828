package format

import (
	"fmt"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/pcap"
)

func (m messageCounter) NewPlanner() loop.RulePlanner {
	if m.step != 0 {
		return m.counter.NewPlanner()
	}
	return &timedCounter{RulePlanner: &messagePlanner{m, loop.NewSeriesPlanner(m)}, rule: m.counter}
}

type messagePlanner struct {
	rule   messageCounter
	series *loop.SeriesPlanner
}

func (p *messagePlanner) Observe(index uint64, d *pcap.Datagram) bool {
	h, ok := p.rule.Read(d.Payload)
	if ok {
		p.series.Observe(index, d, &h)
	}
	return ok
}

func (p *messagePlanner) Plan(meter *loop.Meter) (*loop.RulePlan, error) {
	var (
		sources             []counterSource
		continuing, packets uint64
	)
	for _, s := range p.series.Series(isDealt) {
		sources = append(sources, counterSource{s, p.series.NewLeg(&s), 1})
		own, all := s.Continuing()
		continuing, packets = continuing+own, packets+all
	}
	if 4*continuing < 3*packets {
		return nil, fmt.Errorf("most packets do not begin with the number at which the one before ended; "+
			"check both fields, or say what a pass adds: %s+STEP", p.rule.place)
	}
	return p.series.Finish(0, p.rule.advanceAll(p.series, sources, " messages", meter))
}
