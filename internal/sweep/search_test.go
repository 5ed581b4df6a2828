package sweep

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/replay"
)

const (
	simulatedTrial = 5 * time.Second
	simulatedSize  = 1000 // bytes, so that 1 kpps is 8 Mb/s
)

// A simulation is a sender and a receiver that each have a top rate, in pps.
type simulation struct {
	sender, receiver float64
	// disturb may change the trial of that number, from 1.
	disturb func(number int, t *Trial)
}

func (s simulation) measure(unit Unit) Measure {
	number := 0
	return func(_ context.Context, rate float64) (Trial, error) {
		pps := cmp.Or(rate, s.sender)
		if unit == Mbps && rate > 0 {
			pps *= 1e6 / 8 / simulatedSize
		}
		packets := uint64(math.Ceil(min(pps, s.sender) * simulatedTrial.Seconds()))
		t := Trial{Asked: rate, Sent: replay.Stats{Packets: packets, Bytes: packets * simulatedSize, Elapsed: simulatedTrial},
			Received: min(packets, uint64(s.receiver*simulatedTrial.Seconds()))}
		if rate > 0 {
			t.Sent.Scheduled = time.Duration(min(s.sender/pps, 1) * float64(simulatedTrial))
		}
		if number++; s.disturb != nil {
			s.disturb(number, &t)
		}
		return t, nil
	}
}

func (s simulation) search(t *testing.T, plan Plan) Result {
	t.Helper()
	plan.Precision = cmp.Or(plan.Precision, 0.01)
	result, err := Search(t.Context(), plan, s.measure(plan.Unit))
	if err != nil {
		t.Fatal(err)
	}
	for _, trial := range result.Trials {
		if trial.Asked != 0 && trial.Asked < plan.Min || plan.Max > 0 && trial.Asked > plan.Max {
			t.Errorf("%v is outside the range of %+v", trial.Asked, plan)
		}
	}
	return result
}

func expectAnswer(t *testing.T, r Result, least, most float64, limit Limit) {
	t.Helper()
	if got := r.Lossless.PPS; got < least || got > most || r.Limit != limit || r.Confirmed != (got > 0) {
		t.Fatalf("%v pps, limited by %q, confirmed %v; want %v to %v by %q, in %+v", got, r.Limit, r.Confirmed, least, most, limit, r.Trials)
	}
	if last := r.Trials[len(r.Trials)-1]; r.Confirmed && (!last.Confirms || last.Verdict != Passed) {
		t.Errorf("the last trial is no repeat that passed: %+v", last)
	}
}

func TestFindsTheCapacity(t *testing.T) {
	for capacity := 1000.0; capacity < 5e6; capacity *= 1.37 {
		for _, plan := range []Plan{
			{Precision: 0.01}, {Precision: 0.001, Min: 500, Max: 8e6}, {Precision: 0.2, Max: 1e9},
			{Precision: 0.01, Unit: Mbps, Min: 1},
		} {
			r := simulation{sender: 1e7, receiver: capacity}.search(t, plan)
			expectAnswer(t, r, capacity/(1+plan.Precision)-1, capacity, ByReceiver)
			if len(r.Trials) > 14 || math.Abs(r.Lossless.Mbps/r.Lossless.PPS-0.008) > 1e-9 {
				t.Errorf("%v in %d trials", r.Lossless, len(r.Trials))
			}
		}
	}
}

