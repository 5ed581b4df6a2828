package sweep

import (
	"context"
	"fmt"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/sweep/counter"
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

// A Receiver is what a sweep knows of the receiver under test.
type Receiver struct {
	Read func(ctx context.Context) (counter.Reading, error)
	// Unit is that of its counter. If it is not known, there must be loss counters.
	Unit            counter.Unit
	HasLossCounters bool
	Settle          time.Duration // from the end of a trial to its reading
	// Prepare, if set, is called before each trial, and may restart the receiver.
	// Its counters must then answer within Timeout.
	Prepare func(ctx context.Context, order Order) error
	Timeout time.Duration
	Warn    func(warning string)
}

// A watch follows the receiver's counters between runs.
type watch struct {
	Receiver
	last     counter.Reading // it has no totals before the first
	took     time.Duration   // to read that
	toldLate bool
}

func sleep(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(length):
		return nil
	}
}

// look waits, reads the counters, and returns their rise since the last look.
func (w *watch) look(ctx context.Context, wait time.Duration) (counter.Rise, error) {
	if err := sleep(ctx, wait); err != nil {
		return counter.Rise{}, err
	}
	began := time.Now()
	now, err := w.Read(ctx)
	if err != nil {
		return counter.Rise{}, err
	}
	rise, err := now.Since(w.last)
	w.last, w.took = now, time.Since(began)
	return rise, err
}

// restart forgets the totals, and waits until the counters answer again.
func (w *watch) restart(ctx context.Context) error {
	w.last = counter.Reading{}
	for began, wait := time.Now(), time.Duration(0); ; wait = shortestLook {
		if _, err := w.look(ctx, wait); err == nil || ctx.Err() != nil || time.Since(began) > w.Timeout {
			return err
		}
	}
}

// awaitStillness waits until no counter moves, and returns how far the loss counters rose meanwhile.
func (w *watch) awaitStillness(ctx context.Context) (allLost uint64, _ error) {
	for began := time.Now(); time.Since(began) <= longestDrain; {
		rise, err := w.look(ctx, max(w.Settle, shortestLook))
		allLost += rise.AllLost()
		if err != nil || rise.Counted+rise.AllLost() == 0 {
			return allLost, err
		}
	}
	return allLost, fmt.Errorf("the receiver's counters have gone on rising for %v with nothing sent: they must count only this stream",
		longestDrain)
}

// awaitRest takes the reading before a run, once the counter stands still: what is left of the
// run before would make up for loss in this one. If it will not stand still, awaitRest returns
// how far it rises in a second.
func (w *watch) awaitRest(ctx context.Context, before Trial) (foreignRate float64, _ error) {
	rise, err := w.look(ctx, 0)
	if err != nil || before.Sent.Packets > 0 && rise.Counted == 0 && before.Received == before.Sent.Packets && before.Foreign == 0 {
		return 0, err
	}
	owed := max(w.Unit.Expected(before.Sent.Stats)-float64(before.Counted), 0)
	late := min(float64(rise.Counted), owed)
	for began, restless := time.Now(), 0; ; {
		looked := time.Now()
		rise, err = w.look(ctx, max(w.Settle, shortestLook))
		if err != nil {
			return 0, err
		}
		if rise.Counted == 0 {
			break
		}
		rate := float64(rise.Counted) / time.Since(looked).Seconds()
		// A receiver works off a backlog about as fast as it worked in the trial.
		if late+float64(rise.Counted) > owed || rate < float64(before.Counted)/before.Sent.Elapsed.Seconds()/10 {
			restless++
		}
		late = min(late+float64(rise.Counted), owed)
		if restless == restlessLooks || time.Since(began) > longestDrain {
			return rate, nil
		}
	}
	if late > 0 {
		w.tellLate(units.Count(w.Unit.InPackets(late, before.Sent.Stats), "packet") +
			" reached the counter after --settle, and so count as lost")
	}
	return 0, nil
}

// tellLate speaks only once.
func (w *watch) tellLate(what string) {
	if !w.toldLate {
		w.toldLate = true
		w.Warn(fmt.Sprintf("%s: raise --settle if the receiver or its counter may lag by more than %v", what, w.Settle))
	}
}
