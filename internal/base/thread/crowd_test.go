package thread

import (
	"slices"
	"testing"
	"time"
)

func TestACrowdIsOtherThreadsThatKeepTakingTheCPU(t *testing.T) {
	const ms = int64(time.Millisecond)
	for name, c := range map[string]struct {
		every, loss int64
		preempts    bool
		sleeps      []int64 // for so many seconds each time
	}{
		"busy processes":       {6 * ms, 3 * ms, true, []int64{1, 2, 4, 8, 8}},
		"a stalled host":       {6 * ms, 3 * ms, false, nil},
		"work now and then":    {100 * ms, 3 * ms, true, nil},
		"a lone, long blocker": {2000 * ms, 500 * ms, true, nil},
	} {
		var preemptions, since int64
		var slept []int64
		now := int64(0)
		crowd := &Crowd{countPreemptions: func() int64 { return preemptions }}
		crowd.setSlice = func(ns uint64) {
			if ns == 0 {
				slept = append(slept, (now-since)/(1000*ms))
			}
			since = now
		}
		for ; now < 24_000*ms; now += c.every {
			if c.preempts {
				preemptions++
			}
			if !crowd.IsThere(now) {
				crowd.Stalled(now, c.loss)
			}
		}
		if !slices.Equal(slept, c.sleeps) {
			t.Errorf("%s: it sleeps for %v seconds, want %v", name, slept, c.sleeps)
		}
	}
}
