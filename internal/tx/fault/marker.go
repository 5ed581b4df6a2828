package fault

import (
	"math"

	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/pcap"
)

// NewMarker returns a marker for one reading of a source. Bit i of a packet's targets is for rule i.
func NewMarker(rules []Rule) feed.Marker {
	var (
		heaps    source.HeapMemory[uint64] // the index of each one's first packet
		filters  [][]source.Match
		corrupts bool
	)
	for _, r := range rules {
		filters = append(filters, r.fields)
		corrupts = corrupts || r.Action == CorruptHeader || r.Action == CorruptPayload
	}
	matcher := source.NewMatcher(filters...)
	return func(index uint64, d *pcap.Datagram) (marks feed.Marks) {
		passed := matcher.Passes(d)
		for i := range rules {
			if passed&(1<<i) != 0 && rules[i].flows.Passes(d.Src, d.Dst, true) {
				marks.Targets |= 1 << i
			}
		}
		if corrupts {
			marks.Header = uint16(format.HeaderSize(d.Payload))
		}
		if heap, ok := format.HeapOf(d.Payload); ok {
			first, isNew := heaps.Find(d, &heap)
			if isNew {
				*first, marks.BeginsData = index, !heap.Common
			}
			marks.InHeap = uint32(min(index-*first+1, math.MaxUint32))
		}
		return marks
	}
}
