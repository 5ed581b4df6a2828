package feed

import (
	"math/bits"
	"sort"
	"unsafe"

	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/pcap"
)

// Marks are what is learnt of a packet while loading, for faults and for trials.
type Marks struct {
	Targets uint32 // a bit for each fault that aims at it
	// InHeap is 1 for a heap's first packet, and grows by 1 with each place after that. It
	// is 0 for a packet that is in no heap.
	InHeap     uint32
	Header     uint16 // the bytes of its format's header
	BeginsData bool   // it is the first of a heap that holds data
	_          [5]byte
}

const marksBytes = int(unsafe.Sizeof(Marks{}))

// A Marker is given each packet of one reading, with its index in the pass.
type Marker func(index uint64, d *pcap.Datagram) Marks

// Marked reports whether packets have Marks.
func (f *Feed) Marked() bool { return f.collector.newMarker != nil }

// Marks are those of a stored packet.
func (f *Feed) Marks(p *slab.Packet) *Marks { return f.collector.marksOf(p) }

func (c *collector) marksOf(p *slab.Packet) *Marks {
	return (*Marks)(unsafe.Add(p.Opaque(), c.marksOffset))
}

// Targeted is how many packets of a pass a fault aims at.
func (f *Feed) Targeted(fault int) uint64 { return f.first.targeted[fault] }

func (t *tally) countTargets(targets uint32) {
	for ; targets != 0; targets &= targets - 1 {
		t.targeted[bits.TrailingZeros32(targets)]++
	}
}

// mostBoundaries bounds the memory of a boundaryIndex. Beyond it, every second one is left out.
const mostBoundaries = 1 << 18

// A boundaryIndex lists the packets of a pass before which a run can end, with no heap
// or timestamp cut in two.
type boundaryIndex struct {
	list    []boundary
	spacing uint64 // the fewest packets from one to the next
	needed  bool   // there are heaps or timestamps; otherwise a run can end anywhere
	ticks   uint64 // one more than the highest so far
	heaps   uint64 // of data, so far
}

// A boundary has the totals of the packets before it.
type boundary struct{ packet, ticks, heaps uint64 }

func (x *boundaryIndex) add(packet uint64, marks Marks, tick uint64, hasTick bool) {
	x.needed = x.needed || hasTick || marks.InHeap > 0
	for len(x.list) > 0 { // a packet that belongs before a boundary cancels it
		last := x.list[len(x.list)-1]
		if (!hasTick || tick >= last.ticks) && (marks.InHeap == 0 || packet+1-uint64(marks.InHeap) >= last.packet) {
			break
		}
		x.list = x.list[:len(x.list)-1]
	}
	begins := hasTick && tick >= x.ticks && marks.InHeap <= 1 || x.ticks == 0 && marks.InHeap == 1
	if n := len(x.list); begins && packet > 0 && (n == 0 || packet-x.list[n-1].packet >= x.spacing) {
		if n == mostBoundaries {
			for i := range n / 2 {
				x.list[i] = x.list[2*i+1]
			}
			x.list, x.spacing = x.list[:n/2], packet/uint64(n/2)
		}
		x.list = append(x.list, boundary{packet, x.ticks, x.heaps})
	}
	if hasTick {
		x.ticks = max(x.ticks, tick+1)
	}
	if marks.BeginsData {
		x.heaps++
	}
}

// NextBoundary is the first place, from that one on, before which every heap and timestamp
// is whole. The feed must be Marked.
func (f *Feed) NextBoundary(place uint64) uint64 {
	x, index := &f.collector.boundaries, place%f.Packets
	if !x.needed || index == 0 {
		return place
	}
	if i := sort.Search(len(x.list), func(i int) bool { return x.list[i].packet >= index }); i < len(x.list) {
		return place - index + x.list[i].packet
	}
	return place - index + f.Packets
}

// Boundaries is how many a pass has.
func (f *Feed) Boundaries() uint64 {
	if x := &f.collector.boundaries; x.needed {
		return uint64(len(x.list)) + 1
	}
	return f.Packets
}

// HeapsBefore counts the heaps of data up to the last boundary at or before a place.
func (f *Feed) HeapsBefore(place uint64) uint64 {
	x := &f.collector.boundaries
	heaps := place / f.Packets * x.heaps
	if n := sort.Search(len(x.list), func(i int) bool { return x.list[i].packet > place%f.Packets }); n > 0 {
		heaps += x.list[n-1].heaps
	}
	return heaps
}
