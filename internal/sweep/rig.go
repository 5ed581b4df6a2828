package sweep

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/replay"
)

const (
	// longestDrain bounds the wait for a receiver to work off a trial.
	longestDrain = time.Minute
	// restlessLooks is how often the counter may rise for no known reason before
	// that is taken for foreign traffic.
	restlessLooks = 3
	// shortestLook is the least time over which a counter is watched for movement.
	shortestLook = 50 * time.Millisecond
)

// A Counter reads one of the receiver's running totals.
type Counter func(ctx context.Context) (uint64, error)

// A Rig makes trials with a sender and the receiver's counters.
type Rig struct {
	// Send runs for that long at a rate, or flat out at 0.
	Send           func(ctx context.Context, rate float64, length time.Duration) (replay.Stats, error)
	Unit           Unit
	OwnPPS         float64       // the stream's own rate, or 0
	Length, Warmup time.Duration // of a trial
	LeastPackets   uint64        // in any run that learns the counter's unit

	Counter     Counter
	CounterUnit CounterUnit
	// LossCounters, if there are any, judge the trials.
	LossCounters []Counter
	// LooksForChunks allows for a counter that rises only by whole chunks.
	LooksForChunks bool
	Timeout        time.Duration // for one reading
	Settle         time.Duration // from the end of a trial to its reading

	Notify, Log func(line string)

	totals   []uint64 // the last readings: the counter's, and then each loss counter's
	last     *Trial
	toldLate bool

	probed       bool
	chunk        uint64  // in the counter's unit; 0 if it rises smoothly
	flushPackets float64 // that push out what the receiver holds of a trial before

	calibrated bool
	perPacket  float64 // the counter's rise, if its unit is not stated
}

// Measure implements the type of that name.
func (r *Rig) Measure(ctx context.Context, rate float64) (Trial, error) {
	trial, err := r.warmUpAndRun(ctx, rate)
	switch {
	case err != nil || trial.Sent.Packets == 0:
	case trial.ByLossCounter:
		if r.CounterUnit == (CounterUnit{}) && r.perPacket == 0 && (!r.calibrated || trial.Counted > 0) {
			err = r.calibrate(ctx, trial)
		}
		r.judgePace(&trial)
	case r.mayBeHeldBack(trial):
		if err = r.probeChunks(ctx, trial); err == nil {
			trial, err = r.warmUpAndRun(ctx, rate)
		}
	}
	return trial, cmp.Or(err, r.checkUnit(trial))
}

// checkUnit refuses a trial that shows no loss, if by the counter's stated unit it could not have.
func (r *Rig) checkUnit(t Trial) error {
	switch expected := r.CounterUnit.expected(t.Sent); {
	case t.Sent.Packets == 0 || t.Lost() > 0 || r.CounterUnit == (CounterUnit{}):
	case r.CounterUnit.packets > 1 && expected < leastCounts-1:
		return fmt.Errorf("a trial of %s raises the counter by only %.3g, which is too coarse to show loss: raise --trial or the rate",
			units.Count(t.Sent.Packets, "packet"), expected)
	case t.Pace > mostPace:
		return fmt.Errorf("the counter rose by %d where %.0f was expected, which would hide a stall: check --counter-unit, count only this stream, or raise --trial if it rises in large chunks",
			t.Counted, expected)
	}
	return nil
}

func (r *Rig) warmUpAndRun(ctx context.Context, rate float64) (_ Trial, err error) {
	before, warmup := r.last, Trial{}
	if length := r.warmupAt(rate); length > 0 {
		if warmup, err = r.run(ctx, rate, length); err != nil {
			return Trial{}, err
		}
	}
	trial, err := r.run(ctx, rate, r.Length)
	if err == nil && before != nil && before.LossCounted+trial.LossCounted == 0 && warmup.LossCounted > 0 {
		r.tellLate(fmt.Sprintf("a loss counter rose by %d between two trials that showed no loss, which may belong to the first", warmup.LossCounted))
	}
	return trial, err
}

// tellLate speaks only once.
func (r *Rig) tellLate(what string) {
	if !r.toldLate {
		r.toldLate = true
		r.Notify(fmt.Sprintf("%s: raise --settle if the receiver or its counter may lag by more than %v", what, r.Settle))
	}
}

