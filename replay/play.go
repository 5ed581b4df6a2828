package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/udpreplay/udpreplay/internal/engine"
	"github.com/udpreplay/udpreplay/internal/frame"
	"github.com/udpreplay/udpreplay/internal/pace"
	"github.com/udpreplay/udpreplay/internal/send"
	"github.com/udpreplay/udpreplay/internal/units"
)

// startLead gives the threads time to reach their first wait.
const startLead = 500 * time.Microsecond

// Run plays the source, and returns when every packet has left. If the context
// ends first, it returns the context's error. The Stats are true in any case,
// and their Start is zero if sending never began.
//
// Each run starts at the first packet; but where counters advance, it goes on
// where the last one stopped. After a failure to send, no further run is possible.
func (p *Player) Run(ctx context.Context, run Run) (Stats, error) {
	if err := cmp.Or(p.unusable, run.validate(&p.config), ctx.Err()); err != nil {
		return Stats{}, err
	}
	rate := run.rate(&p.feed.Sizes)
	plan, err := p.plan(&run, rate)
	if err != nil {
		return Stats{}, err
	}
	if p.engine.Threads(plan.Shard) == 0 {
		p.config.Notify(fmt.Sprintf("shard %d sends nothing, since the capture has only %s", run.Shard.Index, units.Count(p.feed.Flows, "flow")))
	}
	var start time.Time
	plan.Begin = func(stop *pace.Stop) (clock pace.Clock, err error) {
		if p.feed.OnePass {
			p.unusable = errors.New("a streamed pipe can be played only once")
		}
		start, clock, err = p.begin(ctx, &run, p.describe(&run, rate, plan.CardPaces), stop)
		return clock, err
	}
	lossesSince := p.output.WatchLosses()
	result, err := p.engine.Run(ctx, plan)
	if !result.Started {
		return Stats{}, err
	}
	stats, losses := p.stats(result.Sent), lossesSince()
	stats.Start, stats.Elapsed, stats.Scheduled = start.Add(result.Began), result.Elapsed, result.Scheduled
	stats.HardwarePaced, stats.Underruns = plan.CardPaces, result.Underruns
	stats.Dropped, stats.Duplicated, stats.Reordered = result.Faults.Missing, result.Faults.Duplicated, result.Faults.Reordered
	stats.InterfaceDrops, stats.NoNeighbour, stats.NothingListens = losses.InterfaceDrops, losses.NoNeighbour, losses.NothingListens
	if err != nil {
		stats.Scheduled = 0 // it failed, which is not falling short
		p.fail(err)
	}
	return stats, cmp.Or(err, ctx.Err())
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
	return p.stats(sent), err
}

func (p *Player) fail(err error) {
	p.unusable = fmt.Errorf("an earlier run failed: %w", err)
	p.output.Abandon()
}

// plan turns a Run into the engine's terms, and sets the card's rate limit for it.
func (p *Player) plan(run *Run, rate rate) (_ engine.Plan, err error) {
	plan := engine.Plan{Places: run.places(p.feed.Packets), Duration: run.Duration, CatchUp: cmp.Or(run.CatchUp, DefaultCatchUp),
		Shard: engine.Shard(run.Shard), Faults: engine.Faults(run.Faults), KeepOpen: run.KeepOpen}
	if p.feed.OnePass {
		if run.Repeat > 1 || run.Endless && run.Repeat == 0 {
			return plan, errors.New("this pipe is larger than the memory, so it gives only one pass: leave out --repeat, raise --memory, or save it to a file")
		}
		plan.Places = (&Run{Packets: run.Packets, Endless: true}).places(1)
	}
	switch plan.Schedule = rate.schedule; {
	case rate.schedule.Basis == engine.ByBytes && p.feed.Bytes == 0:
		return plan, errors.New("every payload is empty, so there is no bit rate: use --pps")
	case rate.schedule.Basis == engine.ByTime:
		if err := p.announceGaps(run, rate.schedule); err != nil {
			return plan, err
		}
	}
	plan.CardPaces, err = p.limitCard(run, rate)
	return plan, err
}

// stats has the totals of what was sent.
func (p *Player) stats(sent send.Totals) Stats {
	overhead := float64(p.feed.FrameBytes-p.feed.Bytes)/float64(p.feed.Packets) + frame.WireOverhead
	return Stats{Packets: sent.Packets, Bytes: sent.Bytes, WireBytes: sent.Bytes + uint64(overhead*float64(sent.Packets)+0.5)}
}

// begin announces the run, and returns its clock shortly before its start.
func (p *Player) begin(ctx context.Context, run *Run, description string, stop *pace.Stop) (time.Time, pace.Clock, error) {
	file := p.output.File
	if file != nil {
		if err := file.Create(ctx); err != nil {
			return time.Time{}, nil, err
		}
	} else if late := time.Since(run.StartAt); !run.StartAt.IsZero() && late > 0 {
		return time.Time{}, nil, fmt.Errorf("this host was not ready in time: the start, %s, passed %v ago; choose a later one",
			run.StartAt.Format(time.RFC3339Nano), late.Round(time.Millisecond))
	}
	if run.OnStart != nil {
		run.OnStart(description)
	}
	if file != nil {
		clock, start := new(pace.VirtualClock), cmp.Or(run.StartAt, time.Now())
		file.Now = func() time.Time { return start.Add(time.Duration(clock.Now())) }
		return start, clock, nil
	}
	start, err := awaitStart(ctx, run.StartAt)
	if err != nil {
		return start, nil, err
	}
	return start, cmp.Or[pace.Clock](p.testClock, &pace.RealClock{Start: start, Stop: stop}), nil
}

// awaitStart returns shortly before a time on the wall clock, and gives that time with a
// monotonic reading. The zero time stands for at once.
func awaitStart(ctx context.Context, at time.Time) (time.Time, error) {
	if at.IsZero() {
		return time.Now().Add(startLead), nil
	}
	// Short sleeps follow the wall clock if it is set meanwhile.
	const handOver = 100 * time.Millisecond
	for at = at.Round(0); time.Until(at) > handOver; {
		select {
		case <-ctx.Done():
			return time.Time{}, ctx.Err()
		case <-time.After(min(time.Until(at)-handOver, time.Second)):
		}
	}
	now := time.Now()
	return now.Add(at.Sub(now)), nil
}