func TestEndsOfTheRange(t *testing.T) {
	for _, c := range []struct {
		sender, receiver float64
		plan             Plan
		least, most      float64
		limit            Limit
		says             string
	}{
		{1e6, 1e5, Plan{Max: 12345.6}, 12345.6, 12345.6, ByMax, "top of the range"},
		{1e6, 1e5, Plan{Min: 1e5, Max: 2e5}, 1e5, 1e5, ByReceiver, "receiver was the limit"},
		{1e6, 1e5, Plan{Min: 2e5}, 0, 0, ByReceiver, "even at 200 kpps"},
		{1e6, 1e5, Plan{Min: 2e5, Max: 2e5}, 0, 0, ByReceiver, "even at 200 kpps"},
		{1e6, 10, Plan{}, 0, 0, ByReceiver, "even at 20 pps"},
		{1e6, 0, Plan{}, 0, 0, ByReceiver, "showed none"},
		{1e6, 1e9, Plan{}, 0.98e6, 1e6, BySender, "sender was the limit"},
		{1e6, 1e9, Plan{Max: 1e8}, 0.99e6, 1.01e6, BySender, "sender was the limit"},
		{1e6, 1e9, Plan{Min: 2e6}, 0, 0, BySender, "could not keep even 2 Mpps"},
		{1e6, 1e5, Plan{MaxLoss: 0.2}, 1.23e5, 1.25e5, ByReceiver, "with at most 20% loss"},
		{1e6, 100001, Plan{Precision: 0.1, Goal: 1e5}, 1e5, 1e5, ByReceiver, "100 kpps (800 Mb/s)"},
	} {
		r := simulation{sender: c.sender, receiver: c.receiver}.search(t, c.plan)
		expectAnswer(t, r, c.least, c.most, c.limit)
		if text := r.Headline() + r.Explanation(); !strings.Contains(text, c.says) || len(r.Trials) > 12 {
			t.Errorf("%+v: %q after %d trials", c, text, len(r.Trials))
		}
	}
}

func TestReceiverThatCollapsesUnderOverload(t *testing.T) {
	collapse := func(_ int, t *Trial) {
		if t.Lost() > 0 {
			t.Received = 3
		}
	}
	expectAnswer(t, simulation{1e7, 1e5, collapse}.search(t, Plan{}), 0.99e5, 1e5, ByReceiver)
}

func TestNoisyReceiver(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		// In each trial its capacity is somewhere from 90 to 110 kpps.
		noise := func(_ int, t *Trial) { t.Received = min(t.Sent.Packets, 450_000+random.Uint64N(100_000)) }
		r := simulation{1e6, 0, noise}.search(t, Plan{})
		expectAnswer(t, r, 0.89e5, 1.1e5, ByReceiver)
		if slices.ContainsFunc(r.Trials, func(t Trial) bool { return t.Verdict == Lossy && t.Asked != 0 && t.Asked <= r.Lossless.PPS }) {
			t.Fatalf("the answer, %v, is not below every loss: %+v", r.Lossless, r.Trials)
		}
	}
}

func TestSearchGoesOnBelowAFailedConfirmation(t *testing.T) {
	steady := simulation{sender: 1e6, receiver: 1e5}.search(t, Plan{})
	repeat := len(steady.Trials)
	worsen := func(number int, t *Trial) {
		if number >= repeat {
			t.Received = min(t.Received, 5*50_000)
		}
	}
	r := simulation{1e6, 1e5, worsen}.search(t, Plan{})
	expectAnswer(t, r, 49_500, 50_000, ByReceiver)
	if failed := r.Trials[repeat-1]; !failed.Confirms || failed.Verdict != Lossy {
		t.Errorf("%+v", failed)
	}
}

func TestReceiverThatNeverHoldsTwiceEndsTheSearch(t *testing.T) {
	seen := map[float64]bool{}
	fickle := func(_ int, t *Trial) {
		if seen[t.Asked] {
			t.Received--
		}
		seen[t.Asked] = true
	}
	r, err := Search(t.Context(), Plan{Precision: 0.0001, Max: 1e6}, simulation{1e6, 1e6, fickle}.measure(PPS))
	if err == nil || len(r.Trials) != MaxTrials || r.Lossless != (Rate{}) {
		t.Errorf("%v after %d trials: %v", r.Lossless, len(r.Trials), err)
	}
}

