package sweep

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/udpreplay/udpreplay/internal/sweep/counter"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/replay"
)

const packetsPerHeap = 4

// A bench is a sender and a receiver on the test's fake clock.
type bench struct {
	limit      float64       // the packets that the receiver takes in a second
	queues     bool          // the others, and does not lose them
	blind      bool          // to what it loses
	deaf       time.Duration // after each silence
	perPacket  float64       // its counter's rise
	chunk      float64       // packets that it counts together
	foreignPPS float64
	change     func(r *counter.Reading) error

	mu                  *sync.Mutex // a reading may come during a run
	born, updated       time.Time
	taken, queued, lost float64
	runs                []replay.Run
	warnings            string
}

// advance lets the receiver work until now, with so many new packets.
func (b *bench) advance(packets float64) {
	b.queued += packets
	done := min(b.queued, b.limit*time.Since(b.updated).Seconds())
	b.taken, b.queued, b.updated = b.taken+done, b.queued-done, time.Now()
	if !b.queues {
		b.lost, b.queued = b.lost+b.queued, 0
	}
}

func (b *bench) send(_ context.Context, run replay.Run) (Sent, error) {
	const tick = 10 * time.Millisecond
	b.runs = append(b.runs, run)
	b.advance(0)
	if run.OnStart != nil {
		run.OnStart("")
	}
	var packets float64
	var now time.Duration
	for ; now < run.Duration; now += tick {
		time.Sleep(tick)
		synctest.Wait() // for a reading that is due now
		more := packetsPerHeap*math.Floor(run.PPS*(now+tick).Seconds()/packetsPerHeap) - packets
		packets += more
		b.mu.Lock()
		if now < b.deaf {
			b.lost += more
			more = 0
		}
		b.advance(more)
		b.mu.Unlock()
	}
	sent := uint64(packets)
	return Sent{Stats: replay.Stats{Packets: sent, Bytes: sent * modelSize, Heaps: sent / packetsPerHeap, Elapsed: now,
		Scheduled: now}}, nil
}

func (b *bench) rig(plan *Plan, receiver Receiver) *Rig {
	b.mu, b.born, b.updated = new(sync.Mutex), time.Now(), time.Now()
	receiver.Settle, receiver.Timeout = 250*time.Millisecond, time.Second
	receiver.Warn = func(warning string) { b.warnings += warning + "\n" }
	receiver.Read = func(context.Context) (counter.Reading, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.queued > 0 {
			b.advance(0)
		}
		counted := b.taken + 1e-6 + b.foreignPPS*time.Since(b.born).Seconds()
		counted -= math.Mod(counted, max(b.chunk, 1))
		reading := counter.Reading{Totals: map[counter.Series]uint64{{Source: "rx"}: uint64(counted * b.perPacket)}}
		if loss := (counter.Series{Source: "rx", Loss: 1}); receiver.HasLossCounters && b.blind {
			reading.Totals[loss] = 0
		} else if receiver.HasLossCounters {
			reading.Totals[loss] = uint64(b.lost)
		}
		if b.change != nil {
			return reading, b.change(&reading)
		}
		return reading, nil
	}
	return NewRig(plan, b.send, receiver)
}

func (b *bench) sweep(t *testing.T, plan Plan, receiver Receiver) (result Result, err error) {
	plan = fitted(t, plan, 10_000)
	synctest.Test(t, func(t *testing.T) {
		result, err = Search(t.Context(), plan, b.rig(&plan, receiver).Measure, func(int, Trial) {})
	})
	return result, err
}

func (b *bench) expect(t *testing.T, plan Plan, receiver Receiver, least, most float64) Result {
	t.Helper()
	result, err := b.sweep(t, plan, receiver)
	testenv.Must(t, err)
	expectAnswer(t, result, least, most, ByReceiver)
	return result
}

func (b *bench) expectError(t *testing.T, plan Plan, receiver Receiver, want string) {
	t.Helper()
	if result, err := b.sweep(t, plan, receiver); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%v, want %q, after\n%s", err, want, table(result))
	}
}

func expectTrial(t *testing.T, rig *Rig, rate float64, received, foreign uint64) {
	t.Helper()
	if got, err := rig.Measure(t.Context(), Order{Asked: rate, Length: time.Second}); err != nil || got.Received != received ||
		got.Foreign != foreign {
		t.Errorf("at %v: %+v, %v; want %d received and %d foreign", rate, got, err, received, foreign)
	}
}

