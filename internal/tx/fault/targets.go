package fault

import (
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
