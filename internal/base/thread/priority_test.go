package thread

import (
	"strings"
	"testing"
	"time"
)

func TestPriorityLeavesTheHostItsShare(t *testing.T) {
	const step, steps = int64(time.Millisecond), 1000
	for busyPercent, want := range map[int64]int{100: 900, 95: 900, 90: 1000, 5: 1000} {
		var now int64
		var isRealtime bool
		p := NewPriority()
		p.set = func(on bool) error { isRealtime = on; return nil }
		p.cpuTime = func() int64 { return now * busyPercent / 100 }
		realtimeSteps := 0
		for ; now < steps*step; now += step {
			p.Keep(now)
			if isRealtime {
				realtimeSteps++
			}
		}
		p.Release()
		if realtimeSteps != want || isRealtime {
			t.Errorf("%d%% busy: real-time for %d ms, want %d; and afterwards: %v", busyPercent, realtimeSteps, want, isRealtime)
		}
	}
}

func TestRealtimeThreadsNeedACPUEach(t *testing.T) {
	if err := CheckRealtime(2, []int{0, 0, 1}); err == nil || !strings.Contains(err.Error(), "a CPU each") {
		t.Errorf("the error is %v", err)
	}
}
