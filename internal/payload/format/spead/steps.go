package spead

import "github.com/udpreplay/udpreplay/internal/payload/stream"

// A timestamp has stood still if it has more than the heaps of so many steps.
const stuckSteps = 4

// A stepTally counts the heaps of each timestamp, for sources that send several.
type stepTally struct {
	recent [8]timeStep // a ring
	steps  uint64
	shared bool // the source has been seen to send several

	// Of the steps that have left the ring, but for the first:
	closed, heaps uint64
	usual, margin uint64 // a majority vote on the heaps in a step
	most          uint64 // heaps in one step, counting those in the ring too
}

type timeStep struct{ timestamp, others, heaps uint64 }

// begins takes a heap, and reports whether it is the first of a step. A timestamp
// that only comes round again, as in a loop, is taken for another step.
func (t *stepTally) begins(timestamp, others uint64) bool {
	const ring = uint64(len(t.recent))
	for age := range min(t.steps, ring) {
		step := &t.recent[(t.steps-1-age)%ring]
		if step.timestamp == timestamp && (t.shared || age == 0 || step.others != others) {
			step.heaps++
			t.shared, t.most = true, max(t.most, step.heaps)
			return false
		}
	}
	if t.steps > ring {
		t.close(t.recent[t.steps%ring].heaps)
	}
	t.recent[t.steps%ring] = timeStep{timestamp, others, 1}
	t.steps++
	return true
}

func (t *stepTally) close(heaps uint64) {
	t.closed++
	t.heaps += heaps
	switch {
	case t.margin == 0:
		t.usual, t.margin = heaps, 1
	case heaps == t.usual:
		t.margin++
	default:
		t.margin--
	}
}

// oddHeaps counts what the steps between the first and the last fall short by, the heaps that a
// timestamp got by standing still, and how many heaps a step usually has.
func (t stepTally) oddHeaps() (absent, stuck, usual uint64) {
	const ring = uint64(len(t.recent))
	for i := max(stream.SaturatingSub(t.steps, ring), 1); i+1 < t.steps; i++ {
		t.close(t.recent[i%ring].heaps)
	}
	if t.closed >= ring && t.most > stuckSteps*t.usual {
		stuck = t.most - t.usual
	}
	return stream.SaturatingSub(t.closed*t.usual, t.heaps), stuck, t.usual
}
