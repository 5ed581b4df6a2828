// Package timing gives each packet of a pass the time at which it is played. That is its
// captured time, fitted into a pass that lasts as long as the payloads' counters advance.
package timing

import (
	"errors"
	"math"
	"math/big"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
)

const (
	// finePerNanosecond is the unit of time where a pass lasts as long as its counters say.
	// That is seldom whole nanoseconds. 64 bits of this unit last 36 years.
	finePerNanosecond = 16
	longestPeriod     = 1 << 56 // ns
)

// A Fit says when passes begin, and how the captured times are fitted into them.
type Fit struct {
	// PerNanosecond is how many units of a played time make one.
	PerNanosecond uint64
	// Stretch multiplies the captured gaps. It is 1 unless the counters ran at another rate than they state.
	Stretch float64
	// LongestGap, if it is not 0, is the captured ns to which longer gaps are cut to fit the pass.
	LongestGap int64
	// Counted says that a pass lasts as long as its counters say, and not as its gaps do.
	Counted bool
	// Crowded says that a live pass's last step has packets for which it has no room, from
	// sources that lag. All its packets are then spread evenly over it.
	Crowded bool
	period  pace.Schedule // of a pass
}

// PassStart is the time at which pass n begins. It wraps.
func (f *Fit) PassStart(n uint64) uint64 { return f.period.Wrapping(n) }

// Period is how long a pass lasts.
func (f *Fit) Period() time.Duration { return time.Duration(f.PassStart(1) / f.PerNanosecond) }

// Seconds is the same, with all its digits.
func (f *Fit) Seconds() float64 { return float64(f.PassStart(1)) / float64(f.PerNanosecond) / 1e9 }

// scale converts captured ns.
func (f *Fit) scale(captured int64) int64 {
	if f.Stretch == 1 {
		return captured * int64(f.PerNanosecond)
	}
	return int64(min(float64(captured)*f.Stretch*float64(f.PerNanosecond), pace.Never))
}

// A Fitter learns the Fit from a first reading of a source, and applies it to later ones.
type Fitter struct {
	Fit
	maxGap  time.Duration
	noSeam  bool
	clock   *loop.Clock  // nil unless counters advance that show time
	live    *liveSteps   // nil unless that clock is live
	gaps    gapHistogram // of the first reading, if there is a clock
	settled bool
}

// NewFitter caps each captured gap at maxGap, unless that is 0. With noSeam, no time lies
// between the last packet of a pass and the first of the next.
func NewFitter(maxGap time.Duration, noSeam bool) *Fitter {
	return &Fitter{Fit: Fit{PerNanosecond: 1, Stretch: 1}, maxGap: maxGap, noSeam: noSeam}
}

// UseClock comes before the first reading. The clock may be nil, and span is that of all captured times.
func (f *Fitter) UseClock(clock *loop.Clock, span time.Duration) error {
	f.clock = clock
	if !clock.Live() {
		return nil
	}
	seconds := clock.Seconds(clock.Ticks)
	period := nanosecondsOf(seconds)
	switch {
	case f.maxGap > 0 || f.noSeam:
		return errors.New("live timestamps cannot be combined with --max-gap or --loop-gap")
	case period > longestPeriod:
		return errors.New("at that rate one pass would last for years: check the rule")
	case clock.Measured > 0:
		f.Stretch = period / clock.Measured
	case float64(span) > period:
		f.Stretch = period / float64(span)
	}
	f.count(seconds)
	f.live = newLiveSteps(clock)
	return nil
}

func (f *Fitter) count(seconds *big.Rat) {
	f.PerNanosecond, f.Counted, f.period = finePerNanosecond, true, fine(seconds)
}

// A Reading is how far one reading of the source has come.
type Reading struct {
	Captured
	// These are the times of the first and the latest packet, as they are played.
	earliest, latest int64
	packets          uint64
	cut              cutGaps
	step             stepStart
}

// NewReading is for the start of a pass.
func (f *Fitter) NewReading() Reading { return Reading{Captured: Captured{maxGap: f.maxGap}} }

// PlaceAsCaptured is Place for a Fitter without a clock: the usual case, in which loading must be fast.
func (r *Reading) PlaceAsCaptured(at time.Time) int64 {
	r.packets++
	r.latest = r.Place(at)
	return r.latest
}

