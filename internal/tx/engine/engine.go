// Package engine is the send loop. Each thread has a worker, which leads the feed's
// packets through its parts, a batch at a time:
//
//	cursor -> dealer -> faultStage -> advancer -> gate -> regrouper -> outlet
//
// The first four prepare the batch, ahead of its time, which a timeline gives. Each part
// owns its state. The loop allocates nothing.
package engine

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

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

// An Engine plays one feed through one back end. Only Progress and Amend may be called
// while a run goes on.
type Engine struct {
	options Options
	workers []*worker

	// Where counters advance, a run continues the one before.
	lastDivision Division
	open         []dealer // those of the last run, until the stream is closed

	mu      sync.Mutex
	before  Progress            // the workers' progress before the current run
	current atomic.Pointer[run] // nil until it has started
}

// New makes a worker for each of the back end's senders.
func New(options Options) *Engine {
	e := &Engine{options: options}
	for i, sender := range options.Backend.Senders() {
		w := &worker{index: i, options: &e.options, outlet: newOutlet(sender, options.Link)}
		if options.Regroup {
			w.regrouper = new(regrouper)
		}
		e.workers = append(e.workers, w)
	}
	return e
}

// Place is the one up to which any worker has played, if counters advance.
func (e *Engine) Place() (place uint64) {
	for _, w := range e.workers {
		place = max(place, w.resume)
	}
	return place
}

// Seek lets an open stream go on from a place that an earlier program has played up to.
func (e *Engine) Seek(place uint64) {
	e.open = []dealer{{Division: Whole}}
	for _, w := range e.workers {
		w.resume = place
	}
}

// Reopen makes the next run send the stream's opening packets again.
func (e *Engine) Reopen() { e.open = nil }

// SkipToNextPass leaves out the rest of a pass that the last run began.
func (e *Engine) SkipToNextPass() {
	packets := e.options.Feed.Packets
	pass := (e.Place() + packets - 1) / packets
	for _, w := range e.workers {
		w.resume = pass * packets
	}
}

// A Run is a plan whose threads are ready. Either Start or Cancel must follow.
type Run struct {
	engine   *Engine
	run      *run
	gate     chan struct{} // closed to let the threads go
	threads  sync.WaitGroup
	failures []error
}

// Prepare starts a thread for each worker, and waits until a streamed feed has filled its slabs.
func (e *Engine) Prepare(ctx context.Context, plan Plan) (*Run, error) {
	r, err := e.newRun(ctx, plan)
	prepared := &Run{engine: e, run: r, gate: make(chan struct{}), failures: make([]error, len(r.workers))}
	if err == nil {
		e.resetProgress()
		err = prepared.startThreads()
	}
	if err != nil {
		_ = prepared.Cancel() // the first error is the one to tell
		return nil, err
	}
	return prepared, nil
}

func (p *Run) startThreads() error {
	var ready sync.WaitGroup
	ready.Add(len(p.run.workers))
	for i, w := range p.run.workers {
		p.threads.Go(func() {
			p.failures[i] = thread.Dedicate(p.engine.options.CPUs, i)
			p.run.cpus[i].Store(thread.CPU())
			ready.Done()
			<-p.gate
			if p.run.clock != nil {
				p.failures[i] = w.play()
			}
		})
	}
	ready.Wait()
	return cmp.Or(p.failures...)
}

// Stop is what must end the waits of the run's clock.
func (p *Run) Stop() *pace.Stop { return &p.run.stop }

// Cancel calls the run off. It returns any error of reading the feed.
func (p *Run) Cancel() error {
	close(p.gate)
	return p.release()
}

// release waits for the threads, and frees what the run had.
func (p *Run) release() (feedErr error) {
	p.threads.Wait()
	for _, w := range p.run.workers {
		w.faultStage.close()
	}
	if p.run.playlist == nil {
		return nil
	}
	return p.run.playlist.Stop()
}

// Start lets all threads go, on a clock on which the run starts at 0. Under ByTime, lead is
// added to the time of every packet. Wait must follow.
func (p *Run) Start(clock pace.Clock, lead uint64) {
	r := p.run
	r.clock, r.lead = clock, lead
	_, r.virtual = clock.(*pace.VirtualClock)
	r.realClock, _ = clock.(*pace.RealClock)
	if r.realClock != nil {
		r.realClock.RawSleeps = p.engine.options.Realtime
	}
	if r.realClock != nil && r.Suspended {
		r.realClock.FreezeAtStart()
	}
	p.engine.current.Store(r)
	close(p.gate)
}

// Wait returns when every packet has left. The end of the context stops the run, and is no
// error. The first thread to fail stops the others, and the engine cannot be used again.
func (p *Run) Wait(ctx context.Context) (Result, error) {
	e, r := p.engine, p.run
	defer context.AfterFunc(ctx, r.stop.Set)()
	feedErr := p.release()
	result, err := r.result(), cmp.Or(p.failures...)
	if counters := e.options.Feed.Counters; counters != nil && len(r.workers) > 0 {
		e.lastDivision, e.open = r.Division, nil
		for _, w := range r.workers {
			w.resume = max(w.resume, w.cursor.place())
			e.open = append(e.open, w.dealer)
			counters.Stamp = max(counters.Stamp, w.advancer.stamp)
		}
	}
	if err == nil && (!r.KeepOpen || feedErr != nil) {
		err = e.closeStream()
	}
	result.Progress = e.Progress()
	return result, cmp.Or(err, feedErr)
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
		w.dealer = dealers[i]
		w.advancer = advancer{counters: f.Counters, outlet: w.outlet, stamp: f.Counters.Stamp}
		err := w.sendOutsidePasses(f.Counters.Closing, (max(e.Place(), 1)-1)/f.Packets)
		if err == nil {
			err = w.outlet.drain()
		}
		w.outlet.publish()
		if err != nil {
			return err
		}
	}
	return nil
}
