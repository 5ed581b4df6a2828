package engine

import "github.com/udpreplay/udpreplay/internal/tx/slab"

// A Shard is a replay.Shard.
type Shard struct {
	Index, Count int
	ByFlow       bool
}

// A dealer knows which packets are one worker's, where a run has several threads or shards.
type dealer struct {
	byFlow          bool
	shard, shards   uint64
	worker, workers uint32
	sharers         int // workers in all shards
}

func newDealer(shard Shard, worker, workers int) *dealer {
	shards := max(shard.Count, 1)
	return &dealer{shard.ByFlow, uint64(shard.Index), uint64(shards), uint32(worker), uint32(workers), workers * shards}
}

// owns is given the packet's place, counted from the start of the run.
func (d *dealer) owns(packet *slab.Packet, place uint64) bool {
	return d.sharers == 1 || d.ownsFlow(packet.Flow) && (d.byFlow || d.shards == 1 || place%d.shards == d.shard)
}

// ownsFlow reports whether the worker has any packets of a flow.
func (d *dealer) ownsFlow(flow uint16) bool {
	if d.byFlow {
		return uint64(flow)%d.shards == d.shard && uint32(uint64(flow)/d.shards)%d.workers == d.worker
	}
	return uint32(flow)%d.workers == d.worker
}

// mostPerPlace is a packet, its duplicate, and one that it overtakes.
const mostPerPlace = 3

// deal fills the batch with up to most of the worker's own packets, from those before
// the index limit, and with their faults.
func (w *worker) deal(limit, most int) error {
	b, s := &w.batch, &w.segment
	limit = min(limit, w.next+most*min(w.dealer.sharers, maxBatch))
	afterOwn, own := w.next, 0
	for ; w.next < limit && b.length+mostPerPlace <= most; w.next++ {
		packet, place := s.Slab.At(w.next), s.Base.Packets+uint64(w.next)-w.run.start
		if !w.dealer.owns(packet, place) {
			continue
		}
		var due int64
		if w.waits {
			if due = w.due(w.next); own >= minPacedBatch && due > w.now {
				w.next = afterOwn
				break
			}
		}
		if w.faults == nil {
			w.add(packet, due, 0)
		} else if fits, err := w.addWithFault(packet, place, due); err != nil {
			return err
		} else if !fits {
			break
		}
		afterOwn, own = w.next+1, own+1
	}
	if w.waits && w.next > b.from && (b.length == 0 || w.indexOf(b.length-1) < w.next-1) {
		b.unused = w.due(w.next - 1)
	}
	return w.attachCopies()
}

// add appends a packet to the batch, in the turn of the worker's next place.
func (w *worker) add(packet *slab.Packet, due int64, own effect) {
	b := &w.batch
	b.packets[b.length], b.turns[b.length], b.dues[b.length] = packet, int32(w.next), due
	b.effects[b.length], b.pending = b.pending+own, 0
	b.length++
}