// run sends between two readings of the counters.
func (r *Rig) run(ctx context.Context, rate float64, length time.Duration) (trial Trial, err error) {
	trial = Trial{Asked: rate, OwnPPS: r.OwnPPS, ByLossCounter: len(r.LossCounters) > 0}
	trial.Coarse = trial.ByLossCounter || r.LooksForChunks
	var foreignPPS float64
	switch {
	case !trial.ByLossCounter:
		foreignPPS, err = r.awaitRest(ctx)
	case r.totals == nil: // later runs follow one that has waited
		if _, _, err = r.riseAfter(ctx, 0); err == nil {
			_, err = r.awaitStillness(ctx)
		}
	}
	if err != nil {
		return trial, err
	}
	began := time.Now()
	if trial.Sent, err = r.Send(ctx, rate, length); err != nil {
		return trial, err
	}
	trial.Counted, trial.LossCounted, err = r.riseAfter(ctx, r.Settle)
	if err == nil && trial.ByLossCounter {
		err = r.addLateLoss(ctx, &trial)
	}
	if err != nil {
		return trial, err
	}
	trial.Received = r.CounterUnit.inPackets(r.allowForChunks(&trial), trial.Sent)
	surplus := trial.Received - min(trial.Received, trial.Sent.Packets)
	trial.Foreign = max(surplus, uint64(math.Round(foreignPPS*time.Since(began).Seconds())))
	if trial.Sent.Packets > 0 {
		r.last = &trial
	}
	return trial, nil
}

// packetsAfter is riseAfter in packets like those of the last trial.
func (r *Rig) packetsAfter(ctx context.Context, wait time.Duration) (uint64, error) {
	rise, _, err := r.riseAfter(ctx, wait)
	if r.last != nil && r.CounterUnit.expected(r.last.Sent) > 0 {
		rise = uint64(math.Ceil(float64(rise) * (float64(r.last.Sent.Packets) / r.CounterUnit.expected(r.last.Sent))))
	}
	return rise, err
}

// awaitRest takes the reading before a trial, once the counter stands still:
// what is left of one trial would make up for loss in the next. If it will not
// stand still, awaitRest returns the rate at which it rises.
func (r *Rig) awaitRest(ctx context.Context) (foreignPPS float64, err error) {
	rise, err := r.packetsAfter(ctx, 0)
	var owed, late uint64 // of the last trial
	if r.last != nil {
		if owed = r.last.Lost(); rise == 0 && r.last.Received == r.last.Sent.Packets && r.last.Foreign == 0 {
			return 0, err
		}
		late = min(rise, owed)
	}
	for began, restless := time.Now(), 0; err == nil; {
		looked := time.Now()
		if rise, err = r.packetsAfter(ctx, max(r.Settle, shortestLook)); err != nil || rise == 0 {
			break
		}
		pps := float64(rise) / time.Since(looked).Seconds()
		// A receiver works off a backlog about as fast as it worked in the trial.
		if late+rise > owed || pps < r.last.Delivered().PPS/10 {
			restless++
		}
		late = min(late+rise, owed)
		if restless == restlessLooks || time.Since(began) > longestDrain {
			return pps, nil
		}
	}
	if err == nil && late > 0 {
		r.tellLate(units.Count(late, "packet") + " reached the counter after --settle, and so count as lost")
	}
	return 0, err
}

// riseAfter waits, reads the counters, and returns the rise of the ordinary one and of all
// loss counters since the last reading.
func (r *Rig) riseAfter(ctx context.Context, wait time.Duration) (rise, lost uint64, err error) {
	select {
	case <-ctx.Done():
		return 0, 0, ctx.Err()
	case <-time.After(wait):
	}
	if r.totals == nil {
		r.totals = make([]uint64, 1+len(r.LossCounters))
	}
	rise, err = r.read(ctx, "counter", r.Counter, &r.totals[0])
	for i := 0; i < len(r.LossCounters) && err == nil; i++ {
		var more uint64
		more, err = r.read(ctx, "loss counter", r.LossCounters[i], &r.totals[1+i])
		lost += more
	}
	return rise, lost, err
}

func (r *Rig) read(ctx context.Context, name string, counter Counter, before *uint64) (rise uint64, _ error) {
	bounded, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	total, err := counter(bounded)
	switch {
	case ctx.Err() != nil:
		return 0, ctx.Err()
	case bounded.Err() != nil:
		return 0, fmt.Errorf("read the %s: no answer within %v (--counter-timeout allows more)", name, r.Timeout)
	case err != nil:
		return 0, fmt.Errorf("read the %s: %w", name, err)
	case total < *before:
		return 0, fmt.Errorf("read the %s: %w", name, ranBackwards("it", *before, total))
	}
	rise, *before = total-*before, total
	return rise, nil
}

func ranBackwards(what string, from, to uint64) error {
	return fmt.Errorf("%s ran backwards, from %d to %d: it must be a running total, and the receiver must not restart", what, from, to)
}

// wholeCount converts a total that came as a float.
func wholeCount(value float64) (uint64, error) {
	if value < 0 || value > 1<<53 || value != math.Trunc(value) {
		return 0, fmt.Errorf("%v is not an exact count of packets", value)
	}
	return uint64(value), nil
}
