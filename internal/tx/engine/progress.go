package engine

import (
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/internal/tx/send"
)

// Progress is how far the current run has come.
type Progress struct {
	Sent   send.Totals
	Unsent uint64 // packets, because the link was down
	// Lag is how far the slowest thread is behind the schedule, or 0 if that is within pace.Slack.
	Lag, LongestLag time.Duration
	Suspended       time.Duration // by commands, in all
}

// Progress may be called from any goroutine.
func (e *Engine) Progress() Progress {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := e.totals()
	now.Sent, now.Unsent = now.Sent.Minus(e.before.Sent), now.Unsent-e.before.Unsent
	if r := e.current.Load(); r != nil {
		now.Suspended = time.Duration(max(r.frozen()-r.startDelay(), 0))
	}
	return now
}

func (e *Engine) resetProgress() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.before = e.totals()
	e.current.Store(nil)
	for _, w := range e.workers {
		w.lag.latest.Store(0)
		w.lag.longest.Store(0)
	}
}

func (e *Engine) totals() (all Progress) {
	for _, w := range e.workers {
		all.Sent = all.Sent.Plus(send.Totals{Packets: w.outlet.packets.Load(), Bytes: w.outlet.bytes.Load()})
		all.Unsent += w.outlet.unsent.Load()
		all.Lag = max(all.Lag, time.Duration(w.lag.latest.Load()))
		all.LongestLag = max(all.LongestLag, time.Duration(w.lag.longest.Load()))
	}
	return all
}

// A lagMeter shows other goroutines how far a worker is behind in the current run, in ns.
type lagMeter struct{ latest, longest atomic.Int64 }

// note is given the due time of the next packet.
func (m *lagMeter) note(now, due int64) {
	lag := now - due
	if lag <= pace.Slack {
		lag = 0
	}
	if lag != m.latest.Load() {
		m.latest.Store(lag)
		m.longest.Store(max(lag, m.longest.Load()))
	}
}
