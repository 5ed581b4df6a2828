package verbs

import (
	"math/bits"
	"time"

	"github.com/udpreplay/udpreplay/ibv"
)

const (
	// tieInterval is how often the card's clock is compared with the wall clock.
	tieInterval = int64(250 * time.Millisecond)
	// A larger difference than this is a wall clock that was set, and is not slewed away.
	largestSlewed = int64(10 * time.Millisecond)
	// largestSlew bounds how much gaps are stretched or shrunk. Crystals are off by 100 ppm at most.
	largestSlew = 500e-6
	// The shares of a difference that go into the next interval's slew, and into the rate for good.
	slewGain, rateGain = 0.25, 0.02
)

// A clock turns a card's ticks into wall time. It keeps to the wall clock by
// changing its rate a little, so that gaps stay true. The zero clock gives the
// time of the poll.
type clock struct {
	nic ibv.Clock
	// read gives the card's counter and the wall time at one moment. It is nil
	// if the card has no such call.
	read func() (ticks uint64, wall int64, ok bool)

	ticks  uint64  // a value of the counter
	anchor int64   // and its time, in ns since 1970
	scale  uint64  // ns a tick, in 32.32 fixed point
	drift  float64 // how much longer a tick is than the card claims, as a share
	tied   int64   // wall time of the last comparison
}

func newClock(device *ibv.Device) clock {
	c := clock{nic: device.Attributes().Clock}
	if _, err := device.Ticks(); err == nil {
		c.read = func() (uint64, int64, bool) {
			const preempted = 100 * time.Microsecond
			before := time.Now()
			ticks, err := device.Ticks()
			took := time.Since(before)
			return ticks, before.UnixNano() + int64(took/2), err == nil && took < preempted
		}
	}
	return c
}

func (c *clock) name() string {
	if c.nic.KHz == 0 {
		return "software"
	}
	return "nic"
}

// follow is called after each poll, at the wall time now. Where the counter cannot
// be read, the stamp of the newest frame stands in for it, or 0 if there was none.
func (c *clock) follow(now int64, newest uint64) {
	if since := now - c.tied; c.nic.KHz == 0 || since >= 0 && since < tieInterval {
		return
	}
	if c.read != nil {
		if ticks, wall, ok := c.read(); ok {
			c.tie(ticks, wall)
			return
		}
	}
	if newest != 0 && (c.read == nil || c.scale == 0) {
		c.tie(newest, now)
	}
}

func (c *clock) tie(ticks uint64, wall int64) {
	predicted, since := c.time(ticks, wall), wall-c.tied
	behind, slew := wall-predicted, 0.0
	// After a long silence the counter may have wrapped, and the last slew has run for too long.
	if c.scale == 0 || since <= 0 || since > 4*tieInterval || max(behind, -behind) > largestSlewed {
		predicted = wall
	} else {
		share := min(max(float64(behind)/float64(since), -largestSlew/slewGain), largestSlew/slewGain)
		c.drift, slew = min(max(c.drift+rateGain*share, -largestSlew), largestSlew), slewGain*share
	}
	c.ticks, c.anchor, c.tied = ticks, predicted, wall
	c.scale = uint64(1e6 / float64(c.nic.KHz) * (1 + min(max(c.drift+slew, -largestSlew), largestSlew)) * (1 << 32))
}

// time is in nanoseconds since 1970, as is now.
func (c *clock) time(ticks uint64, now int64) int64 {
	if c.scale == 0 {
		return now
	}
	if after := (ticks - c.ticks) & c.nic.Mask; after <= c.nic.Mask/2 {
		return c.anchor + c.nanoseconds(after)
	}
	return c.anchor - c.nanoseconds((c.ticks-ticks)&c.nic.Mask)
}

func (c *clock) nanoseconds(ticks uint64) int64 {
	high, low := bits.Mul64(ticks, c.scale)
	return int64(high<<32 | low>>32)
}
