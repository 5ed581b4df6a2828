package stream

import (
	"iter"
	"net/netip"

	"github.com/udpreplay/udpreplay/pcap"
)

// A heap is remembered until heapMemory newer ones have begun.
const (
	heapMemoryBits = 14
	heapMemory     = 1 << heapMemoryBits
)

// A heapKey is how a receiver tells heaps apart. The port is 0, so that a heap
// may come from several sockets, unless another socket has the counter in use.
type heapKey struct {
	counter uint64
	link    uint32
	port    uint16
}

// An assembler sorts packets into heaps, without keeping their data. It has a
// hash table of its own because a map allocates as keys come and go.
type assembler struct {
	retire func(*heap) // is given each heap as it is forgotten, oldest first

	heaps   [heapMemory]heap // a ring
	opened  uint64
	buckets [heapMemory]*heap

	talkers       []*talker
	routes, timed map[flowKey]*talker
	links         map[flowKey]uint32
	latestRoute   *talker
	overflown     uint64 // packets beyond maxFlows
}

func newAssembler(retire func(*heap)) *assembler {
	a := &assembler{retire: retire, routes: map[flowKey]*talker{}, timed: map[flowKey]*talker{}, links: map[flowKey]uint32{}}
	for i := range a.heaps {
		a.heaps[i].pieces = a.heaps[i].room[:0]
	}
	return a
}

// linkKey leaves out the sender's port.
func linkKey(src, dst netip.AddrPort) flowKey {
	return flowKey{src: netip.AddrPortFrom(src.Addr(), 0), dst: dst}
}

// add takes a packet. It returns the heap if this packet was the first to give
// its timestamp.
func (a *assembler) add(index uint64, d *pcap.Datagram, p *speadPacket) (stamped *heap) {
	route := a.route(d)
	if route == nil {
		return nil
	}
	h := a.heapFor(index, route, p)
	duplicate := h.has(p.data)
	h.packets++
	h.last = index
	h.bare = h.bare || p.timeAt == 0
	h.manyPorts = h.manyPorts || route != h.route
	if duplicate {
		h.duplicated++
		return nil
	}
	inOrder := h.take(p.data)
	if !inOrder {
		h.reordered++
	} else if h.owner.timed && difference(h.owner.latest.timestamp, h.timestamp, h.bits) > 0 {
		h.overtaken++
	}
	h.role = max(h.role, p.role)
	if p.hasHeapLength {
		h.length, h.hasLength = p.heapLength, true
	}
	if p.timeAt != 0 && !h.owner.timed && h.role == Body {
		if owner := a.talker(a.timed, flowKey{src: h.route.key.src, dst: d.Dst, id: p.id}); owner != nil {
			owner.timed, h.timestamp, stamped = true, p.timestamp, h
			h.belongTo(owner)
		}
	}
	if h.role == Closing {
		return nil
	}
	for _, t := range [...]*talker{h.route, h.owner} {
		t.interleaves = t.interleaves || t.latest != h
		if h.whole() {
			t.wholeAt = max(t.wholeAt, h.first+1)
		}
	}
	return stamped
}

func (a *assembler) route(d *pcap.Datagram) *talker {
	if r := a.latestRoute; r != nil && r.key.src == d.Src && r.key.dst == d.Dst {
		return r
	}
	r := a.talker(a.routes, flowKey{src: d.Src, dst: d.Dst})
	if r != nil && r.link == 0 {
		key := linkKey(d.Src, d.Dst)
		if a.links[key] == 0 {
			a.links[key] = uint32(len(a.links) + 1)
		}
		r.link = a.links[key]
	}
	a.latestRoute = r
	return r
}

func (a *assembler) talker(table map[flowKey]*talker, key flowKey) *talker {
	t := table[key]
	if t == nil {
		if len(table) == maxFlows {
			a.overflown++
			return nil
		}
		t = &talker{key: key, index: len(a.talkers)}
		table[key], a.talkers = t, append(a.talkers, t)
	}
	return t
}

func (a *assembler) heapFor(index uint64, route *talker, p *speadPacket) *heap {
	key := heapKey{p.counter, route.link, route.key.src.Port()}
	h := a.find(key)
	if h == nil {
		shared := heapKey{p.counter, route.link, 0}
		if h = a.find(shared); h != nil && h.route != route && (h.has(p.data) || h.differs(p)) {
			h = nil
		} else {
			key = shared
		}
	}
	if h == nil || h.differs(p) {
		h = a.open(key)
		h.first, h.route, h.owner, h.bits = index, route, route, p.bits
		if p.role != Closing {
			h.belongTo(route)
		}
	}
	return h
}

// differs reports whether the packet is of another heap with the same counter.
func (h *heap) differs(p *speadPacket) bool {
	return p.timeAt != 0 && h.owner.timed && (p.timestamp != h.timestamp || p.id != h.owner.key.id && p.id != identity{})
}

func (a *assembler) bucket(key heapKey) **heap {
	const golden = 0x9E3779B97F4A7C15
	return &a.buckets[((key.counter^uint64(key.port)<<48)*golden+uint64(key.link))*golden>>(64-heapMemoryBits)]
}

func (a *assembler) find(key heapKey) *heap {
	h := *a.bucket(key)
	for h != nil && h.key != key {
		h = h.next
	}
	return h
}

func (a *assembler) unlink(h *heap) {
	for link := a.bucket(h.key); *link != nil; link = &(*link).next {
		if *link == h {
			*link = h.next
			return
		}
	}
}

func (a *assembler) open(key heapKey) *heap {
	h := &a.heaps[a.opened%heapMemory]
	if a.opened >= heapMemory {
		a.retire(h)
		a.unlink(h)
	}
	if older := a.find(key); older != nil {
		a.unlink(older)
	}
	a.opened++
	bucket := a.bucket(key)
	*h = heap{key: key, next: *bucket, pieces: h.pieces[:0]}
	*bucket = h
	return h
}

// remembered yields the heaps that have not been retired, oldest first.
func (a *assembler) remembered() iter.Seq[*heap] {
	return func(yield func(*heap) bool) {
		for i := excess(a.opened, heapMemory); i < a.opened; i++ {
			if !yield(&a.heaps[i%heapMemory]) {
				return
			}
		}
	}
}

// element returns (*list)[i], and makes the list long enough for that.
func element[T any](list *[]T, i int) *T {
	if short := i + 1 - len(*list); short > 0 {
		*list = append(*list, make([]T, short)...)
	}
	return &(*list)[i]
}
