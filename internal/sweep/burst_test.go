package sweep

import (
	"context"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/sweep/counter"
)

// drainPPS is the rate at which the receiver of these tests works off a burst as it comes.
const drainPPS = 0.5e6

// bursts has a receiver with room for so many packets, and a sender that takes so many seconds for a burst.
func bursts(plan Plan, room float64, takes func(packets float64) float64) Measure {
	return func(_ context.Context, order Order) (Trial, error) {
		packets := min(order.Asked, 1e6*order.Length.Seconds())
		seconds := takes(packets)
		t := Trial{Order: order, CounterUnit: counter.Packets, Received: uint64(min(packets, room+seconds*drainPPS+1e-6))}
		t.Counted, t.Sent.Packets, t.Sent.Elapsed = t.Received, uint64(packets), time.Duration(seconds*1e9)
		if plan.Max > 0 {
			t.Sent.Scheduled = time.Duration(packets / plan.Max * 1e9)
		}
		return t, nil
	}
}

func searchBurst(t *testing.T, pps, room float64, takes func(packets float64) float64) Result {
	plan := Plan{FindsBurst: true, Max: pps}
	return search(t, fitted(t, plan, 0), bursts(plan, room, takes))
}

func atLineRate(packets float64) float64 { return packets / 1e6 }

func TestFindsTheLargestBurst(t *testing.T) {
	for _, c := range []struct {
		room, least, most float64
		limit             Limit
	}{{0, 0, 0, ByReceiver}, {1, 2, 2, ByReceiver}, {30, 60, 60, ByReceiver}, {5000, 9900, 10000, ByReceiver}, {1e9, 5e6, 5e6, ByMax}} {
		for _, pps := range []float64{0, 1e6} {
			expectAnswer(t, searchBurst(t, pps, c.room, atLineRate), c.least, c.most, c.limit)
		}
	}
}

func TestAStalledBurstDoesNotRaiseTheAnswer(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := searchBurst(t, 0, 500, func(packets float64) float64 {
			return atLineRate(packets) + 0.004*math.Floor(random.Float64()+0.3)
		})
		if grade, _ := r.Grade(); r.Lossless.Burst > 1010 || grade == Green && r.Lossless.Burst < 990 {
			t.Fatalf("seed %d:\n%s", seed, table(r))
		}
	}
}

func TestABurstBelowItsRateProvesNothing(t *testing.T) {
	for _, pps := range []float64{5e6, 1.12e6} {
		r := searchBurst(t, pps, 30, atLineRate)
		expectAnswer(t, r, 0, 0, BySender)
		if !strings.Contains(r.Explanation(), "bursts were too slow") {
			t.Error(table(r))
		}
	}
}

func TestASenderThatKeepsOnlyShortBurstsConfirmsThose(t *testing.T) {
	r := searchBurst(t, 1e6, 1e9, func(packets float64) float64 { return atLineRate(packets) + math.Floor(packets/5001) })
	expectAnswer(t, r, 4900, 5000, BySender)
}

func TestOtherCountsCannotHideTheEndOfABurst(t *testing.T) {
	plan := fitted(t, Plan{FindsBurst: true}, 0)
	for _, lossCounters := range [][]uint64{nil, {0}} {
		trial := Trial{Order: Order{Asked: 100}, Rise: counter.Rise{Counted: 104, Lost: lossCounters}}
		trial.Sent.Packets = 100
		(&tally{unit: counter.Packets, exact: true}).count(&trial)
		if err := (&evidence{Plan: &plan}).judge(&trial); err == nil {
			t.Errorf("%+v", trial)
		}
	}
}
