package stream

import (
	"math"
	"time"
)

// A Timestamp is the time in a packet whose count is so narrow that an outage may wrap it.
// The zero Timestamp is none.
type Timestamp struct {
	Ticks uint64
	// PerSecond is set if Ticks returns to 0 at each of Seconds. It is UnknownRate if it is not known.
	PerSecond uint64
	Seconds   uint32
	Bits      uint8 // Ticks wraps at this width
	// Paces says that the count keeps to a steady rate in this time, and Orders that a later
	// count never has an earlier time.
	Paces, Orders bool
}

// Since gives the ticks from an earlier timestamp, if the two show that.
func (t *Timestamp) Since(earlier *Timestamp) (ticks float64, known bool) {
	ticks = float64(Difference(t.Ticks, earlier.Ticks, t.Bits))
	seconds := int32(t.Seconds - earlier.Seconds)
	if t.PerSecond == 0 || seconds == 0 {
		return ticks, t.Bits != 0
	}
	return float64(seconds)*float64(t.PerSecond) + ticks, t.PerSecond != UnknownRate
}

// A FrameRate says that frame numbers return to 0 after so many frames, which
// last so many seconds.
type FrameRate struct {
	Frames, Seconds uint64
	Guessed         bool // no period has ended, so Frames is only a lower bound
}

// UnknownRate stands for a number of ticks in a second that nothing has stated.
const UnknownRate = math.MaxUint64

// An Instant is the time that a payload states.
type Instant struct {
	Nanoseconds int64
	// Dated says that Nanoseconds is Unix time. If it is not, only differences mean anything.
	Dated bool
	// Wrap, unless it is 0, is the time after which Nanoseconds returns to 0.
	Wrap time.Duration
	// Clock tells apart the unrelated clocks of one stream.
	Clock uint64
	// Offset is that of the payload's byte to which the time belongs.
	Offset int
}

// Since gives the ns from an earlier instant of the same clock, the shorter way round.
func (i *Instant) Since(earlier *Instant) int64 {
	step, wrap := i.Nanoseconds-earlier.Nanoseconds, int64(i.Wrap)
	switch {
	case step > wrap/2:
		return step - wrap
	case step < -wrap/2:
		return step + wrap
	}
	return step
}