// Place gives the time at which a reading's next packet is played. The tick matters only
// to a live stream. Times from before Settle must be corrected with Refit.
func (f *Fitter) Place(r *Reading, at time.Time, tick uint64, hasTick bool) int64 {
	if f.clock == nil {
		return r.PlaceAsCaptured(at)
	}
	before := int64(r.Span)
	captured := r.Place(at)
	if !f.settled && r.packets > 0 {
		f.gaps.add(captured - before)
	}
	if f.live == nil {
		r.latest = f.fit(&r.cut, captured)
	} else {
		r.latest = max(r.latest, f.placeLive(r, captured, tick, hasTick))
	}
	if r.packets == 0 {
		r.earliest = r.latest
	}
	r.packets++
	return r.latest
}

// Settle fixes the length of a pass, once a first reading has given all its packets.
func (f *Fitter) Settle(first *Reading) {
	f.settled = true
	switch {
	case f.noSeam:
		f.period = lasting(first.Span)
	case f.live != nil:
		f.Crowded, f.live.last, f.live.packets = first.step.overfull, first.step, first.packets
	default:
		f.fitToCounters(first)
	}
}

// Refit returns a function that corrects the times of the first reading, after Settle. It
// must be given all of them, in order. Refit returns nil if they are right as they are.
func (f *Fitter) Refit(first *Reading) func(at int64) int64 {
	if !f.Counted {
		return nil
	}
	var cut cutGaps
	var packet uint64
	return func(at int64) int64 {
		switch {
		case f.live == nil:
			at = f.fit(&cut, at)
		case f.Crowded && packet >= f.live.last.packet:
			at = f.inCrowdedStep(packet)
		}
		packet++
		first.latest = at
		return at
	}
}

// Seam is the time from the last packet of a reading to the next pass.
func (f *Fitter) Seam(r *Reading) uint64 {
	switch period := f.PassStart(1); {
	case f.noSeam:
		return 0
	case period == 0:
		return uint64(r.typicalGap())
	default:
		return period - min(uint64(r.latest), period)
	}
}

// fitToCounters gives a pass the time that its counters advance. Where they do not show
// that, the next pass follows after a typical gap.
func (f *Fitter) fitToCounters(first *Reading) {
	f.period = lasting(first.Span + first.typicalGap())
	seconds := f.countedPeriod(first)
	if seconds == nil || first.CappedGaps > 0 {
		return
	}
	span, period := float64(first.Span), nanosecondsOf(seconds)
	if f.maxGap > 0 && period > span+float64(f.maxGap) {
		f.period = lasting(first.Span + f.maxGap)
		return
	}
	if period > longestPeriod {
		return
	}
	f.count(seconds)
	if c := f.clock; c.Tick != nil && c.Measured > 0 && math.Abs(period/c.Measured-1) > 0.1 {
		f.Stretch = period / c.Measured
	}
	// Jitter, sources that lag, or a descriptor long before the data can make the span the
	// longer. Shrinking all gaps alike would then send the data in a burst.
	if span*f.Stretch >= period {
		f.LongestGap = int64(min(max(f.gaps.capFor(period/f.Stretch), 1), span))
	}
}

// countedPeriod is in seconds, or nil. A measured one must be near what the captured times allow.
func (f *Fitter) countedPeriod(first *Reading) *big.Rat {
	clock := f.clock
	if clock == nil {
		return nil
	}
	if clock.Tick != nil {
		return clock.Seconds(clock.Ticks)
	}
	span, longestGap := float64(first.Span), float64(first.LongestGap)
	least, most := float64(first.typicalGap())*float64(first.packets)/8, span+2*longestGap
	if clock.Ordinal {
		least, most = span, span+longestGap
	}
	if clock.Measured <= least || most == 0 {
		return nil
	}
	const digits = 1024 // what lies below is an error of rounding
	seconds := new(big.Rat).SetFloat64(math.Round(min(clock.Measured, most)*digits) / digits)
	return seconds.Quo(seconds, big.NewRat(1e9, 1))
}

// cutGaps follows one reading's captured times, and leaves out what is cut from their gaps.
type cutGaps struct{ captured, kept int64 }

// fit gives the time of the next packet of a stream that is not live.
func (f *Fitter) fit(cut *cutGaps, captured int64) int64 {
	if !f.Counted {
		return captured
	}
	gap := captured - cut.captured
	if f.LongestGap > 0 {
		gap = min(gap, f.LongestGap)
	}
	cut.captured, cut.kept = captured, cut.kept+gap
	return min(f.scale(cut.kept), int64(f.PassStart(1)))
}

func lasting(length time.Duration) pace.Schedule {
	return pace.NewExactSchedule(big.NewRat(int64(length), 1))
}

func fine(seconds *big.Rat) pace.Schedule {
	return pace.NewExactSchedule(new(big.Rat).Mul(seconds, big.NewRat(1e9*finePerNanosecond, 1)))
}

func nanosecondsOf(seconds *big.Rat) float64 {
	value, _ := seconds.Float64()
	return value * 1e9
}
