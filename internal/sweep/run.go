package sweep

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/udpreplay/udpreplay/internal/sweep/counter"
)

// A mark is the counters' rise by the end of a warm-up.
type mark struct {
	counter.Rise
	at time.Duration // from the start of the run until they had been read
}

// run sends between two readings of the counters. It takes a third after the warm-up, without a pause.
func (r *Rig) run(ctx context.Context, order Order, warmup time.Duration) (trial Trial, warm mark, err error) {
	var foreignRate float64
	switch {
	case !r.watch.HasLossCounters:
		foreignRate, err = r.watch.awaitRest(ctx, r.last)
	case r.last.Sent.Packets == 0: // later runs follow one that has waited
		_, err = r.watch.awaitStillness(ctx)
	}
	if err != nil {
		return trial, warm, err
	}
	before, began := r.watch.last, time.Now()
	trial.Order = order
	trial.Sent, warm, err = r.sendAndMark(ctx, order, warmup)
	if err != nil {
		return trial, warm, err
	}
	if trial.Rise, err = r.riseSince(ctx, before, warm); err != nil {
		return trial, warm, err
	}
	if foreign := foreignRate * time.Since(began).Seconds(); foreign > 0 {
		trial.Foreign = r.tally.unit.InPackets(math.Round(foreign), trial.Sent.Stats)
	}
	if trial.Sent.Packets > 0 {
		r.tally.count(&trial)
		r.last = trial
	}
	return trial, warm, nil
}

func (r *Rig) sendAndMark(ctx context.Context, order Order, warmup time.Duration) (sent Sent, warm mark, err error) {
	run := r.plan.runOf(order, warmup)
	run.Reopen = r.watch.Prepare != nil && r.last.Sent.Packets == 0
	if warmup == 0 {
		sent, err = r.send(ctx, run)
		return sent, warm, err
	}
	run.Duration += r.watch.took.Round(time.Millisecond) // so that a whole trial follows the reading
	var marking sync.WaitGroup
	var markErr error
	marks, cancel := context.WithCancel(ctx)
	defer cancel()
	run.OnStart = func(string) {
		start := time.Now()
		marking.Go(func() {
			warm.Rise, markErr = r.watch.look(marks, warmup)
			warm.at = time.Since(start)
		})
	}
	sent, err = r.send(ctx, run)
	if err != nil {
		cancel()
	}
	marking.Wait()
	if warm.at > run.Duration-order.Length*4/5 { // it came so late that it would excuse much of the trial itself
		warm = mark{}
	}
	return sent, warm, cmp.Or(err, markErr)
}

// riseSince takes the reading after a run. Loss counters count until they stand still.
func (r *Rig) riseSince(ctx context.Context, before counter.Reading, warm mark) (counter.Rise, error) {
	if _, err := r.watch.look(ctx, r.watch.Settle); err != nil {
		return counter.Rise{}, err
	}
	rise, err := r.watch.last.Since(before)
	if err != nil || !r.watch.HasLossCounters {
		return rise, err
	}
	late, err := r.watch.awaitStillness(ctx)
	if err != nil {
		return rise, err
	}
	still, err := r.watch.last.Since(before)
	rise.Lost = still.Lost
	for i, lost := range warm.Lost {
		rise.Lost[i] -= lost
	}
	switch {
	case late > 0 && late == rise.AllLost():
		r.watch.tellLate(fmt.Sprintf("a loss counter rose by %d after --settle, which counts against that trial", late))
	case warm.AllLost() > 0 && rise.AllLost() == 0 && r.last.Sent.Packets > 0 && r.last.Missing() == 0:
		r.watch.tellLate(fmt.Sprintf("a loss counter rose by %d in a warm-up, which may belong to the trial before", warm.AllLost()))
	}
	return rise, err
}
