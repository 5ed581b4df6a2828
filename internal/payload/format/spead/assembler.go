package spead

import (
	"cmp"
	"encoding/binary"
	"iter"
	"net/netip"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A heap is remembered until heapMemory newer ones have begun.
const (
	heapMemoryBits = 14
	heapMemory     = 1 << heapMemoryBits
	heapsInPage    = 128
)

const (
	recentFlowBits = 12
	golden         = 0x9E3779B97F4A7C15 // for multiplicative hashing
)

// A heapKey is how a receiver tells heaps apart. The socket is 0, so that a heap may come
// from several, unless another has the counter in use. Then it is the flow's index plus 1.
type heapKey struct {
	counter  uint64
	hostFlow uint32
	socket   uint16
}

// A heapLink is a heapKey, with the next heap of its hash chain in the spare bytes.
type heapLink struct {
	counter      uint64
	hostFlow     uint32
	socket, next uint16
}

// An assembler sorts packets into heaps, without keeping their data. It has a
// hash table of its own because a map allocates as keys come and go.
type assembler struct {
	// checks says that a heap may come from any host, as it may for a receiver.
	checks bool
	latest *heap       // that of the latest packet, or nil if there was no room for its flow
	retire func(*heap) // is given each heap as it is forgotten, oldest first

	pages  [heapMemory / heapsInPage]*[heapsInPage]heap // a ring of heaps, made as it is first used
	opened uint64
	// The hash table lies apart from the heaps, so that it stays in the cache. It
	// names a heap by its place in the ring plus 1.
	buckets    [heapMemory]uint16
	chains     [heapMemory]heapLink
	socketKeys bool // some heap has had a socket in its key

	senders             []*sender
	flows, timed, named map[check.Key]*sender
	hostFlows           map[frame.Flow]uint32
	recentFlows         [1 << recentFlowBits]*sender // a lookup in flows would cost as much as all the rest
	overflow            uint64                       // packets beyond stream.MaxSubstreams
}

func newAssembler(retire func(*heap)) *assembler {
	return &assembler{
		retire: retire, hostFlows: map[frame.Flow]uint32{},
		flows: map[check.Key]*sender{}, timed: map[check.Key]*sender{}, named: map[check.Key]*sender{},
	}
}

func (a *assembler) heapAt(place uint16) *heap { return &a.pages[place/heapsInPage][place%heapsInPage] }

func newPage() *[heapsInPage]heap {
	page := new([heapsInPage]heap)
	for i := range page {
		page[i].pieces = page[i].room[:0]
	}
	return page
}

// withoutSourcePort leaves out the sender's port.
func withoutSourcePort(flow frame.Flow) frame.Flow {
	return frame.Flow{Src: netip.AddrPortFrom(flow.Src.Addr(), 0), Dst: flow.Dst}
}

// add takes a packet. It returns the heap if this packet was the first to give
// its timestamp.
func (a *assembler) add(index uint64, d *pcap.Datagram, p *packet) (stamped *heap) {
	flow := a.flowOf(d)
	if flow == nil {
		a.latest = nil
		return nil
	}
	h := flow.current
	if h == nil || !h.linked || h.key.counter != p.counter || h.flow != flow || h.differs(p) {
		h = a.heapFor(index, flow, p)
		flow.current = h
	}
	a.latest = h
	duplicate := h.has(p.data)
	h.packets++
	h.last = index
	h.bare = h.bare || p.timeAt == 0
	h.manyPorts = h.manyPorts || flow != h.flow
	if duplicate {
		h.duplicated++
		return nil
	}
	inOrder := h.take(p.data)
	if !inOrder {
		h.reordered++
	} else if h.owner.timed && stream.Difference(h.owner.latest.timestamp, h.timestamp, h.bits) > 0 {
		h.overtaken++
	}
	h.role = max(h.role, p.role)
	if p.hasHeapLength {
		h.length, h.hasLength = p.heapLength, true
	}
	switch {
	case h.owner.timed || h.role != loop.Body:
	case p.timeAt != 0:
		if owner := a.timedSender(h.flow, p.id); owner != nil {
			owner.timed, h.timestamp, stamped = true, p.timestamp, h
			h.belongTo(owner)
		}
	case a.checks && h.owner == h.flow && p.id != stream.Identity{}:
		if owner := a.findSender(a.named, check.Key{Flow: h.flow.key.Flow, ID: p.id}); owner != nil {
			h.belongTo(owner)
		}
	}
	if h.role == loop.Closing {
		return nil
	}
	for _, t := range [...]*sender{h.flow, h.owner} {
		t.interleaves = t.interleaves || t.latest != h
		if h.whole() {
			t.wholeAt = max(t.wholeAt, h.first+1)
		}
	}
	return stamped
}

func (a *assembler) flowOf(d *pcap.Datagram) *sender {
	ends := uint64(addressEnd(d.Src.Addr()))<<48 | uint64(addressEnd(d.Dst.Addr()))<<32 | uint64(d.Src.Port())<<16 | uint64(d.Dst.Port())
	recent := &a.recentFlows[(ends^ends>>29)*golden>>(64-recentFlowBits)]
	if r := *recent; r != nil && r.key.Src == d.Src && r.key.Dst == d.Dst {
		return r
	}
	r := a.findSender(a.flows, check.Key{Flow: frame.Flow{Src: d.Src, Dst: d.Dst}})
	if r != nil && r.hostFlow == 0 {
		key := withoutSourcePort(r.key.Flow)
		if a.checks {
			key.Src = netip.AddrPort{}
		}
		if a.hostFlows[key] == 0 {
			a.hostFlows[key] = uint32(len(a.hostFlows) + 1)
		}
		r.hostFlow = a.hostFlows[key]
	}
	*recent = r
	return r
}

// addressEnd is the last two bytes of an address.
func addressEnd(addr netip.Addr) uint16 {
	if addr.Is4() { // As16 makes the processor wait for its own stores
		bytes := addr.As4()
		return binary.BigEndian.Uint16(bytes[2:])
	}
	bytes := addr.As16()
	return binary.BigEndian.Uint16(bytes[14:])
}

// timedSender tries first the one that came next last time, as a flow's sources mostly take turns.
func (a *assembler) timedSender(flow *sender, id stream.Identity) *sender {
	previous := cmp.Or(flow.latestTimed, flow)
	s := previous.nextTimed
	if s == nil || s.key.ID != id {
		s = a.findSender(a.timed, check.Key{Flow: flow.key.Flow, ID: id})
	}
	previous.nextTimed, flow.latestTimed = s, s
	return s
}

func (a *assembler) findSender(table map[check.Key]*sender, key check.Key) *sender {
	t := table[key]
	if t == nil {
		if len(table) == check.MaxSubstreams {
			a.overflow++
			return nil
		}
		t = &sender{key: key, index: len(a.senders)}
		table[key], a.senders = t, append(a.senders, t)
	}
	return t
}

func (a *assembler) heapFor(index uint64, flow *sender, p *packet) *heap {
	key := heapKey{p.counter, flow.hostFlow, uint16(flow.index + 1)}
	var h *heap
	if a.socketKeys {
		h = a.find(key)
	}
	if h == nil {
		shared := heapKey{p.counter, flow.hostFlow, 0}
		h = a.find(shared)
		if h != nil && h.flow != flow && (h.has(p.data) && !a.isCopy(h, p) || h.differs(p)) {
			h = nil
		} else {
			key = shared
		}
	}
	if h == nil || h.differs(p) {
		h = a.open(key)
		h.first, h.flow, h.owner, h.bits = index, flow, flow, p.bits
		if p.role != loop.Closing {
			h.belongTo(flow)
		}
	}
	return h
}

// isCopy reports whether a packet from another socket, with bytes that the heap has, is of the same source.
func (a *assembler) isCopy(h *heap, p *packet) bool {
	if !a.checks || h.owner.key.ID == (stream.Identity{}) {
		return false
	}
	return p.id == h.owner.key.ID || p.id == stream.Identity{} && p.data.From > 0
}

// differs reports whether the packet is of another heap with the same counter.
func (h *heap) differs(p *packet) bool {
	return p.timeAt != 0 && h.owner.timed && (p.timestamp != h.timestamp || p.id != h.owner.key.ID && p.id != stream.Identity{})
}

func (a *assembler) bucket(key heapKey) *uint16 {
	return &a.buckets[(key.counter+uint64(key.socket)<<48+uint64(key.hostFlow)*0x1000193)*golden>>(64-heapMemoryBits)]
}

// seek returns the link that names the key's heap, or else the 0 at the end of its chain.
func (a *assembler) seek(key heapKey) *uint16 {
	at := a.bucket(key)
	for *at != 0 {
		chained := &a.chains[*at-1]
		if (heapKey{chained.counter, chained.hostFlow, chained.socket}) == key {
			break
		}
		at = &chained.next
	}
	return at
}

func (a *assembler) find(key heapKey) *heap {
	if at := a.seek(key); *at != 0 {
		return a.heapAt(*at - 1)
	}
	return nil
}

func (a *assembler) unlink(key heapKey) {
	if at := a.seek(key); *at != 0 {
		a.heapAt(*at - 1).linked = false
		*at = a.chains[*at-1].next
	}
}

func (a *assembler) open(key heapKey) *heap {
	place := uint16(a.opened % heapMemory)
	if page := &a.pages[place/heapsInPage]; *page == nil {
		*page = newPage()
	}
	h := a.heapAt(place)
	if a.opened >= heapMemory {
		a.retire(h)
		if h.linked {
			a.unlink(h.key)
		}
	}
	a.unlink(key)
	a.opened++
	bucket := a.bucket(key)
	*h = heap{key: key, linked: true, pieces: h.pieces[:0]}
	a.chains[place], *bucket = heapLink{key.counter, key.hostFlow, key.socket, *bucket}, place+1
	a.socketKeys = a.socketKeys || key.socket != 0
	return h
}

// remembered yields the heaps that have not been retired, oldest first.
func (a *assembler) remembered() iter.Seq[*heap] {
	return func(yield func(*heap) bool) {
		for i := stream.SaturatingSub(a.opened, heapMemory); i < a.opened; i++ {
			if !yield(a.heapAt(uint16(i % heapMemory))) {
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
