package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/tx/egress"
	"github.com/udpreplay/udpreplay/internal/tx/engine"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
)

// startLead gives the threads time to reach their first wait.
const startLead = 500 * time.Microsecond

// Run plays the source, and returns when every packet has left. If the context
// ends first, it returns the context's error. The Stats are true in any case,
// and their Start is zero if sending never began.
//
// Each run starts at the first packet; but where counters advance, it goes on
// where the last one stopped. If they are stamped with the present, a later run at
// Speed 1 starts with the next pass, stamped anew. After a failure to send, no further run is possible.
func (p *Player) Run(ctx context.Context, run Run) (Stats, error) {
	run = run.withPlainRules(p.faults)
	if err := cmp.Or(p.unusable, run.validate(&p.config, p.faults), ctx.Err()); err != nil {
		return Stats{}, err
	}
	rate := run.rate(p.feed)
	plan, err := p.plan(&run, rate)
	if err != nil {
		return Stats{}, err
	}
	if p.engine.Threads(plan.Shard) == 0 {
		p.config.Notify(fmt.Sprintf("shard %d sends nothing, since the capture has only %s", run.Shard.Index, units.Count(p.feed.Flows, "flow")))
	}
	// A live stream is stamped for its first run, and again for each that keeps to its times.
	stamps, pass := p.feed.Clock().Live() && (p.feed.Counters.Stamp == 0 || run.Speed == 1 && !p.config.WholeSteps), uint64(0)
	if stamps {
		pass = p.engine.SkipToNextPass()
		// A wrong sync time is then refused before any wait, or any file is replaced.
		if _, _, err := p.feed.Clock().Present(cmp.Or(run.StartAt, time.Now()), pass, 0); err != nil {
			return Stats{}, err
		}
	}
	var start time.Time
	var lossesSince func() egress.Losses
	var finishFaults func(time.Duration)
	plan.Begin = func(stop *pace.Stop) (clock pace.Clock, lead uint64, err error) {
		if p.feed.OnePass {
			p.unusable = errors.New("a streamed pipe can be played only once")
		}
		if err := p.announce(ctx, &run, p.describe(&run, rate, plan.CardPaces)); err != nil {
			return nil, 0, err
		}
		lossesSince = p.output.WatchLosses(ctx)
		at := run.StartAt
		if stamps {
			if at, lead, err = p.stampPresent(&run, pass); err != nil {
				return nil, 0, err
			}
		}
		start, clock = p.startClock(at, stop)
		finishFaults = p.reportFaults(ctx, &run, start)
		return clock, lead, nil
	}
	result, err := p.engine.Run(ctx, plan)
	if !result.Started {
		return Stats{}, err
	}
	finishFaults(result.Covered)
	stats, losses := p.stats(result.Progress), lossesSince()
	stats.Start, stats.Elapsed, stats.Scheduled = start.Add(result.Began), result.Elapsed, result.Scheduled
	stats.HardwarePaced, stats.Underruns, stats.NextTimestamp = plan.CardPaces, result.Underruns, p.feed.NextTimestamp(result.End)
	stats.Dropped, stats.Duplicated, stats.Reordered = result.Faults.Missing, result.Faults.Duplicated, result.Faults.Reordered
	stats.Delayed, stats.Corrupted, stats.FaultyHeaps = result.Faults.Delayed, result.Faults.Corrupted, result.Faults.Heaps
	if stats.Unsent, stats.Unconfirmed = stats.Unsent+result.Abandoned, result.Unconfirmed; p.config.WholeSteps && !p.feed.OnePass {
		stats.Heaps = p.feed.HeapsBefore(result.End) - p.feed.HeapsBefore(result.Start)
	}
	stats.InterfaceDrops, stats.NoNeighbour, stats.NothingListens = losses.InterfaceDrops, losses.NoNeighbour, losses.NothingListens
	if err != nil {
		stats.Scheduled = 0 // it failed, which is not falling short
		p.fail(err)
	}
	if p.feed.Unbuffered && err == nil {
		if unused := p.router.CheckMap(); unused != nil { // too late to refuse it
			p.config.Notify(unused.Error())
		}
	}
	if stats.FellShort() && !plan.CardPaces && stats.Underruns == 0 {
		stats.Advice = p.advice(result)
	}
	return stats, cmp.Or(err, ctx.Err())
}

// stampPresent returns the start of the run, which waits for the instant that its first
// timestamp names if it follows the stream's own times.
func (p *Player) stampPresent(run *Run, pass uint64) (at time.Time, lead uint64, err error) {
	at, lead, err = p.feed.StampPresent(cmp.Or(run.StartAt, time.Now().Add(2*startLead)), pass)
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
	sent, err := p.engine.Finish()
	if err != nil {
		p.fail(err)
	}
	return p.stats(engine.Progress{Sent: sent}), err
}

func (p *Player) fail(err error) {
	p.unusable = fmt.Errorf("an earlier run failed: %w", err)
	p.output.Abandon()
}

// plan turns a Run into the engine's terms, and sets the card's rate limit for it.
func (p *Player) plan(run *Run, rate rate) (_ engine.Plan, err error) {
	plan := engine.Plan{Places: run.places(p.feed.Packets), Duration: run.Duration, CatchUp: cmp.Or(run.CatchUp, DefaultCatchUp),
		Shard: engine.Shard(run.Shard), Faults: engine.Faults(run.Faults), Rules: p.faults, WholeSteps: p.config.WholeSteps && !p.feed.OnePass, KeepOpen: run.KeepOpen, Pause: run.Pause}
	if p.feed.OnePass {
		if run.Repeat > 1 || run.Endless && run.Repeat == 0 {
			return plan, p.onlyOnePass()
		}
		if run.Faults.Reorder > 0 {
			p.config.Notify("this pipe is not read ahead: if --reorder holds back a flow's last packet, that is sent when the run ends")
		}
		plan.Places = (&Run{Packets: run.Packets, Endless: true}).places(1)
	}
	if plan.Schedule = rate.schedule; !p.feed.OnePass {
		plan.Schedule.LoopGap = int64(p.config.LoopGap)
	}
	switch {
	case run.Mbps > 0 && p.feed.Bytes == 0 && !p.feed.Unbuffered:
		return plan, errors.New("every payload is empty, so there is no bit rate: use --pps")
	case rate.schedule.Basis == engine.ByTime:
		if err := p.announceGaps(run, rate.schedule); err != nil {
			return plan, err
		}
	}
	if plan.DelayMemory, err = p.delayMemory(run, rate); err != nil {
		return plan, err
	}
	plan.CardPaces, err = p.limitCard(run, rate)
	return plan, err
}

func (p *Player) onlyOnePass() error {
	if p.feed.Unbuffered {
		return errors.New("an unbuffered pipe gives only one pass: leave out --repeat or --unbuffered")
	}
	return errors.New("this pipe is larger than the memory, so it gives only one pass: leave out --repeat, raise --memory, or save it to a file")
}

// stats has the totals of what was sent.
func (p *Player) stats(progress engine.Progress) Stats {
	sent := progress.Sent
	overhead := float64(p.feed.FrameBytes-p.feed.Bytes)/float64(p.feed.Packets) + frame.WireOverhead
	return Stats{Packets: sent.Packets, Bytes: sent.Bytes, WireBytes: sent.Bytes + uint64(overhead*float64(sent.Packets)+0.5),
		Unsent: progress.Unsent, Lag: progress.Lag, LongestLag: progress.LongestLag, Paused: progress.Paused}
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
