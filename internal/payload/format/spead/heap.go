package spead

import (
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

const (
	maxPieces = 256 // separate parts of one heap that are told apart
	// Where heaps interleave, up to this many at each end of a run may be cut short.
	mostCut = 256
)

// A sender is where heaps come from: a flow, which is all from one socket to
// another, or those on a flow that have one identity, with a timestamp or without.
type sender struct {
	key      check.Key
	index    int // senders are numbered as they appear
	timed    bool
	hostFlow uint32 // of a flow: it names those whose packets may make up one heap

	// These are for the checker.
	checked   *check.Substream
	sendsData bool // and not only descriptors and controls
	hasValues bool // it has sent some item that is not the protocol's own

	opened      uint64 // heaps
	latest      *heap
	current     *heap   // of a flow: that of its last packet
	latestTimed *sender // of a flow: that of its last heap with a timestamp
	nextTimed   *sender // the last that followed it on its flow
	latestAt    uint64  // where the latest heap began, as an index of datagrams
	wholeAt     uint64  // where the latest whole heap began, plus 1
	interleaves bool    // a heap has gone on after a newer one began
}

// A heap is what has arrived of one.
type heap struct {
	key         heapKey
	linked      bool // its key leads to it
	flow, owner *sender
	ordinal     uint64 // among the owner's heaps
	afterWhole  bool   // the owner had sent a whole heap before
	first, last uint64 // indexes of datagrams
	bits        uint8
	role        loop.Role
	timestamp   uint64
	bare        bool // some packet has no timestamp
	manyPorts   bool // its packets came from several sockets

	length    uint64
	hasLength bool
	received  uint64
	largest   uint64         // the most data in one packet
	pieces    []stream.Range // in rising order, and not touching
	room      [2]stream.Range

	packets, duplicated, reordered uint64
	overtaken                      uint64 // packets in order that came after a heap with a later timestamp began
}

func (h *heap) belongTo(owner *sender) {
	h.owner, h.ordinal, h.afterWhole = owner, owner.opened, owner.wholeAt != 0
	owner.opened++
	owner.latest, owner.latestAt = h, h.first
}

// has reports whether these bytes of the heap have arrived before.
func (h *heap) has(data stream.Range) bool {
	if data.From == data.To {
		return h.packets > 0 && h.hasLength && h.length == 0
	}
	return slices.ContainsFunc(h.pieces, func(piece stream.Range) bool { return piece.From < data.To && data.From < piece.To })
}

func (h *heap) take(data stream.Range) (inOrder bool) {
	h.received += data.To - data.From
	h.largest = max(h.largest, data.To-data.From)
	if data.From == data.To {
		return true
	}
	i := len(h.pieces)
	for i > 0 && h.pieces[i-1].From > data.From {
		i--
	}
	inOrder = i == len(h.pieces)
	joinsBelow, joinsAbove := i > 0 && h.pieces[i-1].To == data.From, i < len(h.pieces) && h.pieces[i].From == data.To
	switch {
	case joinsBelow && joinsAbove:
		h.pieces[i-1].To = h.pieces[i].To
		h.pieces = slices.Delete(h.pieces, i, i+1)
	case joinsBelow:
		h.pieces[i-1].To = data.To
	case joinsAbove:
		h.pieces[i].From = data.From
	case len(h.pieces) < maxPieces:
		h.pieces = slices.Insert(h.pieces, i, data)
	}
	return inOrder
}

// whole reports whether all of the heap has come. Without a stated length, a lost end goes unseen.
func (h *heap) whole() bool {
	if h.hasLength {
		return h.received >= h.length
	}
	return len(h.pieces) == 0 || h.pieces[len(h.pieces)-1].To <= h.received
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

// loss counts what the heap lacks, but for a start or an end that the run may have cut off.
// It takes the lost packets to be like its largest.
func (h *heap) loss(cutStart, cutEnd bool) check.Counts {
	if h.whole() || len(h.pieces) == 0 && cutEnd {
		return check.Counts{}
	}
	var packets, end uint64
	size := max(h.largest, 1)
	for i, piece := range h.pieces {
		if i > 0 || !cutStart {
			packets += (piece.From - end + size - 1) / size
		}
		end = piece.To
	}
	if len(h.pieces) == 0 {
		packets = 1
	} else if !cutEnd {
		packets += (stream.SaturatingSub(h.length, end) + size - 1) / size
	}
	return check.Counts{IncompleteHeaps: min(packets, 1), MissingPackets: packets}
}
