package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/tx/egress"
	"github.com/udpreplay/udpreplay/internal/tx/engine"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
)

// startLead gives the threads time to reach their first wait.
const startLead = 500 * time.Microsecond

// Run plays the source, and returns when every packet has left. If the context
// ends first, it returns the context's error. The Stats are true in any case,
// and their Start is zero if sending never began. A run that is known to be losing
// its packets is stopped with [ErrLost]. [Criteria.Judge] finds the other ways to fall short.
//
// Each run starts at the first packet; but where counters advance, it goes on
// where the last one stopped. If they are stamped with the present, a later run at
// Speed 1 starts with the next pass, stamped anew. After a failure to send, no further run is possible.
func (p *Player) Run(ctx context.Context, run Run) (Stats, error) {
	rules, err := run.validate(&p.config, slices.Clone(p.faults))
	if err := cmp.Or(p.unusable, err, ctx.Err()); err != nil {
		return Stats{}, err
	}
	rate := run.rate(p.feed)
	plan, err := p.plan(&run, rate, rules)
	if err != nil {
		return Stats{}, err
	}
	prepared, stamps, err := p.prepare(ctx, &run, plan)
	if err != nil {
		return Stats{}, err
	}
	if err := p.announce(ctx, &run, p.describe(&run, rate, plan.CardPaces)); err != nil {
		return Stats{}, cmp.Or(err, prepared.Cancel())
	}
	untilLoss, stopRun := context.WithCancel(ctx)
	defer stopRun()
	watch, err := p.watch(stopRun)
	if err != nil {
		return Stats{}, cmp.Or(err, prepared.Cancel())
	}
	at, lead := run.StartAt, uint64(0)
	if stamps {
		if at, lead, err = p.stampPresent(&run); err != nil {
			watch.End()
			return Stats{}, cmp.Or(err, prepared.Cancel())
		}
	}
	cpuBefore := cpuTime()
	start, clock := p.startClock(at, prepared.Stop())
	finishFaults := p.reportFaults(ctx, &run, plan.FaultLog, start)
	prepared.Start(clock, lead)
	commands := commander{player: p, run: run, rate: rate, faults: len(rules), start: start, paused: run.AwaitStart}
	stopCommands := commands.follow()
	result, err := prepared.Wait(untilLoss)
	losses := watch.End()
	stopCommands()
	finishFaults(result)
	stats := p.finalStats(&plan, result, losses)
	stats.Start = start.Add(result.Began)
	if err != nil {
		p.fail(err)
	}
	err = cmp.Or(err, lost(losses))
	if err != nil {
		stats.Scheduled = 0 // it failed, which is not falling short
	}
	if p.feed.Kind == feed.UnbufferedPipe && err == nil {
		if unused := p.router.CheckMap(); unused != nil { // too late to refuse it
			p.config.Notify(unused.Error())
		}
	}
	p.explain(&stats, effort{spare: result.Spare, linkWait: losses.LinkWait, cpu: cpuTime() - cpuBefore})
	return stats, cmp.Or(err, ctx.Err())
}

// prepare readies the threads, and reports whether the run's timestamps are to be taken anew.
func (p *Player) prepare(ctx context.Context, run *Run, plan engine.Plan) (_ *engine.Run, stamps bool, _ error) {
	if plan.Division.Threads == 0 {
		p.config.Notify(fmt.Sprintf("shard %d sends nothing, since the capture has only %s",
			run.Shard.Index, units.Count(p.feed.Flows, "flow")))
	}
	// A live stream is stamped for its first run, and again for each that keeps to its times.
	stamps = p.feed.Clock().Live() && (p.feed.Counters.Stamp == 0 || run.Reopen || run.Speed == 1 && !p.config.WholeSteps)
	if stamps || run.Reopen {
		p.engine.SkipToNextPass()
	}
	if run.Reopen {
		p.engine.Reopen()
	}
	if stamps { // a wrong sync time is then refused before any wait, or any file is replaced
		start := cmp.Or(run.StartAt, time.Now())
		if _, _, err := p.feed.Clock().Present(start, p.engine.Place()/p.feed.Packets, 0); err != nil {
			return nil, false, err
		}
		p.stampedAt = cmp.Or(p.stampedAt, start.Round(0))
	}
	if !p.feed.Kind.KnowsTotals() {
		p.unusable = errors.New("a streamed pipe can be played only once")
	}
	prepared, err := p.engine.Prepare(ctx, plan)
	return prepared, stamps, err
}

