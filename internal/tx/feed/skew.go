package feed

import (
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// CanSkew reports whether the stream has times that advance.
func (f *Feed) CanSkew() bool { return f.Counters != nil && f.Counters.Plan.CanSkew() }

// Skew sets a packet's time so many steps from the true one, if it has a time. It must not be in flight.
func (c *Counters) Skew(p *slab.Packet, steps int32) {
	state := c.State(p)
	if c.Plan.Skew(state.recipe, p.Head(), checksumOf(p), int64(steps)-int64(state.Skew)) {
		state.Skew = steps
	}
	if !c.skewed.Load() {
		c.skewed.Store(true)
	}
}

// Skewed reports whether a packet may still have a skew from an earlier run.
func (c *Counters) Skewed() bool { return c.skewed.Load() }

// TimeOf gives the true time of a packet after that many passes, under a stamp. It changes nothing.
func (c *Counters) TimeOf(p *slab.Packet, passes uint64, stamp loop.Stamp) (loop.Reading, bool) {
	state, payload := c.State(p), p.AppendPayload(nil)
	c.Plan.Skew(state.recipe, payload, nil, -int64(state.Skew))
	if stamp != state.Stamp {
		c.Plan.Restamp(state.recipe, payload, nil, state.Stamp, stamp)
	}
	c.Plan.Advance(state.recipe, payload, nil, passes-state.Passes)
	return c.Plan.ReadTime(state.recipe, payload)
}
