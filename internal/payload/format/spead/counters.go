package spead

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A heapSeries is the heaps of one sender. Their counters are held as positions.
type heapSeries struct {
	*sender
	seriesTimes
	bits        uint8
	latestBytes uint64 // in the latest heap that was retired

	firstSeen int64
	hasSeen   bool
	spacing   uint64 // of all its counters; 0 while there is only one

	counterRange // of the heaps that are kept
	heaps        uint64
}

type counterRange struct {
	low, high int64
	advance
}

// An advance is what a pass adds to heap counters. The step is a multiple of the stride.
type advance struct{ step, stride uint64 }

func (l *heapSeries) see(position int64) {
	if !l.hasSeen {
		l.firstSeen, l.hasSeen = position, true
	}
	l.spacing = stream.GCD(stream.Magnitude(position-l.firstSeen), l.spacing)
}

func (l *heapSeries) keep(position int64) {
	if l.heaps == 0 {
		l.low, l.high = position, position
	}
	l.low, l.high = min(l.low, position), max(l.high, position)
	l.heaps++
}

// heapCounters knows what a pass adds to any heap's counter.
type heapCounters struct {
	reference uint64 // the counter at position 0
	// bySender also has each host under port 0, for sockets that begin no heap.
	bySender map[netip.AddrPort][]counterRange
}

func (c *heapCounters) position(counter uint64, bits uint8) int64 {
	return stream.Difference(counter, c.reference, bits)
}

// choose gives one step to series whose counters lie near each other. Those far
// apart are different counters, each of which keeps its own pace.
func (c *heapCounters) choose(series []*heapSeries) {
	c.bySender = map[netip.AddrPort][]counterRange{}
	stride := commonStride(series)
	for _, near := range neighbours(series, stride) {
		if step, unique := counterStep(near, cmp.Or(commonStride(near), stride)); unique {
			c.assign(near, step)
			continue
		}
		// Senders that use the same counters already cannot be kept apart.
		for _, own := range loop.GroupBy(near, func(l *heapSeries) string { return l.key.Src.String() }) {
			step, _ := counterStep(own, cmp.Or(commonStride(own), stride))
			c.assign(own, step)
		}
	}
}

func (c *heapCounters) assign(series []*heapSeries, step advance) {
	all := hull(series)
	all.advance = step
	for _, l := range series {
		l.advance = step
		for _, sender := range [...]netip.AddrPort{l.key.Src, netip.AddrPortFrom(l.key.Src.Addr(), 0)} {
			if !slices.Contains(c.bySender[sender], all) {
				c.bySender[sender] = append(c.bySender[sender], all)
			}
		}
	}
}

// nearest returns the sender's range that the position is in, or else nearest to.
func (c *heapCounters) nearest(sender netip.AddrPort, position int64) (nearest counterRange) {
	ranges := c.bySender[sender]
	if ranges == nil {
		ranges = c.bySender[netip.AddrPortFrom(sender.Addr(), 0)]
	}
	distance := func(r counterRange) int64 { return max(r.low-position, position-r.high) }
	for i, r := range ranges {
		if i == 0 || distance(r) < distance(nearest) {
			nearest = r
		}
	}
	return nearest
}

func hull(series []*heapSeries) counterRange {
	all := series[0].counterRange
	for _, l := range series {
		all.low, all.high = min(all.low, l.low), max(all.high, l.high)
	}
	return all
}

func commonStride(series []*heapSeries) (stride uint64) {
	for _, l := range series {
		stride = stream.GCD(stride, l.spacing)
	}
	return stride
}

// neighbours groups series that would run into each other within a few passes.
func neighbours(series []*heapSeries, stride uint64) (groups [][]*heapSeries) {
	const passes = 16
	series = slices.SortedStableFunc(slices.Values(series), func(a, b *heapSeries) int { return cmp.Compare(a.low, b.low) })
	var all counterRange
	for i, l := range series {
		length := max(all.high-all.low, l.high-l.low) + int64(max(stride, 1))
		if i == 0 || l.low-all.high > passes*length {
			groups, all = append(groups, nil), l.counterRange
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], l)
		all.high = max(all.high, l.high)
	}
	return groups
}

// counterStep returns the least multiple of the stride that gives no counter
// twice. Series that differ modulo the stride, as odd descriptors and even data
// do, can never meet. It also says whether the counters seem unique as they are.
func counterStep(series []*heapSeries, stride uint64) (_ advance, unique bool) {
	if stride == 0 { // each series has one heap
		for _, l := range series {
			stride = stream.GCD(stride, stream.Magnitude(l.low-series[0].low))
		}
		stride = max(stride, 1)
	}
	step, unique := uint64(0), true
	lowest := hull(series).low
	for _, class := range loop.GroupBy(series, func(l *heapSeries) uint64 { return uint64(l.low-lowest) % stride }) {
		all := hull(class)
		slots, heaps := uint64(all.high-all.low)/stride+1, uint64(0)
		for _, l := range class {
			heaps += l.heaps
		}
		step, unique = max(step, slots*stride), unique && heaps <= slots
	}
	return advance{step, stride}, unique
}
