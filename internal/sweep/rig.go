package sweep

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/udpreplay/udpreplay/internal/sweep/counter"
	"github.com/udpreplay/udpreplay/replay"
)

// A Send makes one run on all senders. It calls the run's OnStart as they begin.
type Send func(ctx context.Context, run replay.Run) (Sent, error)

// A Rig makes trials with the senders and the receiver's counters.
type Rig struct {
	plan  *Plan
	send  Send
	watch watch
	tally tally
	last  Trial // the last run of any kind, since the receiver started
}

// NewRig takes a plan that has been fitted.
func NewRig(plan *Plan, send Send, receiver Receiver) *Rig {
	if !receiver.HasLossCounters {
		receiver.Unit = cmp.Or(receiver.Unit, counter.Packets)
	}
	return &Rig{plan: plan, send: send, watch: watch{Receiver: receiver}, tally: tally{unit: receiver.Unit, exact: plan.FindsBurst}}
}

// Measure implements the type of that name.
func (r *Rig) Measure(ctx context.Context, order Order) (Trial, error) {
	if err := r.prepare(ctx, order); err != nil {
		return Trial{}, err
	}
	trial, warmup, err := r.run(ctx, order, r.plan.Warmup)
	if err != nil {
		r.last = Trial{} // what it did send must not count in another try
		return Trial{}, err
	}
	if trial.Sent.Packets == 0 {
		return Trial{}, fmt.Errorf("no packet left in a trial of %v: raise --trial or the lowest rate", order.Length)
	}
	if err := r.checkDigits(ctx, order); err != nil {
		return Trial{}, err
	}
	if err := r.tally.learn(trial); err != nil {
		return Trial{}, err
	}
	r.tally.count(&trial)
	r.tally.count(&r.last) // its unit may only now be known
	if err := r.excuseWarmup(ctx, &trial, warmup); err != nil {
		return Trial{}, err
	}
	if !r.plan.isFull(trial) { // it may have too few counts, and no answer rests on it
		return trial, nil
	}
	return trial, r.tally.check(trial)
}

// prepare lets the user restart the receiver. Otherwise it pushes out what the receiver may
// still hold of a trial with loss, unless loss counters will be read after a warm-up.
func (r *Rig) prepare(ctx context.Context, order Order) error {
	if r.watch.Prepare != nil {
		if err := r.watch.Prepare(ctx, order); err != nil {
			return err
		}
		r.last = Trial{}
		return r.watch.restart(ctx)
	}
	var err error
	switch warmsUp := r.plan.Warmup > 0; {
	case r.watch.HasLossCounters && !warmsUp && r.last.Missing() > 0:
		_, _, err = r.run(ctx, r.least(order), 0)
	case !r.watch.HasLossCounters && warmsUp && (r.last.Missing() > 0 || r.last.Sent.Packets == 0):
		_, _, err = r.run(ctx, r.warmupAlone(order), 0)
	}
	return err
}

// least is a run of one timestamp or packet.
func (r *Rig) least(order Order) Order {
	if r.plan.FindsBurst {
		order.Asked = 1
	} else {
		order.Length = time.Nanosecond
	}
	return order
}

func (r *Rig) warmupAlone(order Order) Order {
	order.Length = r.plan.Warmup
	return order
}

// checkDigits tells a round total from a rounded one, by sending a little more.
func (r *Rig) checkDigits(ctx context.Context, order Order) error {
	if r.watch.last.MayBeRounded == "" {
		return nil
	}
	if _, _, err := r.run(ctx, r.least(order), 0); err != nil {
		return err
	}
	if name := r.watch.last.MayBeRounded; name != "" {
		return fmt.Errorf(`%s leaves out the last digits of its total, which would hide loss: print them all, as awk does with printf "%%.0f"`, name)
	}
	return nil
}

// excuseWarmup takes off a trial what the receiver loses after any silence. A counter cannot
// show that while packets flow, since some are only queued. So the warm-up is sent again, alone.
func (r *Rig) excuseWarmup(ctx context.Context, t *Trial, warmup mark) error {
	lacking := r.tally.lacking(*t)
	sentByThen := r.tally.unit.Expected(t.Sent.Stats) * warmup.at.Seconds() / max(t.Sent.Scheduled, 1).Seconds()
	atMost := sentByThen - float64(warmup.Counted)
	if t.Loss() <= r.plan.MaxLoss || t.AllLost() > 0 || lacking == 0 || atMost < lacking/2 {
		return nil
	}
	if r.watch.Prepare != nil {
		if err := r.prepare(ctx, t.Order); err != nil {
			return err
		}
	}
	alone, _, err := r.run(ctx, r.warmupAlone(t.Order), 0)
	t.Excused = min(lacking, atMost, r.tally.lacking(alone))
	r.tally.count(t)
	return err
}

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
	run.Duration += r.watch.took // so that a whole trial follows the reading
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
	if warm.at > run.Duration-order.Length/2 { // it came so late that it would excuse the trial itself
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
