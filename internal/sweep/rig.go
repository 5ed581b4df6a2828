package sweep

import (
	"cmp"
	"context"
	"fmt"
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
		return fmt.Errorf(`%s leaves out the last digits of its total, which would hide loss: `+
			`print them all, as awk does with printf "%%.0f"`, name)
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
