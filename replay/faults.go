package replay

import (
	"context"
	"fmt"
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

// checkTargets refuses a fault that aims at no packet, which is surely a mistake.
func (p *Player) checkTargets() error {
	for i := 0; i < len(p.faults) && p.feed.Kind.KnowsTotals(); i++ {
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
	for i := 0; i < len(p.faults) && p.feed.Kind.KnowsTotals(); i++ {
		if r := &p.faults[i]; r.Action == fault.Delay {
			held := r.Delay + r.Jitter/2
			for _, limit := range []time.Duration{r.For, run.Duration} {
				if limit > 0 {
					held = min(held, limit)
				}
			}
			places := min(held.Seconds()*rate.meanPPS, float64(run.places(p.feed.Packets)))
			share := r.Share * float64(p.feed.Targeted(i)) / float64(p.feed.Packets)
			waiting += places * share / float64(max(run.Shard.Count, 1))
		}
	}
	if needed := waiting * float64(engine.DelayBytes(p.feed)); needed > float64(spare) {
		return 0, fmt.Errorf("at this rate the delayed packets need %s, and only %s can be spared: "+
			"shorten the delay, or apply it to fewer packets",
			units.Size(int64(min(needed, 1<<62))), units.Size(spare))
	}
	return spare, nil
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
