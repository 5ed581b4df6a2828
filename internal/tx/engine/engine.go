// Package engine is the send loop. Each thread has a worker, which goes through
// the feed's segments a batch at a time:
//
//	deal -> fault -> advance -> wait until due -> regroup -> send
//
// The first three prepare the batch, ahead of its time. The loop allocates nothing.
package engine

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/thread"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/internal/tx/send"
)

// Options are what an Engine keeps for all its runs.
type Options struct {
	Feed     *feed.Feed
	Backend  send.Backend // with every slab of the feed attached
	Paths    *send.Paths
	Link     Link  // if it is set, runs go on while it is down
	Regroup  bool  // sort the packets that are due by their paths
	CPUs     []int // if there are any, thread i runs on CPUs[i]
	Realtime bool  // threads that pace have real-time priority
}

// An Engine plays one feed through one back end. Only Progress may be called while
// another of its methods runs.
type Engine struct {
	options Options
	workers []*worker

	// Where counters advance, a run continues the one before.
	lastShard Shard
	// open has the dealer of each worker of the last run, until the stream is closed.
	open []*dealer

	mu     sync.Mutex
	before Progress                       // the workers' progress before the current run
	clock  atomic.Pointer[pace.RealClock] // of the current run; may be nil
}

// New makes a worker for each of the back end's senders.
func New(options Options) *Engine {
	e := &Engine{options: options}
	for i, sender := range options.Backend.Senders() {
		e.workers = append(e.workers, newWorker(&e.options, sender, i))
	}
	return e
}

// A Result says what a run did. It counts only packets that have left.
type Result struct {
	Started bool // if not, nothing else is set
	Progress
	// Abandoned packets were begun, but the run was stopped before they could be sent.
	// Unconfirmed ones count as sent, and left just before the link was seen to be down.
	Abandoned, Unconfirmed uint64
	// Began is when the first thread started, on the run's clock.
	Began time.Duration
	// Scheduled is how long the packets that were played should have taken.
	Elapsed, Scheduled time.Duration
	Covered            time.Duration // the same, without the wait for delayed packets at the end
	Spare              time.Duration // the least that any thread waited for the pacer
	Faults             FaultCounts
	Start, End         uint64 // the first place, and the one after the furthest that was played
	Underruns          uint64 // times that packets were late because the feed was behind
}

// Threads is the number of threads that have a flow to send in a shard.
func (e *Engine) Threads(shard Shard) int {
	flows := e.options.Feed.Flows
	switch {
	case e.options.Feed.OnePass: // more flows may turn up
		return len(e.workers)
	case shard.ByFlow && shard.Count > 0:
		flows = (flows - shard.Index + shard.Count - 1) / shard.Count
	}
	return min(flows, len(e.workers))
}

// Run plays a plan, and returns when every packet has left. The end of the context
// stops it, and is no error once it has started. After an error in a run that has
// started, the engine cannot be used again.
func (e *Engine) Run(ctx context.Context, plan Plan) (Result, error) {
	workers := e.workers[:e.Threads(plan.Shard)]
	r, err := e.newRun(ctx, plan, workers)
	defer r.close()
	if err != nil {
		return Result{}, err
	}
	e.resetProgress()
	var feedErr error
	if err = e.playAll(ctx, r, workers); r.playlist != nil {
		feedErr = r.playlist.Stop()
	}
	if r.clock == nil {
		return Result{}, cmp.Or(err, feedErr)
	}
	result := r.result(workers)
	if e.options.Feed.Counters != nil && len(workers) > 0 {
		e.lastShard, e.open = plan.Shard, nil
		for _, w := range workers {
			w.resume, e.open = max(w.resume, w.played()), append(e.open, w.dealer)
		}
	}
	if err == nil && (!plan.KeepOpen || feedErr != nil) {
		err = e.closeStream()
	}
	err = cmp.Or(err, feedErr)
	result.Progress = e.Progress()
	return result, err
}

// furthest is the place up to which any worker has played, if counters advance.
func (e *Engine) furthest() (place uint64) {
	for _, w := range e.workers {
		place = max(place, w.resume)
	}
	return place
}

// SkipToNextPass leaves out the rest of a pass that the last run began, and returns the
// number of the pass with which the next run starts.
func (e *Engine) SkipToNextPass() uint64 {
	packets := e.options.Feed.Packets
	pass := (e.furthest() + packets - 1) / packets
	for _, w := range e.workers {
		w.resume = pass * packets
	}
	return pass
}

// playAll starts a thread for each worker, lets them all go at one time, and
// returns when they are done. The first to fail stops the others.
func (e *Engine) playAll(ctx context.Context, r *run, workers []*worker) error {
	defer context.AfterFunc(ctx, r.stop.Set)()
	var ready, done sync.WaitGroup
	gate, failures := make(chan struct{}), make([]error, len(workers))
	ready.Add(len(workers))
	for i, w := range workers {
		if w.join(r, len(workers)); e.options.Realtime {
			w.priority = thread.NewPriority()
		}
		done.Go(func() {
			failures[i] = thread.Dedicate(e.options.CPUs, i)
			r.cpus[i].Store(thread.CPU())
			ready.Done()
			if <-gate; r.clock != nil {
				failures[i] = w.play()
			}
		})
	}
	ready.Wait()
	err := cmp.Or(failures...)
	if err == nil {
		r.clock, r.lead, err = r.Begin(&r.stop)
		_, r.virtual = r.clock.(*pace.VirtualClock)
		r.realClock, _ = r.clock.(*pace.RealClock)
		if r.realClock != nil {
			r.realClock.RawSleeps = e.options.Realtime
		}
		e.clock.Store(r.realClock)
	}
	if r.Pause != nil && r.realClock != nil {
		var following sync.WaitGroup
		pausable, cancel := context.WithCancel(ctx)
		following.Go(func() { r.followPauses(pausable.Done()) })
		defer following.Wait()
		defer cancel()
	}
	close(gate)
	done.Wait()
	return cmp.Or(err, cmp.Or(failures...))
}

// Finish sends the packets that end a stream which runs with KeepOpen left open.
func (e *Engine) Finish() (send.Totals, error) {
	e.resetProgress()
	err := e.closeStream()
	return e.Progress().Sent, err
}

// closeStream sends the closing packets, advanced as the last pass was.
func (e *Engine) closeStream() error {
	dealers, f := e.open, e.options.Feed
	e.open = nil
	for i, w := range e.workers[:len(dealers)] {
		err := w.sendNow(f.Counters.Closing, dealers[i], (max(e.furthest(), 1)-1)/f.Packets)
		if err == nil {
			err = w.drain()
		}
		if w.publishProgress(); err != nil {
			return err
		}
	}
	return nil
}
