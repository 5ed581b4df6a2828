package fault

import (
	"errors"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/pcap"
)

// NewTargets returns a function for one reading of a source. Bit i of its result says that
// rule i aims at the datagram.
func NewTargets(rules []Rule) func(*pcap.Datagram) uint32 {
	var filters [][]source.Match
	for _, r := range rules {
		filters = append(filters, r.fields)
	}
	matcher := source.NewMatcher(filters...)
	return func(d *pcap.Datagram) (targets uint32) {
		passed := matcher.Passes(d)
		for i := range rules {
			if passed&(1<<i) != 0 && rules[i].flows.Passes(d.Src, d.Dst, true) {
				targets |= 1 << i
			}
		}
		return targets
	}
}

// AimAt readies a rule that comes after loading. Each sample stands for the packets of one source in one flow.
func (r *Rule) AimAt(samples []pcap.Datagram) error {
	switch {
	case r.Target == "":
		return nil
	case strings.Contains(r.Target, "@"):
		return errors.New("a command can aim at addresses and named fields: give a fault on a field such as u8@0 with --fault")
	case samples == nil:
		return errors.New("a command cannot aim at the sources of a pipe that is not read to its end, or at so many: use --fault")
	}
	targets := NewTargets([]Rule{*r})
	for i := range samples {
		r.Samples = append(r.Samples, targets(&samples[i]) != 0)
	}
	if !slices.Contains(r.Samples, true) {
		return errors.New("it matches no packet: `udpreplay info` lists the flows and sources")
	}
	return nil
}
