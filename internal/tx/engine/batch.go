package engine

import "github.com/udpreplay/udpreplay/internal/tx/slab"

const (
	// maxBatch is the most packets that are prepared at once, and so regrouped.
	maxBatch = 1024
	// maxAdvancedBatch keeps a batch clear of the packets of the pass before that are
	// still in flight, so that advancing them need not wait.
	maxAdvancedBatch = 256
	// maxFaultyBatch limits what a run that is stopped has begun, and may have no time for.
	maxFaultyBatch = 128
	// minPacedBatch is how many packets are prepared before they are due.
	minPacedBatch = 16
)

// A batch is the packets that a worker has prepared from a stretch of its segment.
type batch struct {
	// packets[:sent] are sent, and packets[sent:ready] are due.
	sent, ready, length int
	regrouped           int  // so many at its start have been sorted, and are no longer in the order of their places
	from                int  // the index in the segment at which the stretch begins
	picked              bool // its packets are not simply those of the stretch
	// idleUntil is when the places after the last packet have passed: those of other
	// threads, other shards and dropped packets. It is 0 if there are none to wait for.
	idleUntil int64
	drops     effect // since its last packet

	packets [maxBatch]*slab.Packet
	dues    [maxBatch]int64 // if the run is paced
	// These are set if the packets are picked.
	turns   [maxBatch]int32 // the index in the segment whose turn it is when each is sent
	effects [maxBatch]effect
}

func (b *batch) reset(from int) {
	b.sent, b.ready, b.length, b.regrouped, b.from = 0, 0, 0, 0, from
	b.picked, b.idleUntil, b.drops = false, 0, 0
}

// add appends a packet, in the turn of the segment's packet at that index.
func (b *batch) add(packet *slab.Packet, turn int, due int64, own effect) {
	b.packets[b.length], b.turns[b.length], b.dues[b.length] = packet, int32(turn), due
	b.effects[b.length] = b.drops + own
	b.picked, b.drops = true, 0
	b.length++
}

// turnOf is the index in the segment whose turn it is when packet k is sent.
func (b *batch) turnOf(k int) int {
	if b.picked {
		return int(b.turns[k])
	}
	return b.from + k
}

// takeBackUnsent cuts a batch without faults after the last packet that was sent or sorted,
// as if the rest had never been prepared. It returns the index at which the segment goes on.
func (b *batch) takeBackUnsent() (next int) {
	b.length = max(b.sent, b.regrouped)
	b.ready, b.idleUntil = min(b.ready, b.length), 0
	if b.length == 0 {
		return b.from
	}
	return b.turnOf(b.length-1) + 1
}
