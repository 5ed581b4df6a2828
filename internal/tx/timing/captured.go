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

	latest             moment // the captured time at the end of Span
	previous           moment // what latest was before it stepped back, for one packet
	begun, steppedBack bool
	// A gap below this needs no closer look. It is 0 where the next one does.
	plainGap uint64

	// One gap in stride+1, for the median.
	samples      []time.Duration
	gaps, stride uint64
	nextSample   uint64 // the number of gaps before it
}

// A moment is a time in a form that is cheap to subtract.
type moment struct{ seconds, nanoseconds int64 }

// since is cut off at about 136 years.
func (m moment) since(earlier moment) time.Duration {
	return time.Duration(min(max(m.seconds-earlier.seconds, -1<<32), 1<<32)*1e9 + m.nanoseconds - earlier.nanoseconds)
}

// Place returns the time of the next packet. One without a time follows at once.
func (t *Captured) Place(captured time.Time) int64 {
	at := moment{captured.Unix(), int64(captured.Nanosecond())}
	seconds := at.seconds - t.latest.seconds
	gap := seconds*1e9 + at.nanoseconds - t.latest.nanoseconds
	if uint64(seconds) > 1 || uint64(gap) >= t.plainGap || t.gaps == t.nextSample {
		if !captured.IsZero() {
			t.placeAny(at)
		}
		return int64(t.Span)
	}
	t.latest = at
	t.gaps++
	t.Span += time.Duration(gap)
	return int64(t.Span)
}

func (t *Captured) placeAny(at moment) {
	if !t.begun {
		t.latest, t.begun = at, true
		return
	}
	if t.steppedBack && at.since(t.previous) >= 0 {
		t.latest = t.previous // only the packet before this had a wild time
	}
	gap := at.since(t.latest)
	t.steppedBack = gap < -longestDisorder
	switch {
	case t.steppedBack:
		t.previous, t.latest = t.latest, at
	case gap > 0:
		t.latest = at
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
	t.plainGap = 0
	if !t.steppedBack && t.Span < 1<<61 && t.latest.seconds >= 0 {
		t.plainGap = uint64(t.LongestGap) + 1
	}
}

func (t *Captured) sample(gap time.Duration) {
	t.gaps++
	if t.gaps <= t.nextSample {
		return
	}
	// A scattered choice, since bursts of a regular length would fool a regular one.
	t.nextSample = t.gaps + splitmix.Mix(t.gaps)%(2*t.stride+1)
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
