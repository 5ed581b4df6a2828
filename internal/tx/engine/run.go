package engine

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
)

// A Basis is the running total from which a schedule gives due times.
type Basis int

// The bases.
const (
	Unpaced Basis = iota
	ByPackets
	ByBytes // of payload
	ByTime  // as captured
)

// A Schedule says when each packet is due. The zero Schedule is flat out.
type Schedule struct {
	Basis Basis
	pace.Schedule
	Ramp *pace.Ramp // nil for a level rate
	// Burst, if it is not 0, makes so many packets due together. The basis must be ByPackets.
	Burst uint64
	// LoopGap is the ns that are added between passes, also flat out. It excludes a Ramp.
	LoopGap int64
}

func (s *Schedule) shaped() bool { return s.Ramp != nil || s.Burst > 0 || s.LoopGap > 0 }

func (s *Schedule) shapedDue(total uint64) int64 {
	if s.Ramp != nil {
		return s.Ramp.Due(s.Schedule, total)
	}
	return s.Due(total)
}

// A Plan says what one run plays, and how fast.
type Plan struct {
	Places   uint64        // the most that it plays; they count before Shard and Faults
	Duration time.Duration // 0 for no limit
	Schedule Schedule
	CatchUp  float64 // the most that it may speed up after a stall
	// CardPaces says that the senders keep to the schedule, so the loop does not wait.
	CardPaces bool
	Shard     Shard
	Faults    Faults
	// Rules are those by which the feed was marked. The plain ones must be in Faults too.
	Rules       []fault.Rule
	DelayMemory int64 // bytes that delayed packets may take; 0 if no rule delays any
	// WholeSteps lets the run go on past its Duration, to the feed's next boundary.
	WholeSteps bool
	KeepOpen   bool // leave the closing packets to Finish

	// Pause halts the run at each true, until the next false. It needs the real clock.
	Pause <-chan bool

	// Begin is called when all threads are ready, and gives the clock, on which the run
	// starts at 0. Its waits must end when stop is set. An error calls the run off.
	// Under ByTime, lead is added to the time of every packet.
	Begin func(stop *pace.Stop) (clock pace.Clock, lead uint64, err error)
}

// A run is what all workers share while they play a plan. Times are ns on its clock.
type run struct {
	Plan
	playlist feed.Playlist // nil if there are no workers
	start    uint64        // the first place of any worker
	opens    bool          // it begins with the stream's opening packets
	lastDue  int64         // no later packet belongs to the run
	deadline int64         // when to stop, whatever is left

	held   heldPackets   // nil unless packets are reordered
	delays []*delayQueue // for each worker, if packets are delayed
	cpus   workerCPUs
	team   *team // nil unless several threads advance counters

	stop      pace.Stop
	clock     pace.Clock      // nil if the run is called off
	realClock *pace.RealClock // the same, if it is one
	paused    atomic.Bool
	lead      uint64
	virtual   bool // the clock does not follow real time
}

func (e *Engine) newRun(ctx context.Context, plan Plan, workers []*worker) (_ *run, err error) {
	f, backend := e.options.Feed, e.options.Backend
	r := &run{Plan: plan, opens: f.Counters != nil && e.open == nil, lastDue: pace.Never - 1, deadline: pace.Never}
	if duration := min(int64(plan.Duration), pace.Never/2); duration > 0 {
		r.lastDue, r.deadline = duration-1, duration
		if plan.Schedule.Basis != Unpaced { // a packet that is a little late still belongs to the run
			r.deadline += max(duration/100, int64(50*time.Millisecond))
		}
	}
	if len(workers) == 0 {
		return r, nil
	}
	r.cpus = make(workerCPUs, len(workers))
	furthest := e.furthest()
	r.start = furthest
	for _, w := range workers {
		if plan.Shard != e.lastShard { // it has other flows now, which another may have played further
			w.resume = furthest
		}
		r.start = min(r.start, w.resume)
	}
	if f.Counters != nil && len(workers) > 1 {
		r.team = newTeam(len(workers), r.start)
	}
	if plan.Faults.Reorder > 0 || len(plan.Rules) > 0 {
		for _, scratch := range f.Scratch { // the first call may register it, which threads must not do
			if err := backend.Attach(scratch); err != nil {
				return r, err
			}
		}
	}
	if plan.Faults.Reorder > 0 || slices.ContainsFunc(plan.Rules, func(r fault.Rule) bool { return r.Action == fault.Reorder }) {
		r.held = newHeldPackets(f)
	}
	for i := 0; i < len(workers) && plan.DelayMemory > 0; i++ {
		queue, err := newDelayQueue(f, plan.DelayMemory/int64(len(workers)))
		if err != nil {
			return r, err
		}
		r.delays = append(r.delays, queue)
	}
	r.playlist, err = f.Play(ctx, r.start, furthest+plan.Places, len(workers), backend.Attach)
	return r, err
}

func (r *run) close() {
	for _, queue := range r.delays {
		queue.close()
	}
}

// paces reports whether the loop itself waits for due times.
func (r *run) paces() bool { return r.Schedule.Basis != Unpaced && !r.CardPaces }

// result sums up the workers, but for the totals.
func (r *run) result(workers []*worker) Result {
	result := Result{Started: true, Start: r.start}
	for _, w := range workers {
		result.End = max(result.End, w.resume, w.played())
	}
	var began, ended, scheduled, overhang int64
	for i, w := range workers {
		if i == 0 {
			began, scheduled, result.Spare = w.began, w.scheduled, time.Duration(w.waited)
		}
		result.Spare = min(result.Spare, time.Duration(w.waited))
		began, ended, scheduled = min(began, w.began), max(ended, w.ended), min(scheduled, w.scheduled)
		result.Underruns, overhang = result.Underruns+w.underruns, max(overhang, w.overhang)
		if result.Abandoned += w.abandoned; w.outage != nil {
			result.Unconfirmed += w.outage.unconfirmed
		}
		if w.faults != nil {
			result.Faults = result.Faults.plus(w.faults.countsUpTo(w.sender.Completed().Packets, w.taken))
		}
	}
	result.Began = time.Duration(began)
	if r.paces() {
		began = 0 // the schedule counts from the planned start
	}
	result.Elapsed = time.Duration(max(ended-began, 0))
	if r.Schedule.Basis == ByPackets || r.Schedule.Basis == ByBytes {
		scheduled = max(scheduled, 1) // an absurd rate is still a rate
	}
	result.Covered = min(time.Duration(scheduled), result.Elapsed)
	if result.Scheduled = time.Duration(scheduled + overhang); !r.CardPaces { // only a card can run ahead
		result.Scheduled = min(result.Scheduled, result.Elapsed)
	}
	return result
}
