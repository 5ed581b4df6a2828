package timing

import (
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/splitmix"
)

const (
	// A step back by less than this is packets out of order, as from a NIC with
	// several queues. A longer one is a clock that was set, or another file.
	longestDisorder = 10 * time.Millisecond
	// A step forward by more than this is a clock that was set, not a silence.
	longestGap = 24 * time.Hour

	gapSamples = 4096
)

// Times describe the captured times of a pass, as they are played.
type Times struct {
	Span       time.Duration // from the first packet to the last
	LongestGap time.Duration
	CappedGaps int // shortened to the Fitter's MaxGap
	ClockJumps int // gaps that were taken for a clock being set, and left out
}

// Captured turns captured times, which may be anything, into times that never
// go back and start at 0. The zero value is ready.
type Captured struct {
	Times
	maxGap time.Duration // 0 if gaps are not capped

	latest   time.Time // the captured time at the end of Span
	previous time.Time // what latest was before it stepped back, for one packet

	// One gap in stride+1, for the median.
	samples      []time.Duration
	gaps, stride uint64
}

// Place returns the time of the next packet. One without a time follows at once.
func (t *Captured) Place(captured time.Time) int64 {
	if captured.IsZero() {
		return int64(t.Span)
	}
	if t.latest.IsZero() {
		t.latest = captured
		return int64(t.Span)
	}
	if !t.previous.IsZero() {
		if !captured.Before(t.previous) {
			t.latest = t.previous // only the packet before this had a wild time
		}
		t.previous = time.Time{}
	}
	gap := between(t.latest, captured)
	switch {
	case gap < -longestDisorder:
		t.previous, t.latest = t.latest, captured
	case gap > 0:
		t.latest = captured
	}
	gap = max(gap, 0)
	switch {
	case t.maxGap > 0 && gap > t.maxGap:
		gap = t.maxGap
		t.CappedGaps++
	case t.maxGap == 0 && gap > longestGap:
		gap = 0
		t.ClockJumps++
	}
	gap = min(gap, 1<<62-t.Span)
	t.LongestGap = max(t.LongestGap, gap)
	t.sample(gap)
	t.Span += gap
	return int64(t.Span)
}

// between is to.Sub(from), and much cheaper where the two are near.
func between(from, to time.Time) time.Duration {
	if seconds := to.Unix() - from.Unix(); seconds > -1<<32 && seconds < 1<<32 {
		return time.Duration(seconds*1e9 + int64(to.Nanosecond()-from.Nanosecond()))
	}
	return to.Sub(from)
}

func (t *Captured) sample(gap time.Duration) {
	t.gaps++
	// A scattered choice, since bursts of a regular length would fool a regular one.
	if t.stride > 0 && splitmix.Mix(t.gaps)&t.stride != 0 {
		return
	}
	t.samples = append(t.samples, gap)
	if len(t.samples) == gapSamples {
		for i := range gapSamples / 2 {
			t.samples[i] = t.samples[2*i+int(splitmix.Mix(uint64(i))&1)]
		}
		t.samples, t.stride = t.samples[:gapSamples/2], t.stride<<1|1
	}
}

// typicalGap is the median gap, or the mean if a coarse clock makes that 0.
func (t *Captured) typicalGap() time.Duration {
	if len(t.samples) == 0 {
		return 0
	}
	if median := slices.Sorted(slices.Values(t.samples))[(len(t.samples)-1)/2]; median > 0 {
		return median
	}
	return t.Span / time.Duration(t.gaps)
}
