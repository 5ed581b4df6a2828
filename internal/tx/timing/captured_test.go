package timing

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestTheShortcutPlacesAsTheFullRulesDo(t *testing.T) {
	steps := []time.Duration{0, 1, time.Microsecond, -time.Millisecond, -time.Second, time.Second, time.Minute, 25 * time.Hour}
	random := rand.New(rand.NewPCG(1, 2))
	for _, maxGap := range []time.Duration{0, time.Millisecond} {
		quick, full := Captured{maxGap: maxGap}, Captured{maxGap: maxGap}
		now := time.Unix(1e9, 0)
		for i := range 50_000 {
			now = now.Add(steps[random.IntN(len(steps))])
			at := now
			if random.IntN(20) == 0 {
				at = time.Time{}
			}
			full.plainGap = 0
			if got, want := quick.Place(at), full.Place(at); got != want || quick.Times != full.Times {
				t.Fatalf("packet %d: %+v, want %+v", i, quick.Times, full.Times)
			}
		}
	}
}

func TestTheTypicalGapIsNotFooledByRegularBursts(t *testing.T) {
	for _, burst := range []int{3, 4, 16} {
		var times Captured
		now := time.Unix(1e9, 0)
		for i := range 300_000 {
			now = now.Add(time.Microsecond)
			if i%burst == 0 {
				now = now.Add(time.Millisecond)
			}
			times.Place(now)
		}
		if got := times.typicalGap(); got != time.Microsecond {
			t.Errorf("in bursts of %d it is %v", burst, got)
		}
	}
}