var (
	warmedUp = Plan{Warmup: time.Second}
	withLoss = Receiver{HasLossCounters: true}
)

func TestBacklogIsLostAndNotCountedInTheNextTrial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{limit: 1000, queues: true, perPacket: 1}
		rig := b.rig(&Plan{}, Receiver{})
		expectTrial(t, rig, 1200, 1200, 0)
		expectTrial(t, rig, 9012, 1250, 0)
		expectTrial(t, rig, 500, 500, 0)
		if !strings.HasPrefix(b.warnings, "7762 packets") {
			t.Error(b.warnings)
		}
	})
}

func TestForeignTrafficIsSeenWhereItMakesUpForLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rig := (&bench{limit: 1000, queues: true, perPacket: 1, foreignPPS: 40}).rig(&Plan{}, Receiver{})
		expectTrial(t, rig, 1300, 1300, 50)
		expectTrial(t, rig, 100, 150, 50)
	})
}

func TestABadReadingEndsTheSweep(t *testing.T) {
	for bad := 2; bad <= 6; bad++ {
		for _, receiver := range []Receiver{{}, withLoss} {
			readings := 0
			b := &bench{limit: 2e4, perPacket: 1, change: func(*counter.Reading) error {
				readings++
				if readings == bad {
					return errors.New("refused")
				}
				return nil
			}}
			b.expectError(t, warmedUp, receiver, "refused")
		}
	}
}

func TestLearnsOnlyAUnitThatTheCaptureExplains(t *testing.T) {
	for unit, perPacket := range map[counter.Unit]float64{counter.Packets: 1, counter.Heaps: 1.0 / packetsPerHeap,
		counter.Bytes: modelSize} {
		for _, chunk := range []float64{1, 32, 900} {
			r := (&bench{limit: 2e4, perPacket: perPacket, chunk: chunk}).expect(t, warmedUp, withLoss, 1.95e4, 2e4)
			if got := r.Trials[len(r.Trials)-1].CounterUnit; got != unit {
				t.Errorf("%v, want %v", got, unit)
			}
		}
	}
	overloaded := (&bench{limit: 5e3, perPacket: 1.0 / packetsPerHeap}).expect(t, warmedUp, withLoss, 4.7e3, 5e3).Trials[0]
	if math.Abs(overloaded.Loss()-0.5) > 0.01 {
		t.Errorf("before the unit is known, half of the packets lost count as %v", overloaded.Loss())
	}
	(&bench{limit: 2e4, perPacket: 0.5}).expectError(t, warmedUp, withLoss, "or give --counter-unit")
	stated, _ := counter.ParseUnit("2")
	(&bench{limit: 2e4, perPacket: 0.5}).expect(t, warmedUp, Receiver{HasLossCounters: true, Unit: stated}, 1.98e4, 2e4)
	(&bench{limit: 2e4, perPacket: 4}).expectError(t, warmedUp, Receiver{HasLossCounters: true, Unit: counter.Packets},
		"would hide a stall")
}

func TestWithoutALossCounterTheUnitMustBeStated(t *testing.T) {
	heaps := bench{limit: 2e4, perPacket: 1.0 / packetsPerHeap}
	unstated, stated, coarse := heaps, heaps, bench{limit: 2e4, perPacket: 1e-4}
	if r := unstated.expect(t, Plan{}, Receiver{}, 0, 0); !strings.Contains(r.Explanation(), "likely cause: it rose once for each 4") {
		t.Error(table(r))
	}
	stated.expect(t, Plan{}, Receiver{Unit: counter.Heaps}, 1.98e4, 2e4)
	unit, _ := counter.ParseUnit("10k")
	coarse.expectError(t, Plan{Min: 1e4, Max: 1e4}, Receiver{Unit: unit}, "too coarse")
}

