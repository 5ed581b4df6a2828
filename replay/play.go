package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/udpreplay/udpreplay/internal/frame"
	"github.com/udpreplay/udpreplay/internal/pace"
	"github.com/udpreplay/udpreplay/internal/send"
	"github.com/udpreplay/udpreplay/internal/send/file"
	"github.com/udpreplay/udpreplay/internal/slab"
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
	if err := cmp.Or(p.spent, run.validate(&p.config), ctx.Err()); err != nil {
		return Stats{}, err
	}
	c, err := p.newCourse(&run)
	if err != nil {
		return Stats{}, err
	}
	lanes := p.lanes[:p.lanesFor(run.Shard)]
	stopTape, countDrops := func() error { return nil }, p.watchDrops()
	if len(lanes) == 0 {
		p.config.Notify(fmt.Sprintf("shard %d sends nothing, since the capture has only %s", run.Shard.Index, units.Count(p.flows, "flow")))
	} else if stopTape, err = p.tape.cue(ctx, c.start, c.end, len(lanes)); err != nil {
		return Stats{}, err
	}
	if p.unread {
		p.spent = errors.New("a streamed pipe can be played only once")
	}
	p.markProgress()
	for i, l := range lanes {
		l.enter(c, &run, i, len(lanes))
	}
	stats, err := p.playLanes(ctx, &run, c, lanes)
	tapeErr := stopTape()
	if stats.Start.IsZero() {
		return stats, err
	}
	if p.collector.advancer != nil && len(lanes) > 0 {
		p.unclosed, p.resume = &run, lanes[0].reached
		for _, l := range lanes {
			p.resume, l.resume = min(p.resume, l.reached), l.reached
		}
	}
	if err == nil && !run.KeepOpen {
		err = p.closeStream()
	}
	if err = cmp.Or(err, tapeErr); err != nil {
		p.spent = fmt.Errorf("an earlier run failed: %w", err)
		stats.Scheduled = 0 // it failed, which is not falling short
		abandon(p.backend)
	}
	stats.InterfaceDrops = countDrops()
	p.count(&stats)
	return stats, cmp.Or(err, ctx.Err())
}

// Finish sends the packets that runs with KeepOpen held back, if there are any.
// Its Stats have only their totals.
func (p *Player) Finish() (stats Stats, err error) {
	if p.unclosed == nil || p.spent != nil {
		return stats, nil
	}
	p.markProgress()
	err = p.closeStream()
	p.count(&stats)
	return stats, err
}

// lanesFor is the number of threads that have a flow to send.
func (p *Player) lanesFor(shard Shard) int {
	flows := p.flows
	switch {
	case p.unread:
		return len(p.lanes)
	case shard.ByFlow && shard.Count > 0:
		flows = (flows - shard.Index + shard.Count - 1) / shard.Count
	}
	return min(flows, len(p.lanes))
}

func (p *Player) completed() (totals send.Totals) {
	for _, l := range p.lanes {
		totals = totals.Plus(l.sender.Completed())
	}
	return totals
}

func (p *Player) markProgress() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.before = p.completed()
}

// count fills in what has left since markProgress.
func (p *Player) count(stats *Stats) {
	sent := p.completed().Minus(p.before)
	overhead := float64(p.loaded.frameBytes-p.loaded.Bytes)/float64(p.loaded.Packets) + frame.WireOverhead
	stats.Packets, stats.Bytes = sent.Packets, sent.Bytes
	stats.WireBytes = sent.Bytes + uint64(overhead*float64(sent.Packets)+0.5)
}

// playLanes starts a thread for each lane, lets them all go at one time, and
// returns when they are done. The first to fail stops the others.
func (p *Player) playLanes(ctx context.Context, run *Run, c *course, lanes []*lane) (Stats, error) {
	defer context.AfterFunc(ctx, c.stop.Set)()
	var ready, done sync.WaitGroup
	gate, failures := make(chan struct{}), make([]error, len(lanes))
	ready.Add(len(lanes))
	for i, l := range lanes {
		var opening []*slab.Packet
		if a := p.collector.advancer; a != nil && p.unclosed == nil {
			opening = l.share(a.opening)
		}
		done.Go(func() {
			failures[i] = dedicateThread(p.config.CPUs, i)
			ready.Done()
			if <-gate; c.clock != nil && failures[i] == nil {
				if failures[i] = l.play(opening); failures[i] != nil {
					c.stop.Set()
				}
			}
		})
	}
	ready.Wait()
	start, err := time.Time{}, cmp.Or(failures...)
	if err == nil {
		start, err = p.awaitStart(ctx, run, c, len(lanes))
	}
	close(gate)
	done.Wait()
	if err != nil {
		return Stats{}, err
	}
	return c.stats(start, lanes), cmp.Or(failures...)
}

// awaitStart announces the run, and sets its clock shortly before its start.
func (p *Player) awaitStart(ctx context.Context, run *Run, c *course, lanes int) (time.Time, error) {
	written, virtual := p.backend.(*file.Backend)
	if late := time.Since(run.StartAt); !run.StartAt.IsZero() && late > 0 && !virtual {
		return time.Time{}, fmt.Errorf("this host was not ready in time: the start, %s, passed %v ago; choose a later one",
			run.StartAt.Format(time.RFC3339Nano), late.Round(time.Millisecond))
	}
	if virtual {
		if err := written.Create(); err != nil {
			return time.Time{}, err
		}
	}
	if run.OnStart != nil {
		run.OnStart(p.describe(run, c, lanes))
	}
	if virtual {
		clock, start := new(pace.VirtualClock), cmp.Or(run.StartAt, time.Now())
		c.clock, written.Now = clock, func() time.Time { return start.Add(time.Duration(clock.Now())) }
		return start, nil
	}
	start := time.Now().Add(startLead)
	if at := run.StartAt.Round(0); !at.IsZero() {
		// Short sleeps follow the wall clock if it is set meanwhile.
		const handOver = 100 * time.Millisecond
		for left := time.Until(at); left > handOver; left = time.Until(at) {
			select {
			case <-ctx.Done():
				return time.Time{}, ctx.Err()
			case <-time.After(min(left-handOver, time.Second)):
			}
		}
		now := time.Now()
		start = now.Add(at.Sub(now))
	}
	c.clock, c.realTime = &pace.RealClock{Start: start, Stop: c.stop}, true
	if p.testClock != nil {
		c.clock = p.testClock
	}
	return start, nil
}

// closeStream sends the packets that end an open stream, advanced as its last pass was.
func (p *Player) closeStream() error {
	run := p.unclosed
	if run == nil {
		return nil
	}
	lanes, last := p.lanes[:p.lanesFor(run.Shard)], uint64(0)
	for _, l := range lanes {
		last = max(last, l.reached)
	}
	p.unclosed = nil
	for _, l := range lanes {
		_, err := l.transmit(l.share(p.collector.advancer.closing), (max(last, 1)-1)/p.loaded.Packets)
		if err == nil {
			err = l.drain()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
