package format

import (
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

type reportingPlanner interface {
	stream.RulePlanner
	reporter
}

type dealtPlanner struct{ apart, joined reportingPlanner }

func (p dealtPlanner) Observe(index uint64, d *pcap.Datagram) bool {
	return p.apart.Observe(index, d) && p.joined.Observe(index, d)
}

func (p dealtPlanner) Plan(meter *stream.Meter) (*stream.RulePlan, error) {
	return withFewerFaults(p.apart, p.joined).Plan(meter)
}
