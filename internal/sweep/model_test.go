package sweep

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/sweep/counter"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/replay"
)

const (
	modelTrial = 5 * time.Second
	modelSize  = 1000 // bytes, so that 1 kpps is 8 Mb/s
	modelTick  = 4 * time.Millisecond
)

// A model is a sender that stalls and catches up, and a receiver with a queue. Packets flow like water.
type model struct {
	sender, receiver float64       // their top rates, in pps
	queue            time.Duration // how long the receiver needs for a full queue
	stalls           float64       // the chance in each tick that the sender stalls
	longestStall     int           // ticks
	accidents        float64       // the chance in each second that the receiver loses a packet anyway
	random           *rand.Rand
	// disturb may change the trial of that number, from 1.
	disturb func(number int, t *Trial)
}

func (m model) play(pps float64, order Order) Trial {
	tick := modelTick.Seconds()
	var sent, queued, lost, lag float64
	var stalled int
	var now time.Duration
	all := pps * order.Length.Seconds()
	for ; sent < all*(1-1e-12) && now < order.Length+50*time.Millisecond; now += modelTick {
		if stalled == 0 && m.stalls > 0 && m.random.Float64() < m.stalls {
			stalled = 1 + m.random.IntN(m.longestStall)
		}
		due := min(pps*(now+modelTick).Seconds(), all) - sent
		step := min(due, min(m.sender, pps*order.CatchUp)*tick)
		if stalled > 0 {
			step = 0
			stalled--
		}
		sent, lag = sent+step, max(lag, (due-step)/pps)
		queued = max(queued+step-m.receiver*tick, 0)
		overflow := max(queued-m.receiver*m.queue.Seconds(), 0)
		queued, lost = queued-overflow, lost+overflow
	}
	if m.accidents > 0 && m.random.Float64() < m.accidents*order.Length.Seconds() {
		lost++
	}
	packets := uint64(math.Ceil(sent - 1e-6))
	t := Trial{Order: order, CounterUnit: counter.Packets, Received: packets - min(uint64(math.Ceil(lost-1e-6)), packets)}
	t.Counted = t.Received
	t.Sent.Stats = replay.Stats{Packets: packets, Bytes: packets * modelSize, Elapsed: max(now-modelTick, order.Length),
		Scheduled: time.Duration(math.Round(sent / pps * 1e9)), LongestLag: time.Duration(lag * 1e9).Truncate(time.Microsecond)}
	return t
}

func (m model) measure(unit Unit) Measure {
	number := 0
	return func(_ context.Context, order Order) (Trial, error) {
		pps := order.Asked
		if unit == Mbps {
			pps *= 1e6 / 8 / modelSize
		}
		t := m.play(pps, order)
		number++
		if m.disturb != nil {
			m.disturb(number, &t)
		}
		return t, nil
	}
}

// fitted completes a plan for a stream with that rate of its own.
func fitted(t *testing.T, plan Plan, ownPPS float64) Plan {
	t.Helper()
	plan.Precision, plan.Length = cmp.Or(plan.Precision, 0.01), cmp.Or(plan.Length, modelTrial)
	testenv.Must(t, plan.Check(nil, Receiver{}))
	testenv.Must(t, plan.Fit(replay.Contents{Packets: 1, Bytes: modelSize, Steps: 1, PPS: ownPPS}, counter.Unit{}))
	return plan
}

func search(t *testing.T, plan Plan, measure Measure) Result {
	t.Helper()
	result, err := Search(t.Context(), plan, measure, func(_ int, trial Trial) {
		if trial.Asked < plan.Min || plan.Max > 0 && trial.Asked > plan.Max {
			t.Errorf("%v is outside the range of %+v", trial.Asked, plan)
		}
	})
	testenv.Must(t, err)
	return result
}

func (m model) search(t *testing.T, plan Plan) Result {
	t.Helper()
	return search(t, fitted(t, plan, 0), m.measure(plan.Unit))
}

func table(r Result) (text string) {
	for i, trial := range r.Trials {
		for _, cell := range r.Plan.TrialCells(i+1, trial) {
			text += cell + "\t"
		}
		text += "\n"
	}
	return text + r.Headline() + "\n" + r.Explanation()
}

func TestATrialThatRanOverShowsItsRealLength(t *testing.T) {
	for elapsed, want := range map[time.Duration]string{1010 * time.Millisecond: "1s", 5300 * time.Millisecond: "5.3s"} {
		trial := Trial{Sent: Sent{Stats: replay.Stats{Elapsed: elapsed}}}
		trial.Length = time.Second
		if got := new(Plan).TrialCells(1, trial)[1]; got != want {
			t.Errorf("a trial of %v has the length %s", elapsed, got)
		}
	}
}

func expectAnswer(t *testing.T, r Result, least, most float64, limit Limit) {
	t.Helper()
	if got := cmp.Or(r.Lossless.Burst, r.Lossless.PPS); got < least || got > most || r.Limit != limit || r.Confirmed != (got > 0) {
		t.Fatalf("%v, limited by %q, confirmed %v; want %v to %v by %q, in\n%s", got, r.Limit, r.Confirmed, least, most, limit, table(r))
	}
}

func sendingTime(r Result) (all time.Duration) {
	for _, trial := range r.Trials {
		all += trial.Sent.Elapsed
	}
	return all
}
