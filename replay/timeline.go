package replay

import (
	"slices"
	"time"
)

const (
	// A step back by less than this is packets out of order, as from a NIC with
	// several queues. A longer one is a clock that was set, or another file.
	longestDisorder = 10 * time.Millisecond
	// A step forward by more than this is a clock that was set, not a silence.
	longestGap = 24 * time.Hour
	// longGap is the shortest silence that is announced before a run.
	longGap = 5 * time.Second

	gapSamples = 4096
)

// A timeline turns captured times, which may be anything, into times that never
// go back and start at 0.
type timeline struct {
	maxGap time.Duration // 0 if gaps are not capped

	now      int64     // ns
	latest   time.Time // the captured time that now stands for
	previous time.Time // what latest was before it stepped back, for one packet

	longest time.Duration // of the gaps, as they are played
	capped  int           // gaps that maxGap shortened
	jumps   int           // gaps that were taken for a clock being set

	// One gap in stride+1, for the median.
	samples      []int64
	gaps, stride uint64
}

// place returns the time of the next packet. One without a time follows at once.
func (t *timeline) place(captured time.Time) int64 {
	if captured.IsZero() {
		return t.now
	}
	if t.latest.IsZero() {
		t.latest = captured
		return t.now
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
	switch gap = max(gap, 0); {
	case t.maxGap > 0 && gap > t.maxGap:
		gap = t.maxGap
		t.capped++
	case t.maxGap == 0 && gap > longestGap:
		gap = 0
		t.jumps++
	}
	gap = min(gap, time.Duration(1<<62-t.now))
	t.longest = max(t.longest, gap)
	t.sample(int64(gap))
	t.now += int64(gap)
	return t.now
}

// between is to.Sub(from), and much cheaper where the two are near.
func between(from, to time.Time) time.Duration {
	if seconds := to.Unix() - from.Unix(); seconds > -1<<32 && seconds < 1<<32 {
		return time.Duration(seconds*1e9 + int64(to.Nanosecond()-from.Nanosecond()))
	}
	return to.Sub(from)
}

func (t *timeline) sample(gap int64) {
	// A scattered choice, since bursts of a regular length would fool a regular one.
	if t.gaps++; t.stride > 0 && scatter(t.gaps)&t.stride != 0 {
		return
	}
	if t.samples = append(t.samples, gap); len(t.samples) == gapSamples {
		for i := range gapSamples / 2 {
			t.samples[i] = t.samples[2*i+int(scatter(uint64(i))&1)]
		}
		t.samples, t.stride = t.samples[:gapSamples/2], t.stride<<1|1
	}
}

// typicalGap is the median gap, or the mean if a coarse clock makes that 0.
func (t *timeline) typicalGap() int64 {
	if len(t.samples) == 0 {
		return 0
	}
	if median := slices.Sorted(slices.Values(t.samples))[(len(t.samples)-1)/2]; median > 0 {
		return median
	}
	return t.now / int64(t.gaps)
}

// scatter mixes the bits of n (the output function of SplitMix64).
func scatter(n uint64) uint64 {
	n = (n ^ n>>30) * 0xbf58476d1ce4e5b9
	n = (n ^ n>>27) * 0x94d049bb133111eb
	return n ^ n>>31
}
