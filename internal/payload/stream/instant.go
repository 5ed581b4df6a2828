package stream

import "time"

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
