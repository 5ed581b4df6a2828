package pace

import (
	"math/big"
	"sort"
	"testing"
	"time"
)

const ms = int64(time.Millisecond)

func TestScheduleDoesNotDrift(t *testing.T) {
	for _, pps := range []float64{300, 417968.75, 1e6, 3e6, 14880952.38, 1e9 / 7} {
		schedule := NewSchedule(pps, 1e9)
		for _, total := range []uint64{0, 1, 3, 1e6, 1<<40 - 1, 1 << 40} {
			exact := new(big.Rat).Quo(new(big.Rat).SetInt(new(big.Int).Mul(big.NewInt(int64(total)), big.NewInt(1e9))), new(big.Rat).SetFloat64(pps))
			if got, want := schedule.Due(total), new(big.Int).Quo(exact.Num(), exact.Denom()).Int64(); got != want {
				t.Errorf("packet %d at %v pps is due at %d, want %d", total, pps, got, want)
			}
		}
	}
}

func TestScheduleSaturates(t *testing.T) {
	for _, pps := range []float64{1e-300, 1e-11, 1e-3} {
		if got := NewSchedule(pps, 1e9).Due(1 << 40); got != Never {
			t.Errorf("%v pps gives %d", pps, got)
		}
	}
}

// play returns when each packet is sent by a sender that needs cost ns a batch,
// and that stalls before the packets in stalls.
func play(dues []int64, pacer *Pacer, cost int64, stalls map[int]int64) []int64 {
	sent := []int64{}
	for now := int64(0); len(sent) < len(dues); {
		now += stalls[len(sent)]
		delete(stalls, len(sent))
		horizon, wake := pacer.Admit(now, dues[len(sent)])
		if dues[len(sent)] > horizon {
			now = wake
			continue
		}
		for len(sent) < len(dues) && dues[len(sent)] <= horizon {
			sent = append(sent, now)
		}
		pacer.Played(now, dues[len(sent)-1])
		now += cost
	}
	return sent
}

func even(count int, gap int64) []int64 {
	dues := make([]int64, count)
	for i := range dues {
		dues[i] = int64(i) * gap
	}
	return dues
}

func TestCatchUpIsSteady(t *testing.T) {
	for _, gap := range []int64{10_000, 50_000, 10 * ms} {
		dues := even(int(1000*ms/gap), gap)
		const first = 10
		sent := play(dues, NewPacer(1.05, false), 0, map[int]int64{first: 10*ms + gap})
		for i := first; i < len(dues); i++ {
			want := max(dues[i], sent[first]+int64(float64(dues[i]-dues[first])/1.04))
			if sent[i] < want-2 || sent[i] > want+2 {
				t.Fatalf("gap %d: packet %d went at %d, want %d", gap, i, sent[i], want)
			}
		}
		if last := len(dues) - 1; sent[first] != dues[first]+10*ms || sent[last] != dues[last] {
			t.Errorf("gap %d: no stall, or it was never made up", gap)
		}
	}
}

func TestStallsWhileBehindSaveUpNoBurst(t *testing.T) {
	stalls := map[int]int64{100: 50 * ms, 200: 50 * ms, 2000: Slack / 2, 3000: Slack, 5000: 5 * ms}
	sent := play(even(20000, 50_000), NewPacer(1.05, true), 1000, stalls)
	for i, at := range sent {
		inWindow := sort.Search(len(sent), func(j int) bool { return sent[j] >= at+20*ms }) - i
		if limit := int(21*ms/50_000) + 1; inWindow > limit {
			t.Fatalf("%d packets in the 20 ms after packet %d, want at most %d", inWindow, i, limit)
		}
	}
}

// peak is the most packets that are sent in any 20 ms.
func peak(sent []int64) (most int) {
	for i, at := range sent {
		most = max(most, sort.Search(len(sent), func(j int) bool { return sent[j] >= at+20*ms })-i)
	}
	return most
}

func TestStallsThatRecurAreMadeUpJustFastEnough(t *testing.T) {
	const gap, inWindow = 100_000, 200
	for _, share := range []float64{0.1, 0.3, 0.6} {
		dues, stalls := even(30_000, gap), map[int]int64{}
		for i := 100; i < len(dues); i += 100 {
			stalls[i] = int64(share * 100 * gap)
		}
		sent := play(dues, NewPacer(1.05, false), 0, stalls)
		if late := sent[len(sent)-1] - dues[len(dues)-1]; late > 60*ms || float64(peak(sent)) > 1.35*inWindow {
			t.Errorf("stalled %v of the time, it ends %d ms late, with up to %d packets in 20 ms", share, late/ms, peak(sent))
		}
	}
}

func TestASenderThatSleepsBetweenBurstsHoldsTheRate(t *testing.T) {
	const gap, sleep = 20_000, 150_000
	dues, pacer := even(150_000, gap), NewPacer(1.05, false)
	now, next := int64(0), 0
	for ; next < len(dues); now += sleep {
		if now%(10*ms) >= 5*ms { // other threads have the CPU for half of the time
			continue
		}
		horizon, _ := pacer.Admit(now, dues[next])
		if after := sort.Search(len(dues), func(i int) bool { return dues[i] > horizon }); after > next {
			pacer.Played(now, dues[after-1])
			next = after
		}
	}
	if late := now - dues[len(dues)-1]; late > 100*ms {
		t.Errorf("it ends %d ms late", late/ms)
	}
}

func TestALongStallAmongShortOnesIsStillLone(t *testing.T) {
	stalls := map[int]int64{100: ms / 2, 500: ms, 1000: 50 * ms, 1500: ms / 2, 3000: ms}
	if most := peak(play(even(20_000, 100_000), NewPacer(1.05, false), 0, stalls)); most > 211 {
		t.Errorf("%d packets in 20 ms, where 200 are asked for", most)
	}
}

func TestANarrowLimitStillCatchesUp(t *testing.T) {
	dues := even(10000, 100_000)
	for limit, late := range map[float64]int64{1: ms, 1.005: 0} {
		sent := play(dues, NewPacer(limit, true), 0, map[int]int64{0: ms})
		if got := sent[len(sent)-1] - dues[len(dues)-1]; got != late {
			t.Errorf("at a limit of %v the last packet is %d ns late, want %d", limit, got, late)
		}
	}
}

func TestBatchingIsNoStall(t *testing.T) {
	dues := even(100000, 100)
	for i, at := range play(dues, NewPacer(1, true), 50_000, nil) {
		if at < dues[i] || at > dues[i]+50_000 {
			t.Fatalf("packet %d is due at %d but went at %d", i, dues[i], at)
		}
	}
}

func TestPacerAllocatesNothing(t *testing.T) {
	pacer, now := NewPacer(1.05, false), 10*ms
	if allocs := testing.AllocsPerRun(100, func() {
		now += ms
		pacer.Admit(now, now-5*ms)
		pacer.Played(now, now-5*ms)
	}); allocs != 0 {
		t.Fatalf("%v allocations", allocs)
	}
}

func TestStopEndsAWait(t *testing.T) {
	clock := &RealClock{Start: time.Now(), Stop: new(Stop)}
	if now := clock.WaitUntil(ms); now < ms {
		t.Fatalf("woke early, at %d", now)
	}
	time.AfterFunc(time.Millisecond, clock.Stop.Set)
	if now := clock.WaitUntil(Never); now >= Never {
		t.Fatal("the wait was not cut short")
	}
}
