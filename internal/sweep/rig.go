package sweep

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/udpreplay/udpreplay/internal/units"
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

// A Counter reads the receiver's running total of packets.
type Counter func(ctx context.Context) (uint64, error)

// A Rig makes trials with a sender and a counter.
type Rig struct {
	// Send runs for one trial's time at a rate, or flat out at 0.
	Send    func(ctx context.Context, rate float64) (replay.Stats, error)
	Counter Counter
	Timeout time.Duration // for one reading
	Settle  time.Duration // from the end of a trial to its reading
	Notify  func(notice string)

	total    uint64 // the last reading
	last     *Trial
	toldLate bool
}

// Measure implements the type of that name.
func (r *Rig) Measure(ctx context.Context, rate float64) (trial Trial, err error) {
	foreignPPS, err := r.awaitRest(ctx)
	if err != nil {
		return trial, err
	}
	began := time.Now()
	trial.Asked = rate
	if trial.Sent, err = r.Send(ctx, rate); err != nil {
		return trial, err
	}
	if trial.Received, err = r.riseAfter(ctx, r.Settle); err != nil {
		return trial, err
	}
	surplus := trial.Received - min(trial.Received, trial.Sent.Packets)
	trial.Foreign = max(surplus, uint64(math.Round(foreignPPS*time.Since(began).Seconds())))
	r.last = &trial
	return trial, nil
}

// awaitRest takes the reading before a trial, once the counter stands still:
// what is left of one trial would make up for loss in the next. If it will not
// stand still, awaitRest returns the rate at which it rises.
func (r *Rig) awaitRest(ctx context.Context) (foreignPPS float64, err error) {
	rise, err := r.riseAfter(ctx, 0)
	var owed, late uint64 // of the last trial
	if r.last != nil {
		if owed = r.last.Lost(); rise == 0 && r.last.Received == r.last.Sent.Packets && r.last.Foreign == 0 {
			return 0, err
		}
		late = min(rise, owed)
	}
	for began, restless := time.Now(), 0; err == nil; {
		looked := time.Now()
		if rise, err = r.riseAfter(ctx, max(r.Settle, shortestLook)); err != nil || rise == 0 {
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
	if err == nil && late > 0 && !r.toldLate {
		r.toldLate = true
		r.Notify(fmt.Sprintf("%s reached the counter after --settle, and so count as lost: raise it if the receiver or its counter may lag by more than %v",
			units.Count(late, "packet"), r.Settle))
	}
	return 0, err
}

// riseAfter waits, reads the counter, and returns its rise since the last reading.
func (r *Rig) riseAfter(ctx context.Context, wait time.Duration) (uint64, error) {
	select {
	case <-ctx.Done():
		return 0, ctx.Err()
	case <-time.After(wait):
	}
	bounded, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	total, err := r.Counter(bounded)
	switch {
	case ctx.Err() != nil:
		return 0, ctx.Err()
	case bounded.Err() != nil:
		return 0, fmt.Errorf("read the counter: no answer within %v (--counter-timeout allows more)", r.Timeout)
	case err != nil:
		return 0, fmt.Errorf("read the counter: %w", err)
	case total < r.total:
		return 0, fmt.Errorf("read the counter: %w", ranBackwards("it", r.total, total))
	}
	rise := total - r.total
	r.total = total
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
