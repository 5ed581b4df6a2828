package engine

import (
	"context"
	"time"

	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
)

// A Plan says what one run plays, and how fast.
type Plan struct {
	Places   uint64        // the most that it plays; they count before Division and Rules
	Duration time.Duration // 0 for no limit
	Schedule Schedule
	// CatchUp is the most that it speeds up after a lone stall, or after any if that is hard.
	CatchUp     float64
	HardCatchUp bool
	// CardPaces says that the senders keep to the schedule, so the loop does not wait.
	CardPaces bool
	Division  Division

	// Rules begin with those by which the feed was marked.
	Rules       []*fault.Rule
	Seed        uint64
	DelayMemory int64      // bytes that delayed packets may take
	FaultLog    *fault.Log // may be nil, unless Commanded

	// WholeSteps lets the run go on past its Duration or Places, to the feed's next boundary.
	WholeSteps bool
	KeepOpen   bool // leave the closing packets to Finish

	// Steered lets Amend suspend and resume the run, and Commanded lets it make any change.
	// A run that begins Suspended waits for it.
	Steered, Commanded, Suspended bool
}

func (p *Plan) mayHaveFaults() bool { return len(p.Rules) > 0 || p.Commanded }

// A run is what all workers share while they play a plan. Times are ns on its clock.
type run struct {
	Plan
	workers  []*worker
	playlist feed.Playlist // nil if there are no workers
	start    uint64        // the first place of any worker
	opens    bool          // it begins with the stream's opening packets
	lastDue  int64         // no later packet belongs to the run
	deadline int64         // when to stop, whatever is left

	cpus workerCPUs
	team *team // nil unless several threads advance counters, share a flow or take commands
	helm helm
	// faultyHeaps is nil unless the packets of a heap go to several threads, and may have faults.
	faultyHeaps *heapSet

	sent peakMeter // of packets
	stop pace.Stop

	// These are set when it starts.
	clock     pace.Clock
	realClock *pace.RealClock // the same, if it is one
	virtual   bool            // the clock does not follow real time
	lead      uint64
}

func (e *Engine) newRun(ctx context.Context, plan Plan) (r *run, err error) {
	f, workers := e.options.Feed, e.workers[:plan.Division.Threads]
	r = &run{Plan: plan, workers: workers, cpus: make(workerCPUs, len(workers)), opens: f.Counters != nil && e.open == nil,
		lastDue: pace.Never - 1, deadline: pace.Never, helm: helm{rules: plan.Rules, suspended: plan.Suspended, ended: make(chan struct{})}}
	if plan.Suspended {
		r.helm.startDelay.Store(-1)
	}
	if duration := min(int64(plan.Duration), pace.Never/2); duration > 0 {
		r.lastDue, r.deadline = duration-1, duration
		if plan.Schedule.Basis != Unpaced { // a packet that is a little late still belongs to the run
			r.deadline += max(duration/100, int64(50*time.Millisecond))
		}
	}
	if len(workers) == 0 {
		close(r.helm.ended)
		return r, nil
	}
	furthest := e.Place()
	r.start = furthest
	for _, w := range workers {
		if plan.Division != e.lastDivision { // it has other flows now, which another may have played further
			w.resume = furthest
		}
		r.start = min(r.start, w.resume)
	}
	if plan.WholeSteps && plan.Places < pace.Never {
		r.Places = f.NextBoundary(furthest+plan.Places) - furthest
	}
	if len(workers) > 1 && (f.Counters != nil || plan.Division.ThreadsBy != Flows || plan.Commanded) {
		r.team = newTeam(len(workers), r.start)
	}
	if plan.Division.ThreadsBy == Packets && plan.mayHaveFaults() {
		r.faultyHeaps = new(heapSet)
	}
	for _, w := range workers {
		if err := w.join(r); err != nil {
			return r, err
		}
	}
	r.playlist, err = f.Play(ctx, r.start, furthest+r.Places, len(workers), e.options.Backend.Attach)
	return r, err
}

// A Result says what a run did. It counts only packets that have left.
type Result struct {
	Progress
	// Abandoned packets were begun, but the run was stopped before they could be sent.
	Abandoned uint64
	// Began is when the first thread started, on the run's clock.
	Began time.Duration
	// Scheduled is how long the packets that were played should have taken.
	Elapsed, Scheduled time.Duration
	ScheduleEnd        time.Duration // the due time of the first packet that was not played
	Spare              time.Duration // the least that any thread waited for the pacer
	// PeakPackets is the most that it sent in any PeakWindow, and PeakGain the most lag that
	// any thread made up in one.
	PeakPackets uint64
	PeakGain    time.Duration
	Faults      FaultCounts
	Start, End  uint64 // the first place, and the one after the furthest that was played
	Underruns   uint64 // times that packets were late because the feed was behind
}

// result sums up the workers, but for the Progress.
func (r *run) result() Result {
	result := Result{Start: r.start}
	if len(r.workers) == 0 {
		return result
	}
	first := r.workers[0]
	all, spare := first.outcome, first.gate.waited
	for _, w := range r.workers {
		o := &w.outcome
		all.began, all.ended = min(all.began, o.began), max(all.ended, o.ended)
		all.scheduleEnd, all.finished = min(all.scheduleEnd, o.scheduleEnd), max(all.finished, o.finished)
		all.delayTail, spare = max(all.delayTail, o.delayTail), min(spare, w.gate.waited)
		result.End = max(result.End, w.resume, w.cursor.place())
		result.Underruns += o.underruns
		result.PeakGain = max(result.PeakGain, time.Duration(w.gate.gained.meter.peak()))
		if w.faults != nil {
			result.Abandoned += w.faults.abandoned
			result.Faults = result.Faults.plus(w.faults.tally.countsUpTo(w.outlet.completed(), w.outlet.taken))
		}
	}
	result.Began, result.Spare = time.Duration(all.began+r.startDelay()), time.Duration(spare)
	result.PeakPackets = uint64(r.sent.peak())
	if r.FaultLog != nil {
		suspended := r.frozen()
		r.FaultLog.EndRun(all.scheduleEnd, all.late+suspended, max(all.finished, min(all.scheduleEnd, all.ended))+suspended)
	}
	if all.paced {
		all.began = 0 // the schedule counts from the planned start
	}
	result.Elapsed = time.Duration(max(all.ended-all.began, 0))
	if basis := first.timeline.Basis; basis == ByPackets || basis == ByBytes {
		all.scheduleEnd = max(all.scheduleEnd, 1) // an absurd rate is still a rate
	}
	result.ScheduleEnd = min(time.Duration(all.scheduleEnd), result.Elapsed)
	result.Scheduled = time.Duration(all.scheduleEnd + all.delayTail - all.forgiven)
	if !r.CardPaces { // only a card can run ahead
		result.Scheduled = min(result.Scheduled, result.Elapsed)
	}
	return result
}
