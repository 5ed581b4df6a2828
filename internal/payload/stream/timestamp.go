package stream

import "math"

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
