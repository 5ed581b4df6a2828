package engine

import (
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// An advancer moves the counters of one worker's packets on, in place.
type advancer struct {
	counters *feed.Counters // nil unless they advance
	outlet   *outlet
	stamp    loop.Stamp // that every packet must have when it is sent
}

// advance brings the packets that the outlet gets next to that many passes. It waits for
// any that is still in flight from the pass before.
func (a *advancer) advance(packets []*slab.Packet, passes uint64) error {
	counters := a.counters
	if counters == nil {
		return nil
	}
	completed, ticket := a.outlet.completed(), a.outlet.taken+uint64(len(packets))
	for _, p := range packets {
		state := counters.State(p)
		if stale := state.Stamp != a.stamp; stale || state.Passes != passes {
			// A packet that was prepared and never sent has a ticket that may never come up.
			for idle := false; completed < state.Ticket && !idle; completed = a.outlet.completed() {
				var err error
				if idle, err = a.outlet.sender.Poll(); err != nil {
					return err
				}
			}
			if stale {
				counters.Restamp(p, a.stamp)
			}
			counters.Add(p, passes-state.Passes)
			state.Passes = passes
		}
		state.Ticket = ticket
	}
	return nil
}

// advanceToCopy advances a packet that is not itself sent in this turn.
func (a *advancer) advanceToCopy(packet *slab.Packet, passes uint64) error {
	if a.counters == nil {
		return nil
	}
	state := a.counters.State(packet)
	ticket := state.Ticket
	err := a.advance([]*slab.Packet{packet}, passes)
	state.Ticket = ticket
	return err
}

// exempt keeps advance from changing a copy, whose counters are right already.
func (a *advancer) exempt(copied *slab.Packet, passes uint64) {
	if a.counters != nil {
		*a.counters.State(copied) = feed.PacketState{Passes: passes, Stamp: a.stamp}
	}
}
