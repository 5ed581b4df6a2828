package verbs

import (
	"time"

	"github.com/udpreplay/udpreplay/ibv"
)

// After this much silence the NIC's counter may have wrapped more than once.
const longSilence = int64(10 * time.Second)

// A clock turns a NIC's ticks into wall time. The zero clock gives the time of the poll.
type clock struct {
	nic    ibv.Clock
	ticks  uint64 // a reading of the counter
	anchor int64  // and its wall time
	heard  int64  // wall time of the last poll that brought a frame
}

func (c *clock) name() string {
	if c.nic.KHz == 0 {
		return "software"
	}
	return "nic"
}

// time is in nanoseconds since 1970, as is now.
func (c *clock) time(ticks uint64, now int64) int64 {
	if c.nic.KHz == 0 {
		return now
	}
	if now-c.heard > longSilence {
		c.ticks, c.anchor = ticks, now
	}
	c.heard = now
	elapsed := c.nic.Between(c.ticks, ticks)
	if (ticks-c.ticks)&c.nic.Mask > c.nic.Mask/2 { // stamped just before the anchor
		elapsed = -c.nic.Between(ticks, c.ticks)
	}
	at := c.anchor + int64(elapsed)
	if elapsed > time.Second { // moving it for each frame would add up the rounding
		c.ticks, c.anchor = ticks, at
	}
	return at
}
