package engine

import (
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// A cursor is one worker's way through the segments of a run.
type cursor struct {
	playlist feed.Playlist
	// The worker plays the places from first up to end.
	first, end uint64

	segment feed.Segment
	// next is the index of the segment's first packet that is in no batch yet, and limit
	// that of the first one after the segment or the run.
	next, limit int

	entered, left, released uint64 // segments
	// tickets has, for each segment that is left and not yet released, how many of the sender's
	// packets must complete first. It is a ring, and empty unless slabs are refilled.
	tickets []uint64
}

// place is that of the first packet that is in no batch yet.
func (c *cursor) place() uint64 { return c.placeOf(c.next) }

func (c *cursor) placeOf(index int) uint64 { return c.segment.Base.Packets + uint64(index) }

// packet is the one at that place.
func (c *cursor) packet() *slab.Packet { return c.segment.Slab.At(c.next) }

// inSegment reports whether the segment's slab may be read.
func (c *cursor) inSegment() bool { return c.left < c.entered }

// atEnd reports whether a cursor that has reached its limit has no segment to go on to.
func (c *cursor) atEnd() bool {
	return c.place() >= c.end || c.inSegment() && c.next < c.segment.Slab.Len()
}

// enter moves into the next segment, if that is ready.
func (c *cursor) enter() feed.Status {
	status := c.playlist.Segment(c.entered, &c.segment)
	if status != feed.Ready {
		return status
	}
	c.entered++
	c.endAt(c.end)
	c.next = c.segment.From
	if base := c.segment.Base.Packets; c.first >= base { // it may have played further than others in the run before
		c.next = int(min(c.first-base, uint64(c.limit)))
	}
	return status
}

// endAt moves the end to a place that it has not passed.
func (c *cursor) endAt(end uint64) {
	c.end = end
	if c.inSegment() {
		c.limit = int(min(uint64(c.segment.Slab.Len()), end-c.segment.Base.Packets))
	}
}

// leave lets the segment be released once so many of the sender's packets have completed.
func (c *cursor) leave(ticket uint64) {
	if len(c.tickets) > 0 {
		c.tickets[c.left%uint64(len(c.tickets))] = ticket
	}
	c.left++
}

// release gives back the segments whose packets have all completed.
func (c *cursor) release(completed uint64) {
	for len(c.tickets) > 0 && c.released < c.left && c.tickets[c.released%uint64(len(c.tickets))] <= completed {
		c.playlist.Release(c.released)
		c.released++
	}
}
