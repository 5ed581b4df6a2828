package sweep

import (
	"context"
	"fmt"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

// With a loss counter, the ordinary counter only has to keep pace with what is sent.

const (
	leastPace        = 0.95
	mostPace         = 1.5 // where the unit is stated
	mostCalibrations = 10
)

// calibrate measures the counter's rise for each packet. It lowers the rate of a first
// trial until that no longer raises the figure, since a receiver may fall behind without
// noticing any loss.
func (r *Rig) calibrate(ctx context.Context, first Trial) error {
	perPacket := func(t Trial) float64 { return float64(t.Counted) / float64(t.Sent.Packets) }
	before := first
	r.calibrated, r.perPacket = true, perPacket(first)
	for range mostCalibrations {
		rate := before.reached(r.Unit) / 2
		if before.LossCounted > 0 || before.Counted == 0 {
			rate /= 2
		}
		if float64(before.Sent.Packets)*rate/before.reached(r.Unit) < float64(r.LeastPackets) {
			break
		}
		slower, err := r.warmUpAndRun(ctx, rate)
		if err != nil || slower.Sent.Packets == 0 {
			return err
		}
		r.Log(fmt.Sprintf("learning the counter's unit at %s: it rose by %d for %s", r.Unit.Format(rate), slower.Counted, units.Count(slower.Sent.Packets, "packet")))
		if before.LossCounted == 0 && before.Counted > 0 && perPacket(slower)*leastPace <= r.perPacket {
			break
		}
		before, r.perPacket = slower, max(r.perPacket, perPacket(slower))
	}
	return nil
}

// judgePace gives a trial its Pace. Received is an estimate from that if the trial fails,
// and all that was sent if it does not.
func (r *Rig) judgePace(t *Trial) {
	expected := r.perPacket * float64(t.Sent.Packets)
	if r.CounterUnit != (CounterUnit{}) {
		expected = r.CounterUnit.expected(t.Sent)
	}
	if expected > 0 {
		t.Pace = float64(t.Counted) / expected
	}
	if t.Received, t.Foreign = t.Sent.Packets, 0; t.Sent.Packets > 0 && (t.LossCounted > 0 || t.Pace < leastPace) {
		t.Received = min(uint64(t.Pace*float64(t.Sent.Packets)), t.Sent.Packets-1)
	}
}

// awaitStillness waits until no counter moves, and returns how far the loss counters rose meanwhile.
func (r *Rig) awaitStillness(ctx context.Context) (allLost uint64, err error) {
	for began := time.Now(); ; {
		rise, lost, err := r.riseAfter(ctx, max(r.Settle, shortestLook))
		if allLost += lost; err != nil || rise+lost == 0 {
			return allLost, err
		}
		if time.Since(began) > longestDrain {
			return allLost, fmt.Errorf("the receiver's counters have gone on rising for %v with nothing sent: they must count only this stream", longestDrain)
		}
	}
}

// addLateLoss holds against a trial what the loss counters show after its reading.
func (r *Rig) addLateLoss(ctx context.Context, t *Trial) error {
	late, err := r.awaitStillness(ctx)
	if late > 0 && t.LossCounted == 0 {
		r.tellLate(fmt.Sprintf("a loss counter rose by %d after --settle, which counts against that trial", late))
	}
	t.LossCounted += late
	return err
}