func TestLossThatNoLossCounterShowsDoesNotRaiseTheAnswer(t *testing.T) {
	(&bench{limit: 2e4, perPacket: 1, blind: true}).expect(t, warmedUp, withLoss, 1.97e4, 2.02e4)
	dead := (&bench{limit: 2e4, blind: true}).expect(t, warmedUp, withLoss, 0, 0)
	oneIdle := (&bench{limit: 2e4, perPacket: 1, change: func(r *counter.Reading) error {
		r.Totals[counter.Series{Source: "page 32"}] = 7
		return nil
	}}).expect(t, warmedUp, withLoss, 0, 0)
	if !strings.Contains(dead.Explanation(), "showed none") || !strings.Contains(oneIdle.Explanation(), "Nothing was counted by page 32") {
		t.Error(table(dead), table(oneIdle))
	}
}

func TestWarmupRunsIntoTheTrial(t *testing.T) {
	for _, receiver := range []Receiver{{}, {HasLossCounters: true, Unit: counter.Packets}} {
		(&bench{limit: 2e4, perPacket: 1, deaf: 500 * time.Millisecond}).expect(t, warmedUp, receiver, 1.97e4, 2.01e4)
		(&bench{limit: 2e4, perPacket: 1, deaf: 1100 * time.Millisecond}).expect(t, Plan{Warmup: time.Second, Min: 1000}, receiver, 0, 0)
	}
}

func TestLossThatIsCountedLateIsNotOverlooked(t *testing.T) {
	// After the first look for stillness, a trial has a warm-up of 0.2 s, 1 s of sending, and two looks.
	for shows, want := range map[time.Duration]struct {
		lost    uint64
		warning string
	}{1800 * time.Millisecond: {7, "after --settle"}, 2100 * time.Millisecond: {0, "the trial before"}} {
		synctest.Test(t, func(t *testing.T) {
			b := &bench{limit: 2e4, perPacket: 1}
			b.change = func(r *counter.Reading) error {
				r.Totals[counter.Series{Source: "rx", Loss: 1}] = 7 * min(uint64(time.Since(b.born)/shows), 1)
				return nil
			}
			rig, order := b.rig(&Plan{Warmup: 200 * time.Millisecond}, withLoss), Order{Asked: 1000, Length: time.Second}
			first, _ := rig.Measure(t.Context(), order)
			if _, err := rig.Measure(t.Context(), order); err != nil || first.AllLost() != want.lost ||
				!strings.Contains(b.warnings, want.warning) {
				t.Errorf("%v: %v, %+v, %q", shows, err, first, b.warnings)
			}
		})
	}
}

func TestARoundTotalPassesAndARoundedOneDoesNot(t *testing.T) {
	doubt := func(every uint64) *bench {
		return &bench{limit: 2e4, perPacket: 1, change: func(r *counter.Reading) error {
			if r.Totals[counter.Series{Source: "rx"}]%every == 0 {
				r.MayBeRounded = "the command"
			}
			return nil
		}}
	}
	doubt(1000).expect(t, Plan{}, Receiver{}, 1.98e4, 2e4)
	doubt(1).expectError(t, Plan{}, Receiver{}, "leaves out the last digits")
}

func TestTheReceiverMayRestartBeforeEachTrial(t *testing.T) {
	var up time.Time
	var prepared []float64
	b := &bench{limit: 2e4, perPacket: 1, change: func(*counter.Reading) error {
		if time.Now().Before(up) {
			return errors.New("refused")
		}
		return nil
	}}
	restart := func(takes time.Duration) Receiver {
		return Receiver{Prepare: func(_ context.Context, order Order) error {
			b.taken, up, prepared = 0, time.Now().Add(takes), append(prepared, order.Asked)
			return nil
		}}
	}
	r := b.expect(t, Plan{}, restart(time.Second/2), 1.98e4, 2e4)
	for i, trial := range r.Trials {
		if prepared[i] != trial.Asked || b.runs[i].PPS != trial.Asked || !b.runs[i].Reopen {
			t.Errorf("prepared for %v in\n%s", prepared, table(r))
		}
	}
	b.expectError(t, Plan{}, restart(2*time.Second), "refused")
}

func TestBeforeTrialGetsTheRate(t *testing.T) {
	plan := fitted(t, Plan{Unit: Mbps}, 1e6)
	const check = `[ "$UDPREPLAY_PPS $UDPREPLAY_MBPS $UDPREPLAY_SPEED" = "2500000 20000 2.5" ]`
	for asked, want := range map[float64]string{20000: "<nil>", 1: "failed with exit status 1"} {
		if err := plan.BeforeTrial(check)(t.Context(), Order{Asked: asked}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("at %v: %v", asked, err)
		}
	}
}
