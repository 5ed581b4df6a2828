package engine

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/internal/tx/send"
)

// progress is what a worker shows to other goroutines. The counts are over its life.
type progress struct {
	packets, bytes, unsent atomic.Uint64
	lag, longestLag        atomic.Int64 // in ns, in the current run
	covered                atomic.Int64 // likewise; pace.Never until it has played its last place
}

// Progress is how far the current run has come.
type Progress struct {
	Sent   send.Totals
	Unsent uint64 // packets, because the link was down
	// Lag is how far the slowest thread is behind the schedule, or 0 if that is within pace.Slack.
	Lag, LongestLag time.Duration
	Paused          time.Duration
}

// HasEndedBefore reports whether the current run's schedule is known to end before that time.
// Any goroutine may call it.
func (e *Engine) HasEndedBefore(at time.Duration) bool {
	return slices.ContainsFunc(e.workers, func(w *worker) bool { return w.progress.covered.Load() <= int64(at) })
}

// Progress may be called from any goroutine.
func (e *Engine) Progress() Progress {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := e.totals()
	now.Sent, now.Unsent = now.Sent.Minus(e.before.Sent), now.Unsent-e.before.Unsent
	if clock := e.clock.Load(); clock != nil {
		now.Paused = clock.Frozen()
	}
	return now
}

func (e *Engine) resetProgress() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.before = e.totals()
	e.clock.Store(nil)
	for _, w := range e.workers {
		w.progress.lag.Store(0)
		w.progress.longestLag.Store(0)
		w.progress.covered.Store(pace.Never)
	}
}

func (e *Engine) totals() (all Progress) {
	for _, w := range e.workers {
		p := &w.progress
		all = Progress{all.Sent.Plus(send.Totals{Packets: p.packets.Load(), Bytes: p.bytes.Load()}), all.Unsent + p.unsent.Load(),
			max(all.Lag, time.Duration(p.lag.Load())), max(all.LongestLag, time.Duration(p.longestLag.Load())), 0}
	}
	return all
}

// publishProgress also gives back the segments whose packets have left.
func (w *worker) publishProgress() {
	completed := w.sender.Completed()
	if completed.Packets != w.published { // a store costs as much as a post
		sent := completed
		if w.published = completed.Packets; w.outage != nil {
			sent = sent.Minus(w.outage.unsent)
			w.progress.unsent.Store(w.outage.unsent.Packets - w.outage.unsentCopies)
		}
		w.progress.packets.Store(sent.Packets)
		w.progress.bytes.Store(sent.Bytes)
	}
	for ends := w.segmentEnds; len(ends) > 0 && w.released < w.finished && ends[w.released%uint64(len(ends))] <= completed.Packets; w.released++ {
		w.run.playlist.Release(w.released)
	}
}

// publishLagAt is given the index of the batch's next packet. Within a burst, the run is
// behind only if that would be late at the mean rate too.
func (w *worker) publishLagAt(k int) {
	due := w.batch.dues[k]
	if w.run.Schedule.Burst > 0 {
		due = max(due, w.evenDue(w.indexOf(k)))
	}
	w.publishLag(due)
}

// publishLag is given the due time of the next packet.
func (w *worker) publishLag(due int64) {
	lag := w.now - due
	if lag <= pace.Slack {
		lag = 0
	}
	if lag != w.progress.lag.Load() {
		w.progress.lag.Store(lag)
		w.progress.longestLag.Store(max(lag, w.progress.longestLag.Load()))
	}
}
