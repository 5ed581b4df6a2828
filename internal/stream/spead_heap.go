package stream

import "slices"

const (
	maxPieces = 256 // separate parts of one heap that are told apart
	// Where heaps interleave, so many of a talker's first and last may be cut.
	mostCut = 256
)

// A talker is where heaps come from: a route, which is all from one socket to
// another, or those on a route that have a timestamp and one identity.
type talker struct {
	key   flowKey
	index int // talkers are numbered as they appear
	timed bool
	link  uint32 // of a route: it names the sending host and the destination

	opened      uint64 // heaps
	latest      *heap
	current     *heap  // of a route: that of its last packet
	latestAt    uint64 // where the latest heap began, as an index of datagrams
	wholeAt     uint64 // where the latest whole heap began, plus 1
	interleaves bool   // a heap has gone on after a newer one began
}

// A heap is what has arrived of one.
type heap struct {
	key          heapKey
	linked       bool // its key leads to it
	route, owner *talker
	ordinal      uint64 // among the owner's heaps
	afterWhole   bool   // the owner had sent a whole heap before
	first, last  uint64 // indexes of datagrams
	bits         uint8
	role         Role
	timestamp    uint64
	bare         bool // some packet has no timestamp
	manyPorts    bool // its packets came from several sockets

	length    uint64
	hasLength bool
	received  uint64
	pieces    []area // in rising order, and not touching
	room      [2]area

	packets, duplicated, reordered uint64
	overtaken                      uint64 // packets in order that came after a heap with a later timestamp began
}

func (h *heap) belongTo(owner *talker) {
	h.owner, h.ordinal, h.afterWhole = owner, owner.opened, owner.wholeAt != 0
	owner.opened++
	owner.latest, owner.latestAt = h, h.first
}

// has reports whether these bytes of the heap have arrived before.
func (h *heap) has(data area) bool {
	if data.from == data.to {
		return h.packets > 0 && h.hasLength && h.length == 0
	}
	return slices.ContainsFunc(h.pieces, func(piece area) bool { return piece.from < data.to && data.from < piece.to })
}

func (h *heap) take(data area) (inOrder bool) {
	h.received += data.to - data.from
	if data.from == data.to {
		return true
	}
	i := len(h.pieces)
	for i > 0 && h.pieces[i-1].from > data.from {
		i--
	}
	inOrder = i == len(h.pieces)
	joinsBelow, joinsAbove := i > 0 && h.pieces[i-1].to == data.from, i < len(h.pieces) && h.pieces[i].from == data.to
	switch {
	case joinsBelow && joinsAbove:
		h.pieces[i-1].to = h.pieces[i].to
		h.pieces = slices.Delete(h.pieces, i, i+1)
	case joinsBelow:
		h.pieces[i-1].to = data.to
	case joinsAbove:
		h.pieces[i].from = data.from
	case len(h.pieces) < maxPieces:
		h.pieces = slices.Insert(h.pieces, i, data)
	}
	return inOrder
}

// whole cannot see a lost end in a heap that does not state its length.
func (h *heap) whole() bool {
	if h.hasLength {
		return h.received >= h.length
	}
	return len(h.pieces) == 0 || h.pieces[len(h.pieces)-1].to <= h.received
}

// atStart reports whether the heap may have begun before the first datagram.
func (h *heap) atStart() bool {
	return h.ordinal == 0 || h.owner.interleaves && !h.afterWhole && h.ordinal < mostCut
}

// atEnd reports whether the heap may have been under way when the run ended.
// A stop heap after it proves nothing, as a replay sends that wherever it stops.
func (h *heap) atEnd() bool {
	return h.owner.latestAt <= h.last ||
		h.owner.interleaves && h.owner.wholeAt <= h.last && h.owner.opened-h.ordinal <= mostCut
}

// lostSome reports whether the heap lacks what the ends of the run do not explain.
func (h *heap) lostSome() bool {
	if h.whole() {
		return false
	}
	if len(h.pieces) != 1 {
		return len(h.pieces) > 1 || !h.atEnd()
	}
	return h.pieces[0].from > 0 && !h.atStart() || h.pieces[0].to < h.length && !h.atEnd()
}
