package format

import (
	"fmt"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

func (m messageCounter) NewPlanner() stream.RulePlanner {
	if m.step != 0 {
		return m.counter.NewPlanner()
	}
	return dealtPlanner{messagePlanner{m.newSources(nil)}, messagePlanner{m.newSources(firstFlows{})}}
}

type messagePlanner struct{ *messageSources }

func (p messagePlanner) Observe(_ uint64, d *pcap.Datagram) bool { return p.messageSources.Observe(d) }

func (p messagePlanner) Plan(meter *stream.Meter) (*stream.RulePlan, error) {
	if p.overflow > 0 {
		return nil, stream.ErrTooManySources
	}
	var (
		steps               stream.StepList
		continuing, packets = uint64(0), p.wild
	)
	for _, s := range p.order {
		continuing, packets = continuing+s.continuing-1, packets+s.Packets-s.Duplicated-1
		steps.Add(p.name(s), fmt.Sprintf("each pass adds %d messages", s.end-s.low))
	}
	if 4*continuing < 3*packets {
		return nil, fmt.Errorf("most packets do not begin with the number at which the one before ended; check both fields, or say what a pass adds: %s+STEP", p.rule.place)
	}
	stepOf := func(key stream.Key, _ bool) uint64 {
		if s := p.byKey[key]; s != nil {
			return uint64(s.end - s.low)
		}
		return 0
	}
	stepOfFlow := func(key stream.Key, ordinal bool) uint64 {
		return stepOf(p.flows.keyOf(&pcap.Datagram{Src: key.Src, Dst: key.Dst}, key.ID), ordinal)
	}
	return &stream.RulePlan{Steps: steps.Lines(), Clock: &stream.Clock{Ordinal: true, Measured: meter.Time(stepOfFlow)},
		Place: func(edits []stream.Edit, _ uint64, d *pcap.Datagram) (stream.Role, []stream.Edit) {
			if p.rule.Recognises(d.Payload) {
				edits = append(edits, p.rule.field.Edit(stepOf(p.sourceOf(d), true)))
			}
			return stream.Body, edits
		}}, nil
}
