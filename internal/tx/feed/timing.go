package feed

import (
	"math"
	"math/big"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
)

const (
	// finePerNanosecond is the unit of time where a pass lasts as long as its counters say.
	// That is seldom whole nanoseconds. 64 bits of this unit last 36 years.
	finePerNanosecond = 16
	longestPeriod     = 1 << 56 // ns
)

// A Timing says when passes begin, and how the captured times are fitted into them.
type Timing struct {
	// PerNanosecond is how many units of a Position's Time make one.
	PerNanosecond uint64
	// Stretch multiplies the captured gaps. It is 1 unless the counters ran at another rate than they state.
	Stretch float64
	// LongestGap, if it is not 0, is the captured ns to which longer gaps are cut to fit the pass.
	LongestGap int64
	// Counted says that a pass lasts as long as its counters say, and not as its gaps do.
	Counted bool
	period  pace.Schedule // of a pass

	// For a live stream, each step begins at the time that it names.
	live       bool
	tick       pace.Schedule
	stepLength int64
	// Crowded says that a live pass's last step has packets for which it has no room, from
	// sources that lag. All its packets are then spread evenly over it.
	Crowded  bool
	lastStep stepStart
	packets  uint64 // of a pass
}

var asCaptured = Timing{PerNanosecond: 1, Stretch: 1}

// passStart is the time at which pass n begins. It wraps.
func (t *Timing) passStart(n uint64) uint64 { return t.period.Wrapping(n) }

// Period is how long a pass lasts.
func (t *Timing) Period() time.Duration { return time.Duration(t.passStart(1) / t.PerNanosecond) }

// Seconds is the same, with all its digits.
func (t *Timing) Seconds() float64 { return float64(t.passStart(1)) / float64(t.PerNanosecond) / 1e9 }

func fine(seconds *big.Rat) pace.Schedule {
	return pace.NewExactSchedule(new(big.Rat).Mul(seconds, big.NewRat(1e9*finePerNanosecond, 1)))
}

func nanosecondsOf(seconds *big.Rat) float64 {
	value, _ := seconds.Float64()
	return value * 1e9
}

// liveTiming is given the span of all captured times.
func liveTiming(clock *stream.Clock, span time.Duration) Timing {
	t := Timing{PerNanosecond: finePerNanosecond, Stretch: 1, Counted: true, live: true, period: fine(clock.Seconds(clock.Ticks)), tick: fine(clock.Tick)}
	t.stepLength = t.tick.Due(clock.Step)
	if period := nanosecondsOf(clock.Seconds(clock.Ticks)); clock.Measured > 0 {
		t.Stretch = period / clock.Measured
	} else if float64(span) > period {
		t.Stretch = period / float64(span)
	}
	return t
}

// fittedTiming gives a pass that has been read the time that its counters advance. Where
// they do not show that, the next pass follows after a typical gap. The clock may be nil.
func fittedTiming(clock *stream.Clock, pass *Pass, gaps *gapHistogram, maxGap time.Duration) Timing {
	t, span := asCaptured, float64(pass.Span)
	t.period = pace.NewExactSchedule(big.NewRat(int64(pass.Span+pass.typicalGap), 1))
	seconds := countedPeriod(clock, pass)
	if seconds == nil || pass.CappedGaps > 0 {
		return t
	}
	if maxGap > 0 && nanosecondsOf(seconds) > span+float64(maxGap) {
		t.period = pace.NewExactSchedule(big.NewRat(int64(pass.Span+maxGap), 1))
		return t
	}
	period := nanosecondsOf(seconds)
	if period > longestPeriod {
		return t
	}
	t.PerNanosecond, t.Counted, t.period = finePerNanosecond, true, fine(seconds)
	if clock.Tick != nil && clock.Measured > 0 && math.Abs(period/clock.Measured-1) > 0.1 {
		t.Stretch = period / clock.Measured
	}
	// Jitter, sources that lag, or a descriptor long before the data can make the span the longer.
	if span*t.Stretch >= period {
		t.LongestGap = int64(min(max(gaps.capFor(period/t.Stretch), 1), span))
	}
	return t
}

// countedPeriod is in seconds, or nil. A measured one must be near what the captured times allow.
func countedPeriod(clock *stream.Clock, pass *Pass) *big.Rat {
	if clock == nil {
		return nil
	}
	if clock.Tick != nil {
		return clock.Seconds(clock.Ticks)
	}
	least, most := float64(pass.typicalGap)*float64(pass.Packets)/8, float64(pass.Span)+2*float64(pass.LongestGap)
	if clock.Ordinal {
		least, most = float64(pass.Span), float64(pass.Span)+float64(pass.LongestGap)
	}
	if clock.Measured <= least || most == 0 {
		return nil
	}
	const digits = 1024 // what lies below is an error of rounding
	seconds := new(big.Rat).SetFloat64(math.Round(min(clock.Measured, most)*digits) / digits)
	return seconds.Quo(seconds, big.NewRat(1e9, 1))
}

// A gapCap follows one reading's captured times, and leaves out what is cut from their gaps.
type gapCap struct{ captured, kept int64 }

// place gives the time of the next packet of a stream that is not live.
func (t *Timing) place(c *gapCap, captured int64) int64 {
	if !t.Counted {
		return captured
	}
	gap := captured - c.captured
	if t.LongestGap > 0 {
		gap = min(gap, t.LongestGap)
	}
	c.captured, c.kept = captured, c.kept+gap
	return min(t.scale(c.kept), int64(t.passStart(1)))
}

// scale converts captured ns.
func (t *Timing) scale(captured int64) int64 {
	if t.Stretch == 1 {
		return captured * int64(t.PerNanosecond)
	}
	return int64(min(float64(captured)*t.Stretch*float64(t.PerNanosecond), pace.Never))
}

// A stepStart is the packet that began the latest step of a live stream.
type stepStart struct {
	begun        bool
	tick         uint64
	captured, at int64
	packet       uint64 // its index in the pass
	overfull     bool
}

// placeLive gives the time of a packet that may name a tick. Those within a step keep
// their captured distance from its first, as far as the step has room.
func (t *Timing) placeLive(step *stepStart, packet uint64, captured int64, tick uint64, hasTick bool) int64 {
	if hasTick && (!step.begun || tick > step.tick) {
		*step = stepStart{true, tick, captured, t.tick.Due(tick), packet, false}
	}
	switch {
	case !step.begun:
		return 0
	case t.Crowded && packet >= t.lastStep.packet:
		return t.inCrowdedStep(packet)
	}
	within := t.scale(captured - step.captured)
	step.overfull = within > t.stepLength
	return min(step.at+min(within, t.stepLength), int64(t.passStart(1)))
}

func (t *Timing) inCrowdedStep(packet uint64) int64 {
	share := float64(packet-t.lastStep.packet) / float64(t.packets-t.lastStep.packet)
	return t.lastStep.at + int64(share*float64(int64(t.passStart(1))-t.lastStep.at))
}
