package engine

import "github.com/udpreplay/udpreplay/internal/tx/feed"

// A Shard selects one host's part of a run.
type Shard struct {
	Index, Count int
	ByFlow       bool
}

// A dealer knows which packets are one worker's, where a run has several threads or shards.
type dealer struct {
	byFlow          bool
	shard, shards   uint64
	worker, workers uint64
	first           uint64 // the run's first place
}

func newDealer(shard Shard, worker, workers int, first uint64) dealer {
	return dealer{shard.ByFlow, uint64(shard.Index), uint64(max(shard.Count, 1)), uint64(worker), uint64(workers), first}
}

// sharers is the number of workers in all shards.
func (d *dealer) sharers() int { return int(d.shards * d.workers) }

// owns reports whether packet i of a segment is the worker's.
func (d *dealer) owns(s *feed.Segment, i int) bool {
	return d.sharers() == 1 || d.ownsPacket(uint64(s.Slab.At(i).Flow), s.Base.Packets+uint64(i)-d.first)
}

func (d *dealer) ownsPacket(flow, number uint64) bool {
	if d.byFlow {
		return flow%d.shards == d.shard && flow/d.shards%d.workers == d.worker
	}
	return flow%d.workers == d.worker && number%d.shards == d.shard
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
