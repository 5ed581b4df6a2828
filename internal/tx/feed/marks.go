package feed

import (
	"math/bits"
	"unsafe"

	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/pcap"
)

// Marks are what is learnt of a packet's payload while loading.
type Marks struct {
	Targets uint32 // a bit for each fault that aims at it
	// Heap numbers the heaps of a pass from 1, and is 0 for a packet that is in none. Where a
	// pass is stored several times, the numbers go on.
	Heap   uint32
	Header uint16 // the bytes of its format's header
	_      [6]byte
}

const marksBytes = int(unsafe.Sizeof(Marks{}))

// A heapPlace says where a packet's heap lies in the pass.
type heapPlace struct {
	exists, holdsData bool
	number            uint32
	first             uint64 // the index of its first packet
}

// A marker marks the packets of one reading.
type marker struct {
	targets  func(*pcap.Datagram) uint32 // nil if there are no faults
	heaps    source.HeapMemory[heapPlace]
	numbered uint32     // heaps so far
	targeted [32]uint64 // packets, for each bit of Marks.Targets
}

// mark is given each packet, with its index in the pass.
func (m *marker) mark(index uint64, d *pcap.Datagram) (marks Marks, place heapPlace) {
	marks.Header = uint16(format.HeaderSize(d.Payload))
	if m.targets != nil {
		marks.Targets = m.targets(d)
	}
	for targets := marks.Targets; targets != 0; targets &= targets - 1 {
		m.targeted[bits.TrailingZeros32(targets)]++
	}
	if heap, ok := format.HeapOf(d.Payload); ok {
		kept, isNew := m.heaps.Find(d, &heap)
		if isNew {
			m.numbered++
			*kept = heapPlace{exists: true, holdsData: !heap.Common, number: m.numbered, first: index}
		}
		marks.Heap, place = kept.number, *kept
	}
	return marks, place
}

// Marked reports whether packets have Marks.
func (f *Feed) Marked() bool { return f.collector.marks }

// Marks are those of a stored packet.
func (f *Feed) Marks(p *slab.Packet) *Marks { return f.collector.marksOf(p) }

func (c *collector) marksOf(p *slab.Packet) *Marks {
	return (*Marks)(unsafe.Add(p.Opaque(), c.marksOffset))
}

// HeapOf numbers the heaps of all passes from 1. It is 0 for a packet that is in none.
func (f *Feed) HeapOf(s *Segment, p *slab.Packet) uint64 {
	heap := uint64(f.Marks(p).Heap)
	if heap == 0 {
		return 0
	}
	return s.Passes*f.heaps + heap
}

// Targeted is how many packets of a pass a fault aims at.
func (f *Feed) Targeted(fault int) uint64 { return f.first.marker.targeted[fault] }