func (p *Player) watch(stopRun func()) (*egress.Watch, error) {
	return p.output.Watch(func() uint64 { return p.engine.Progress().Sent.Packets }, stopRun)
}

func lost(losses egress.Losses) error {
	if losses.Cause == nil {
		return nil
	}
	return fmt.Errorf("%w: %w (--keep-going sends on regardless)", ErrLost, losses.Cause)
}

// stampPresent returns the start of the run, which waits for the instant that its first
// timestamp names if it follows the stream's own times.
func (p *Player) stampPresent(run *Run) (at time.Time, lead uint64, err error) {
	at, lead, err = p.feed.StampPresent(cmp.Or(run.StartAt, time.Now().Add(2*startLead)), p.engine.Place()/p.feed.Packets)
	if left := p.feed.Clock().TimeToWrap(at); err == nil && (left < run.Duration || run.neverEnds() && left < 12*time.Hour) {
		p.config.Notify(fmt.Sprintf("the timestamps will wrap to 0 in %v; a later sync time puts that off", left.Round(time.Second)))
	}
	if run.Speed != 1 {
		return run.StartAt, 0, err
	}
	return at, lead, err
}

// Finish sends the packets that runs with KeepOpen held back, if there are any.
// Its Stats have only their totals.
func (p *Player) Finish() (stats Stats, err error) {
	if p.unusable != nil {
		return stats, nil
	}
	watch, err := p.watch(func() {})
	if err != nil {
		return stats, err
	}
	sent, err := p.engine.Finish()
	losses := watch.End()
	if err != nil {
		p.fail(err)
	} else if sent.Packets > 0 {
		err = lost(losses)
	}
	return p.stats(engine.Progress{Sent: sent}), err
}

func (p *Player) fail(err error) {
	p.unusable = fmt.Errorf("an earlier run failed: %w", err)
	p.output.Abandon()
}

// announce makes the last checks, calls OnStart, and returns shortly before the run's start.
func (p *Player) announce(ctx context.Context, run *Run, description string) error {
	file, at := p.output.File, run.StartAt.Round(0)
	if file != nil {
		if err := file.Create(ctx); err != nil {
			return err
		}
	} else if late := time.Since(at); !at.IsZero() && late > 0 {
		return fmt.Errorf("this host was not ready in time: the start, %s, passed %v ago; choose a later one",
			at.Format(time.RFC3339Nano), late.Round(time.Millisecond))
	}
	if run.OnStart != nil {
		run.OnStart(description)
	}
	// Short sleeps follow the wall clock if it is set meanwhile.
	const handOver = 100 * time.Millisecond
	for file == nil && time.Until(at) > handOver {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(time.Until(at)-handOver, time.Second)):
		}
	}
	return nil
}

// startClock makes the clock of a run that starts at that time, or at once if it is zero.
func (p *Player) startClock(at time.Time, stop *pace.Stop) (time.Time, pace.Clock) {
	now := time.Now()
	if file := p.output.File; file != nil {
		clock, start := new(pace.VirtualClock), cmp.Or(at, now)
		file.Now = func() time.Time { return start.Add(time.Duration(clock.Now())) }
		return start, clock
	}
	start := now.Add(startLead)
	if !at.IsZero() {
		start = now.Add(at.Round(0).Sub(now)) // so that it has a monotonic reading
	}
	return start, cmp.Or[pace.Clock](p.testClock, &pace.RealClock{Start: start, Stop: stop})
}
