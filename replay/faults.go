package replay

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/memory"
	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/tx/engine"
	"github.com/udpreplay/udpreplay/internal/tx/fault"
)

// A FaultStart says that a fault with a time has begun to apply.
type FaultStart struct {
	Rule   string        // the one of Config.FaultRules
	Target string        // the part of it that chooses packets; empty for all
	Time   time.Time     // by the run's schedule
	Length time.Duration // 0 if it lasts until the run ends
}

// withPlainRules adds to the run's Faults the rules that say no more than those can.
func (r Run) withPlainRules(rules []fault.Rule) Run {
	shares := map[fault.Action]*float64{fault.Drop: &r.Faults.Drop, fault.Duplicate: &r.Faults.Duplicate, fault.Reorder: &r.Faults.Reorder}
	for _, rule := range rules {
		if rule.Plain() {
			*shares[rule.Action] += rule.Share
		}
	}
	return r
}

func needRate(rules []fault.Rule) bool {
	return slices.ContainsFunc(rules, func(r fault.Rule) bool { return r.NeedsRate() })
}

// checkTargets refuses a fault that aims at no packet, which is surely a mistake.
func (p *Player) checkTargets() error {
	for i := 0; i < len(p.faults) && !p.feed.OnePass; i++ {
		if p.feed.Targeted(i) == 0 {
			return fmt.Errorf("the fault %s matches no packet: `udpreplay info` lists the flows and sources", p.faults[i].Text)
		}
	}
	return nil
}

// delayMemory is how much the run's delayed packets may take, in bytes, or 0 if it has none.
// It refuses delays that could not fit.
func (p *Player) delayMemory(run *Run, rate rate) (int64, error) {
	if !slices.ContainsFunc(p.faults, func(r fault.Rule) bool { return r.Action == fault.Delay }) {
		return 0, nil
	}
	spare, waiting := min(memory.Available()/2, memory.SpareAddresses(p.config.Threads)/2), 0.0
	for i := 0; i < len(p.faults) && !p.feed.OnePass; i++ {
		if r := &p.faults[i]; r.Action == fault.Delay {
			held := r.Delay + r.Jitter/2
			for _, limit := range []time.Duration{r.For, run.Duration} {
				if limit > 0 {
					held = min(held, limit)
				}
			}
			places := min(held.Seconds()*rate.meanPPS, float64(run.places(p.feed.Packets)))
			waiting += places * r.Share * float64(p.feed.Targeted(i)) / float64(p.feed.Packets) / float64(max(run.Shard.Count, 1))
		}
	}
	if needed := waiting * float64(engine.DelayBytes(p.feed)); needed > float64(spare) {
		return 0, fmt.Errorf("at this rate the delayed packets need %s, and only %s can be spared: shorten the delay, or apply it to fewer packets",
			units.Size(int64(min(needed, 1<<62))), units.Size(spare))
	}
	return spare, nil
}

// mostLateReports is how many faults are still reported once the run's context has ended.
const mostLateReports = 1000

// reportFaults calls OnFault as the schedule reaches each timed fault. The function that it
// returns is called with the length of the run's schedule, and reports any that are left. In
// a run that does not follow real time, those are all of them.
func (p *Player) reportFaults(ctx context.Context, run *Run, start time.Time) (finish func(scheduled time.Duration)) {
	next, release := iter.Pull2(fault.Starts(p.faults))
	at, rule, more := next()
	late := 0
	reportUpTo := func(limit time.Duration) {
		for ; more && at <= limit && run.OnFault != nil && late < mostLateReports; at, rule, more = next() {
			if run.OnFault(FaultStart{rule.Text, rule.Target, start.Add(at + p.engine.Progress().Paused), rule.For}); ctx.Err() != nil {
				late++
			}
		}
	}
	running, cancel := context.WithCancel(ctx)
	var reporting sync.WaitGroup
	if more && run.OnFault != nil && p.output.File == nil && p.testClock == nil {
		reporting.Go(func() {
			for more && running.Err() == nil && (run.Duration == 0 || at < run.Duration) && !p.engine.HasEndedBefore(at) {
				progress := p.engine.Progress()
				wait := time.Until(start.Add(at + progress.Lag + progress.Paused))
				if wait <= 0 {
					reportUpTo(at)
					continue
				}
				select {
				case <-running.Done():
				case <-time.After(min(max(wait, time.Millisecond), time.Second)):
				}
			}
		})
	}
	return func(scheduled time.Duration) {
		cancel()
		reporting.Wait()
		reportUpTo(scheduled - 1)
		release()
		for _, r := range p.faults {
			if r.Timed && r.At >= scheduled && !p.config.WholeSteps {
				p.config.Notify(fmt.Sprintf("the run ended before the fault %s began", r.Text))
			}
		}
	}
}
