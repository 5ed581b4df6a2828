package engine

import (
	"unsafe"

	"github.com/udpreplay/udpreplay/internal/prefetch"
	"github.com/udpreplay/udpreplay/internal/slab"
)

// advance brings the counters of the packets that the sender gets next to that many
// passes. It waits for any that is still in flight from the pass before.
func (w *worker) advance(packets []*slab.Packet, passes uint64) error {
	counters, completed := w.feed.Counters, w.sender.Completed().Packets
	for _, p := range packets {
		state := counters.State(p)
		if state.Passes != passes {
			// A packet that was prepared and never sent has a ticket that may never come up.
			for idle := false; completed < state.Ticket && !idle; completed = w.sender.Completed().Packets {
				var err error
				if idle, err = w.sender.Poll(); err != nil {
					return err
				}
			}
			counters.Add(p, passes-state.Passes)
			state.Passes = passes
		}
		state.Ticket = w.taken + uint64(len(packets))
	}
	return nil
}

// prefetchCounters starts to fetch the headers of the packets that follow the batch,
// so that they are in the cache when the next batch is advanced.
func (w *worker) prefetchCounters() {
	for i := w.next; i < min(w.next+minPacedBatch, w.limit); i++ {
		prefetch.TwoLines(unsafe.Add(unsafe.Pointer(w.segment.Slab.At(i).Data()), -2)) // from the UDP checksum on
	}
}
