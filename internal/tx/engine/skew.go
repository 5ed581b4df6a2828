package engine

import "github.com/udpreplay/udpreplay/internal/tx/slab"

// heapSkews remembers the skew of recent heaps, so that a clock never jumps within one.
type heapSkews [rememberedHeaps]struct {
	heap  uint64
	steps int32
}

// agree gives the steps that were chosen for the heap's first packet.
func (h *heapSkews) agree(heap uint64, steps int32) int32 {
	known := &h[heap%rememberedHeaps]
	if heap == 0 || known.heap != heap {
		known.heap, known.steps = heap, steps
	}
	return known.steps
}

// skew sets a packet's time so many steps from the true one, and reports whether it is now wrong.
// It does so in place, so the skew lasts until it is set again.
func (f *faultStage) skew(packet *slab.Packet, passes uint64, steps int32) (wrong bool, _ error) {
	counters := f.advancer.counters
	state := counters.State(packet)
	if state.Skew != steps {
		if err := f.advancer.advanceToCopy(packet, passes); err != nil { // then it is not in flight
			return false, err
		}
		counters.Skew(packet, steps)
	}
	return state.Skew != 0, nil
}

// skewOf is the effect of a packet's skew, if it has one.
func (f *faultStage) skewOf(from origin) effect {
	if !from.skewed {
		return 0
	}
	return skewed + f.tally.noteHeap(from)
}
