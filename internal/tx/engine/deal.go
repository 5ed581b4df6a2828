package engine

import "github.com/udpreplay/udpreplay/internal/tx/feed"

// A Unit is what stays whole when a run is divided among hosts or threads.
type Unit int

// The units. A packet that has no source or heap is dealt like one of Packets.
const (
	Flows Unit = iota
	Sources
	Heaps // with all others that have their source and timestamp
	Packets
)

// packetsInRow is how many packets in a row one thread takes, so that it can send them together.
const packetsInRow = 64

// A Division says how a run is divided: first among the hosts' shards, and then among this host's threads.
type Division struct {
	Shard, Shards       int // this host's, and how many there are
	Threads             int
	ShardsBy, ThreadsBy Unit
}

// Whole is one host's only thread.
var Whole = Division{Shards: 1, Threads: 1}

// Stride is how many of the threads' units pass for each that this shard has.
func (d Division) Stride() int {
	if d.ShardsBy == Packets || d.ShardsBy == Heaps && d.ThreadsBy != Heaps {
		return 1
	}
	return d.Shards
}

// A dealer knows which packets are one worker's, where a run has several threads or shards.
type dealer struct {
	Division
	feed   *feed.Feed
	worker int
	first  uint64 // the run's first place
}

// sharers is the number of workers in all shards.
func (d *dealer) sharers() int { return d.Shards * d.Threads }

// owns reports whether packet i of a segment is the worker's. Whatever the pass, a stored
// packet stays with one thread, whose completions tell when it may be changed.
func (d *dealer) owns(s *feed.Segment, i int) bool {
	if d.sharers() == 1 {
		return true
	}
	if d.Shards > 1 {
		unit := d.unitOf(d.ShardsBy, s, i, s.Passes, s.Base.Packets+uint64(i)-d.first)
		if unit%uint64(d.Shards) != uint64(d.Shard) {
			return false
		}
	}
	stride := uint32(d.Stride())
	unit := uint32(d.unitOf(d.ThreadsBy, s, i, 0, uint64(uint32(i)/packetsInRow*stride)))
	return unit/stride%uint32(d.Threads) == uint32(d.worker)
}

// unitOf numbers a packet's unit from 0, so many passes on. It is otherwise if the packet is in none.
func (d *dealer) unitOf(unit Unit, s *feed.Segment, i int, passes, otherwise uint64) uint64 {
	var number uint64
	switch packet := s.Slab.At(i); unit {
	case Flows:
		return uint64(packet.Flow)
	case Sources:
		number = uint64(d.feed.Marks(packet).Source)
	case Heaps:
		_, number = d.feed.After(d.feed.Marks(packet), passes)
	}
	if number == 0 {
		return otherwise
	}
	return number - 1
}

// ownsOutsidePasses is like owns for packet i of those that open or close a stream. They go
// with their flow where flows are dealt, and else from the first thread.
func (d *dealer) ownsOutsidePasses(flow uint16, i int) bool {
	if d.ShardsBy == Flows {
		i = int(flow)
	}
	thread := 0
	if d.ThreadsBy == Flows {
		thread = int(flow) / d.Stride() % d.Threads
	}
	return i%d.Shards == d.Shard && thread == d.worker
}

// deal fills the batch with up to most of the worker's own packets, from those before the
// index limit. If the run is paced, it takes those that are due by now, and at least a few.
func (d *dealer) deal(b *batch, c *cursor, t *timeline, limit, most int, now int64) {
	paced := now != everythingIsDue
	if d.sharers() == 1 {
		b.length = min(limit-c.next, most)
		if paced {
			b.length = t.fill(b.dues[:b.length], &c.segment, c.next, now)
		}
		c.segment.Slab.Refer(b.packets[:b.length], c.next)
		c.next += b.length
		return
	}
	limit = min(limit, c.next+most*min(d.sharers(), maxBatch))
	for ; c.next < limit && b.length < most; c.next++ {
		if !d.owns(&c.segment, c.next) {
			continue
		}
		var due int64
		if paced {
			due = t.due(&c.segment, c.next)
		}
		if b.length >= minPacedBatch && due > now {
			c.next = b.turnOf(b.length-1) + 1
			break
		}
		b.add(c.packet(), c.next, due, 0)
	}
	if paced && (b.length == 0 || b.turnOf(b.length-1) < c.next-1) {
		b.idleUntil = t.due(&c.segment, c.next-1)
	}
}
