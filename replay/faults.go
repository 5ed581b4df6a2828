package replay

import (
	"context"
	"errors"
	"fmt"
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
	Time   time.Time     // when the sender got there, which after a stall is later than planned
	Length time.Duration // 0 if it lasts until the run ends
}

// A FaultEnd says that such a fault has ceased to apply.
type FaultEnd struct {
	Rule, Target string
	Time         time.Time
	Length       time.Duration // how long it really lasted
	// Cut says that the run ended before the fault's own time was up.
	Cut bool
}

var errNoClock = errors.New("clock= needs --advance with a format that has a time: `udpreplay info` suggests a rule")

// checkTargets refuses a fault that aims at no packet, which is surely a mistake.
func (p *Player) checkTargets() error {
	for _, rule := range p.faults {
		if rule.Action == fault.Skew && !p.feed.CanSkew() {
			return fmt.Errorf("the fault %s: %w", rule.Text, errNoClock)
		}
	}
	for i := 0; i < len(p.faults) && p.feed.Kind.KnowsTotals(); i++ {
		if p.feed.Targeted(i) == 0 {
			return fmt.Errorf("the fault %s matches no packet: `udpreplay info` lists the flows and sources", p.faults[i].Text)
		}
	}
	return nil
}

// spareForDelays is how much the delayed packets of a run may take, in bytes.
func (p *Player) spareForDelays() int64 {
	return min(memory.Available(), memory.SpareAddresses(p.config.Threads)) / 2
}

// waitingPackets is about how many packets a rule keeps waiting at a time, if it aims at that share of them.
func (p *Player) waitingPackets(r *fault.Rule, share float64, run *Run, rate rate) float64 {
	if r.Action != fault.Delay {
		return 0
	}
	held := r.Delay + r.Jitter/2
	for _, limit := range []time.Duration{r.For, run.Duration} {
		if limit > 0 {
			held = min(held, limit)
		}
	}
	places := min(held.Seconds()*rate.meanPPS, float64(run.places(p.feed.Packets)))
	return places * share * r.Share / float64(max(run.Shard.Count, 1))
}

// checkDelays refuses delays that could not fit.
func (p *Player) checkDelays(waitingPackets float64) error {
	if needed := waitingPackets * float64(engine.DelayBytes(p.feed)); needed > 0 && needed > float64(p.spareForDelays()) {
		return fmt.Errorf("at this rate the delayed packets need %s, and only %s can be spared: "+
			"shorten the delay, or apply it to fewer packets",
			units.Size(int64(min(needed, 1<<62))), units.Size(p.spareForDelays()))
	}
	return nil
}

// planFaults gives a plan its rules, which begin with those of the Config.
func (p *Player) planFaults(plan *engine.Plan, rules []fault.Rule, run *Run, rate rate) error {
	waiting := 0.0
	for i := range rules {
		plan.Rules = append(plan.Rules, &rules[i])
		if i < len(p.faults) && p.feed.Kind.KnowsTotals() {
			waiting += p.waitingPackets(&rules[i], float64(p.feed.Targeted(i))/float64(p.feed.Packets), run, rate)
		}
	}
	plan.Seed, plan.Commanded, plan.FaultLog = run.Faults.Seed, p.config.Control, fault.NewLog(plan.Rules, p.output.File != nil)
	if len(rules) > 0 || plan.Commanded {
		plan.DelayMemory = p.spareForDelays()
	}
	return p.checkDelays(waiting)
}

// mostLateReports is how many edges of faults are still reported once the run's context has ended.
const mostLateReports = 1000

// reportFaults passes the edges in a log on to the run's callbacks. The function that it returns
// closes the log, and waits for the last.
func (p *Player) reportFaults(ctx context.Context, run *Run, log *fault.Log, start time.Time) (finish func(engine.Result)) {
	began := map[*fault.Rule]time.Time{}
	var reporting sync.WaitGroup
	reporting.Go(func() {
		late := 0
		for edge := range log.Edges {
			if ctx.Err() != nil {
				late++
			}
			switch r, at := edge.Rule, start.Add(time.Duration(edge.Time)); {
			case late > mostLateReports:
			case edge.Begins:
				began[r] = at
				if run.OnFault != nil {
					run.OnFault(FaultStart{Rule: r.Text, Target: r.Target, Time: at, Length: r.For})
				}
			case run.OnFaultEnd != nil:
				run.OnFaultEnd(FaultEnd{Rule: r.Text, Target: r.Target, Time: at, Length: at.Sub(began[r]), Cut: edge.Cut})
			}
		}
	})
	return func(result engine.Result) {
		missed := log.Close()
		reporting.Wait()
		if missed > 0 {
			p.config.Notify(fmt.Sprintf("%d starts and ends of faults are not logged, since the log was not read in time", missed))
		}
		for _, r := range p.faults {
			if r.Timed && r.At >= result.ScheduleEnd && !p.config.WholeSteps {
				p.config.Notify(fmt.Sprintf("the run ended before the fault %s began", r.Text))
			}
		}
	}
}