func TestStallsNeitherPassNorEndTheSearch(t *testing.T) {
	for stalled := 1; stalled <= 12; stalled++ {
		// With half of its time lost, a trial far beyond the capacity has no loss.
		stall := func(number int, t *Trial) {
			if number == stalled || number == stalled+1 {
				t.Sent.Packets, t.Sent.Bytes, t.Sent.Scheduled = t.Sent.Packets/2, t.Sent.Bytes/2, t.Sent.Scheduled/2
				t.Received = min(t.Received, t.Sent.Packets)
			}
		}
		expectAnswer(t, simulation{1e6, 1e5, stall}.search(t, Plan{Max: 1.5e5}), 0.99e5, 1e5, ByReceiver)
	}
}

func TestHostThatAlwaysStallsGivesNoAnswer(t *testing.T) {
	stall := func(_ int, t *Trial) { t.Sent.Elapsed += time.Second }
	r := simulation{1e6, 1e5, stall}.search(t, Plan{Max: 5e4})
	expectAnswer(t, r, 0, 0, BySender)
	if !strings.Contains(r.Explanation(), "busy host") {
		t.Error(r.Explanation())
	}
}

func TestAnswerIsWhatLeftDespiteFaults(t *testing.T) {
	dropHalf := func(_ int, t *Trial) {
		t.Sent.Dropped = t.Sent.Packets / 2
		t.Sent.Packets -= t.Sent.Dropped
		t.Received = min(t.Received, t.Sent.Packets)
	}
	expectAnswer(t, simulation{1e6, 1e5, dropHalf}.search(t, Plan{}), 0.99e5, 1e5, ByReceiver)
}

func TestForeignPacketsAreToldOfOrRefused(t *testing.T) {
	foreign := func(count uint64) simulation {
		return simulation{1e6, 1e5, func(_ int, t *Trial) { t.Received, t.Foreign = t.Received+count, count }}
	}
	if text := foreign(30).search(t, Plan{}).Explanation(); !strings.Contains(text, "up to 30 packets") {
		t.Error(text)
	}
	r, err := Search(t.Context(), Plan{Precision: 0.01}, foreign(5000).measure(PPS))
	if err == nil || !strings.Contains(err.Error(), "hide loss") || r.Lossless != (Rate{}) {
		t.Errorf("%v, %v", r.Lossless, err)
	}
}

func TestOnlyAnInterruptionKeepsTheBestRate(t *testing.T) {
	for _, interrupt := range []bool{true, false} {
		ctx, cancel := context.WithCancel(t.Context())
		measure, trials, failure := simulation{sender: 1e6, receiver: 9e4}.measure(PPS), 0, errors.New("no counter")
		plan := Plan{Precision: 0.01, OnTrial: func(number int, _ Trial) { trials = number }}
		r, err := Search(ctx, plan, func(ctx context.Context, rate float64) (Trial, error) {
			if trials < 3 {
				return measure(ctx, rate)
			}
			if interrupt {
				cancel()
			}
			return Trial{}, failure
		})
		cancel()
		if !errors.Is(err, failure) || len(r.Trials) != 3 || r.Confirmed || r.Limit != "" || (r.Lossless.PPS == 6e4) != interrupt {
			t.Errorf("%+v, %v", r, err)
		}
	}
}

func TestInterfaceDropsAreNotBlamedOnTheReceiver(t *testing.T) {
	const link = 1e5 // pps
	narrowLink := func(_ int, t *Trial) {
		if most := uint64(link * simulatedTrial.Seconds()); t.Sent.Packets > most {
			// A dropped GSO buffer counts once.
			t.Received, t.Sent.InterfaceDrops = min(t.Received, most), (t.Sent.Packets-most)/64+1
		}
	}
	for _, plan := range []Plan{{}, {Max: 5e5}} {
		r := simulation{sender: 1e6, receiver: 1e9, disturb: narrowLink}.search(t, plan)
		expectAnswer(t, r, link/1.01, link, BySender)
		if text := r.Explanation(); !strings.Contains(text, "interface dropped") || strings.Contains(text, "busy host") {
			t.Error(text)
		}
		expectAnswer(t, simulation{sender: 1e6, receiver: link / 2, disturb: narrowLink}.search(t, plan), link/2/1.01, link/2, ByReceiver)
	}
}
