package feed

import (
	"sort"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A cut is a point between two packets of a pass, with the totals of those before it.
type cut struct {
	packets, heaps uint64
	ticks          uint64 // one more than the highest
	nextTick       uint64 // that of the packet after it
}

// mostCuts bounds the memory of a cutList. Beyond it, every second cut is left out.
const mostCuts = 1 << 18

// A cutList holds cuts in order.
type cutList struct {
	cuts    []cut
	spacing uint64 // the fewest packets from one to the next
}

func (l *cutList) add(c cut) {
	n := len(l.cuts)
	if c.packets == 0 || n > 0 && c.packets-l.cuts[n-1].packets < l.spacing {
		return
	}
	if n == mostCuts {
		for i := range n / 2 {
			l.cuts[i] = l.cuts[2*i+1]
		}
		l.cuts, l.spacing = l.cuts[:n/2], c.packets/uint64(n/2)
	}
	l.cuts = append(l.cuts, c)
}

// from is the first cut after at least so many packets, which may be the pass's start or end.
func (l *cutList) from(packets uint64, end cut) cut {
	if packets == 0 {
		return cut{}
	}
	if i := sort.Search(len(l.cuts), func(i int) bool { return l.cuts[i].packets >= packets }); i < len(l.cuts) {
		return l.cuts[i]
	}
	return end
}

// A stepIndex knows where the steps of a pass begin.
type stepIndex struct {
	starts     cutList // before each packet whose timestamp is the highest so far
	boundaries cutList // with no heap or timestamp cut in two
	end        cut     // after all packets so far
	stepped    bool    // there are heaps or timestamps; otherwise every cut is a boundary
}

func (x *stepIndex) add(heap heapPlace, tick uint64, hasTick bool) {
	x.stepped = x.stepped || hasTick || heap.exists
	// A packet that belongs before a boundary cancels it.
	for cuts := &x.boundaries.cuts; len(*cuts) > 0; *cuts = (*cuts)[:len(*cuts)-1] {
		last := (*cuts)[len(*cuts)-1]
		if (!hasTick || tick >= last.ticks) && (!heap.exists || heap.first >= last.packets) {
			break
		}
	}
	x.end.nextTick = tick
	beginsStep := hasTick && tick >= x.end.ticks
	beginsHeap := heap.exists && heap.first == x.end.packets
	if beginsStep && (beginsHeap || !heap.exists) || beginsHeap && x.end.ticks == 0 {
		x.boundaries.add(x.end)
	}
	if beginsStep {
		x.starts.add(x.end)
		x.end.ticks = tick + 1
	}
	if beginsHeap && heap.holdsData {
		x.end.heaps++
	}
	x.end.packets++
}

// NextBoundary is the first place, from that one on, before which every heap and timestamp
// is whole. Unless the feed is Marked and its totals are known, it is that place.
func (f *Feed) NextBoundary(place uint64) uint64 {
	x := &f.collector.steps
	if !f.Marked() || !f.Kind.KnowsTotals() || !x.stepped {
		return place
	}
	index := place % f.Packets
	return place - index + x.boundaries.from(index, x.end).packets
}

// Boundaries is how many a pass has.
func (f *Feed) Boundaries() uint64 {
	if x := &f.collector.steps; x.stepped {
		return uint64(len(x.boundaries.cuts)) + 1
	}
	return f.Packets
}

// HeapsBefore counts the heaps of data before a boundary.
func (f *Feed) HeapsBefore(place uint64) uint64 {
	x := &f.collector.steps
	return place/f.Packets*x.end.heaps + x.boundaries.from(place%f.Packets, x.end).heaps
}

// Clock is the time that the payloads count, or nil.
func (f *Feed) Clock() *loop.Clock { return f.collector.clock }

// NextTimestamp is the first that none of the packets before a place has reached, under a
// stamp. It is known only if the stream has timestamps that are plain numbers.
func (f *Feed) NextTimestamp(place uint64, stamp loop.Stamp) (timestamp uint64, known bool) {
	clock, x := f.Clock(), &f.collector.steps
	if clock == nil || clock.Bits == 0 {
		return 0, false
	}
	reached := x.starts.from(place%f.Packets, x.end).ticks
	inPass := min((reached+clock.Unit-1)/clock.Unit*clock.Unit, clock.Ticks)
	return stream.LowBits(clock.First+stamp.Units()*clock.Unit+place/f.Packets*clock.Ticks+inPass, clock.Bits), true
}

// TimestampAt is that of the step which begins at a boundary. It is known as NextTimestamp is.
func (f *Feed) TimestampAt(place uint64, stamp loop.Stamp) (timestamp uint64, known bool) {
	index := place % max(f.Packets, 1)
	timestamp, known = f.NextTimestamp(place-index, stamp)
	if !known {
		return 0, false
	}
	x := &f.collector.steps
	return stream.LowBits(timestamp+x.boundaries.from(index, x.end).nextTick, f.Clock().Bits), true
}

// StampPresent moves a live stream's timestamps on, so that a pass names the first time
// that it can, from start on. It returns when that pass's first packet is due: at an
// instant, and then so many units of a Position's Time later. No run may be sending.
func (f *Feed) StampPresent(start time.Time, pass uint64) (instant time.Time, later uint64, err error) {
	units, seconds, err := f.Clock().Present(start, pass, f.Counters.Stamp.Units())
	if err != nil {
		return time.Time{}, 0, err
	}
	f.Counters.Stamp = loop.StampOf(units)
	instant, later = f.first.times.FirstDue(seconds)
	return instant, later, nil
}
