package engine

import (
	"time"

	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

const (
	// A wait shorter than this, in ns, is no time to collect completions or prefetch.
	shortWait = 3000
	// grace is how long a worker that was told to stop may go on sending, in ns.
	grace = int64(100 * time.Millisecond)
	// everythingIsDue stands for the time in a run that waits for no packet.
	everythingIsDue = pace.Never - 1
)

// A gate lets one worker's packets through when they are due, and says when its time is up.
// Times are ns on the run's clock.
type gate struct {
	waiter
	pacer *pace.Pacer
	lag   *lagMeter
	// useSpareTime is called before a longer wait.
	useSpareTime func() error

	paced    bool  // it waits for due times
	deadline int64 // when to stop, whatever is left
	// While finishing, the worker stops only at stopAt, which is set when it is told to stop.
	finishing bool
	stopAt    int64

	lastDue int64      // of the last packet that was let through
	waited  int64      // how long the pacer let nothing through
	gained  peakFeeder // of the lag that it makes up
}

// horizon is the time up to which packets are due.
func (g *gate) horizon() int64 {
	if g.paced {
		return g.now
	}
	return everythingIsDue
}

// mustStop reads the clock, and reports whether the run was stopped or its time is up.
func (g *gate) mustStop() bool {
	g.readClock()
	told := g.stop.IsSet() || g.now >= g.deadline
	if told && g.finishing {
		g.stopAt = min(g.stopAt, g.now+grace)
		return g.now >= g.stopAt
	}
	return told
}

// admit waits for the batch's next packet, and marks those that are due as ready. It marks
// none if the run must stop.
func (g *gate) admit(b *batch, bursts bool) (err error) {
	due := b.dues[b.ready]
	switch {
	case g.now >= g.deadline:
		return nil
	case due-g.now <= shortWait:
		g.waitUntil(due)
	default:
		g.now = g.clock.Now()
	}
	horizon := g.now
	// The rest of a burst is not late, however long the burst takes.
	inBurst := bursts && due == g.lastDue
	if inBurst {
		horizon = due
	} else if !g.pacer.OnTime(g.now, due) {
		if horizon, err = g.awaitPacer(due, b.packets[b.ready]); horizon < due {
			return err
		}
	}
	for b.ready < b.length && b.dues[b.ready] <= horizon {
		b.ready++
	}
	g.lastDue = b.dues[b.ready-1]
	if g.pacer.Behind() && !inBurst {
		g.pacer.Played(g.now, g.lastDue)
		g.gained.note(g.now, g.lastDue-g.now)
	}
	return nil
}

// awaitPacer waits until the pacer admits the next packet, and returns the latest due
// time that it admits. That is less than due if the run must stop.
func (g *gate) awaitPacer(due int64, next *slab.Packet) (int64, error) {
	for {
		horizon, wake := g.pacer.Admit(g.now, due)
		if stall := g.pacer.Stall(); stall > pace.Slack && g.crowd != nil {
			g.crowd.Stalled(g.now, stall)
		}
		g.lag.note(g.now, due)
		if horizon >= due {
			return horizon, nil
		}
		if wake-g.now > shortWait && !g.virtual {
			if err := g.useSpareTime(); err != nil {
				return horizon, err
			}
			g.shareGap(wake - g.now)
			next.Prefetch()
		}
		before := g.now
		g.waitUntil(wake)
		g.waited += g.now - before
		if g.now < wake {
			return horizon, nil
		}
	}
}
