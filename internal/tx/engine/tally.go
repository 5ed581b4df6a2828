package engine

import (
	"sync/atomic"

	"github.com/udpreplay/udpreplay/internal/packet/loss"
)

const (
	// maxUnconfirmed is more than the packets that any sender has taken and not completed.
	maxUnconfirmed = 1 << 17
	// A heap is counted once if fewer than this many others begin between two of its faults.
	rememberedHeaps = 1 << 16
)

// An effect is the faults that a receiver can see once a packet has left: the packet's
// own, and the drops just before it. Effects can be added.
type effect uint64

const (
	duplicated effect = 1 << iota
	reordered
	corrupted
	delayed
	skewed
	oneDrop
	oneHeap = oneDrop << 30 // that had no fault before
)

// FaultCounts are in packets, but for Heaps: those in which any packet had a fault.
type FaultCounts struct {
	loss.Counts
	Delayed, Corrupted, Skewed, Heaps uint64
}

// add takes a sign of 1, or of -1 as it wraps.
func (c *FaultCounts) add(e effect, sign uint64) {
	c.Missing += sign * uint64(e%oneHeap/oneDrop)
	c.Duplicated += sign * uint64(e/duplicated&1)
	c.Reordered += sign * uint64(e/reordered&1)
	c.Corrupted += sign * uint64(e/corrupted&1)
	c.Delayed += sign * uint64(e/delayed&1)
	c.Skewed += sign * uint64(e/skewed&1)
	c.Heaps += sign * uint64(e/oneHeap)
}

func (c FaultCounts) plus(other FaultCounts) FaultCounts {
	return FaultCounts{c.Plus(other.Counts), c.Delayed + other.Delayed, c.Corrupted + other.Corrupted,
		c.Skewed + other.Skewed, c.Heaps + other.Heaps}
}

// A faultTally counts one worker's faults.
type faultTally struct {
	counts FaultCounts
	// recent has the effects of the last packets that the sender took, by their numbers, so
	// that a failure can take them back. since was counted after the last of them.
	recent [maxUnconfirmed]effect
	since  effect
	heaps  *heapSet // those that had a fault lately
}

// A heapSet holds the numbers of recent heaps. Threads may share one.
type heapSet [rememberedHeaps]atomic.Uint64

// noteHeap returns oneHeap for a heap's first fault.
func (t *faultTally) noteHeap(o origin) effect {
	noted := &t.heaps[o.heap%rememberedHeaps]
	if o.heap == 0 || noted.Load() == o.heap || noted.Swap(o.heap) == o.heap {
		return 0
	}
	return oneHeap
}

// count is given the effects of packets that the sender took, and the first one's number.
func (t *faultTally) count(effects []effect, number uint64) {
	for i, e := range effects {
		if e != 0 {
			t.counts.add(e, 1)
		}
		t.recent[(number+uint64(i))%maxUnconfirmed] = e + t.since
		t.since = 0
	}
}

// countDrops counts drops that no packet has followed yet.
func (t *faultTally) countDrops(e effect) {
	t.counts.add(e, 1)
	if t.since%oneHeap < oneHeap/4 { // a longer silence is not taken back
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
