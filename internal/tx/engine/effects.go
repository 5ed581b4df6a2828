package engine

import "github.com/udpreplay/udpreplay/internal/packet/loss"

const (
	// maxUnconfirmed is more than the packets that any sender has taken and not completed.
	maxUnconfirmed = 1 << 17
	// A heap is counted once if its faults lie within this many places of its start.
	longestHeap = 1 << 16
)

// An effect is the faults that a receiver can see once a packet has left: the packet's
// own, and the drops just before it. Effects can be added.
type effect uint64

const (
	duplicated effect = 1 << iota
	reordered
	corrupted
	delayed
	oneDrop
	oneHeap = oneDrop << 30 // that had no fault before
)

// FaultCounts are in packets, but for Heaps: those in which any packet had a fault.
type FaultCounts struct {
	loss.Counts
	Delayed, Corrupted, Heaps uint64
}

// add takes a sign of 1, or of -1 as it wraps.
func (c *FaultCounts) add(e effect, sign uint64) {
	c.Missing += sign * uint64(e%oneHeap/oneDrop)
	c.Duplicated += sign * uint64(e/duplicated&1)
	c.Reordered += sign * uint64(e/reordered&1)
	c.Corrupted += sign * uint64(e/corrupted&1)
	c.Delayed += sign * uint64(e/delayed&1)
	c.Heaps += sign * uint64(e/oneHeap)
}

func (c FaultCounts) plus(other FaultCounts) FaultCounts {
	return FaultCounts{c.Plus(other.Counts), c.Delayed + other.Delayed, c.Corrupted + other.Corrupted, c.Heaps + other.Heaps}
}

// A faultTally counts one worker's faults.
type faultTally struct {
	counts FaultCounts
	// recent has the effects of the last packets that the sender took, by their numbers, so
	// that a failure can take them back. since was counted after the last of them.
	recent [maxUnconfirmed]effect
	since  effect
	// heaps has those that had a fault lately, and the place in whose turn that was.
	heaps [longestHeap]struct{ heap, turn uint64 }
}

func (t *faultTally) noteHeap(o origin) effect { return t.noteHeapAt(o, o.place) }

// noteHeapAt returns oneHeap for a heap's first fault. It does so again if that turn is
// taken back and prepared anew.
func (t *faultTally) noteHeapAt(o origin, turn uint64) effect {
	noted := &t.heaps[o.heap%longestHeap]
	if o.heap == 0 || noted.heap == o.heap && noted.turn < turn {
		return 0
	}
	noted.heap, noted.turn = o.heap, turn
	return oneHeap
}

// noteHeapOnce is for a fault that is never taken back.
func (t *faultTally) noteHeapOnce(o origin) effect {
	if t.heaps[o.heap%longestHeap].heap == o.heap {
		return 0
	}
	return t.noteHeapAt(o, 0)
}

// count is given the effects of packets that the sender took, and the first one's number.
func (t *faultTally) count(effects []effect, number uint64) {
	for i, e := range effects {
		if e != 0 {
			t.counts.add(e, 1)
		}
		t.recent[(number+uint64(i))%maxUnconfirmed], t.since = e+t.since, 0
	}
}

// countDrops counts drops that no packet has followed yet.
func (t *faultTally) countDrops(e effect) {
	if t.counts.add(e, 1); t.since%oneHeap < oneHeap/4 { // a longer silence is not taken back
		t.since += e
	}
}

// countsUpTo leaves out the faults after the last packet that has completed.
func (t *faultTally) countsUpTo(completed, taken uint64) FaultCounts {
	const minusOne = 1<<64 - 1
	counts := t.counts
	if completed < taken {
		counts.add(t.since, minusOne)
	}
	for number := completed; number < taken; number++ {
		counts.add(t.recent[number%maxUnconfirmed], minusOne)
	}
	return counts
}
