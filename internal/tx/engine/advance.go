package engine

import (
	"unsafe"

	"github.com/udpreplay/udpreplay/internal/base/prefetch"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// advanceNow advances the worker's next packet, so that it can be copied. The packet
// itself is not sent in this turn.
func (w *worker) advanceNow(packet *slab.Packet) error {
	if w.feed.Counters == nil {
		return nil
	}
	state := w.feed.Counters.State(packet)
	ticket := state.Ticket
	err := w.advance([]*slab.Packet{packet}, w.segment.Passes)
	state.Ticket = ticket
	return err
}

// advance brings the counters of the packets that the sender gets next to that many
// passes. It waits for any that is still in flight from the pass before.
func (w *worker) advance(packets []*slab.Packet, passes uint64) error {
	counters, completed := w.feed.Counters, w.sender.Completed().Packets
	ticket := w.taken + uint64(len(packets))
	for i, p := range packets {
		// The packet a batch ahead is then in the cache when its turn comes.
		if ahead := w.batch.from + i + minPacedBatch; ahead < w.limit && w.dealer == nil && !w.finishing {
			prefetch.TwoLines(unsafe.Add(unsafe.Pointer(w.segment.Slab.At(ahead).Data()), -2)) // from the UDP checksum on
		}
		state := counters.State(p)
		if stale := state.Stamp != counters.Stamp; stale || state.Passes != passes {
			// A packet that was prepared and never sent has a ticket that may never come up.
			for idle := false; completed < state.Ticket && !idle; completed = w.sender.Completed().Packets {
				var err error
				if idle, err = w.sender.Poll(); err != nil {
					return err
				}
			}
			if stale {
				counters.Restamp(p)
			}
			counters.Add(p, passes-state.Passes)
			state.Passes = passes
		}
		state.Ticket = ticket
	}
	return nil
}
