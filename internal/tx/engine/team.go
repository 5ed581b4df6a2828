package engine

import (
	"math"
	"sync"
	"sync/atomic"
)

// maxLead is how many places one worker of a team may be ahead of another.
const maxLead = 8192

// A team keeps the workers of a run level. Then its flows
// stay in step, and all end at one place, unless the link is too slow for catching up.
type team struct {
	places  []sharedPlace // for each worker, that of its first packet that is not yet sent
	opening sync.WaitGroup
	playing sync.WaitGroup
	mu      sync.Mutex
	end     uint64
}

// A sharedPlace has a cache line to itself.
type sharedPlace struct {
	atomic.Uint64
	_ [56]byte
}

func newTeam(workers int, start uint64) *team {
	t := &team{places: make([]sharedPlace, workers)}
	t.opening.Add(workers)
	t.playing.Add(workers)
	for worker := range workers {
		t.report(worker, start)
	}
	return t
}

// report does nothing on a nil team.
func (t *team) report(worker int, place uint64) {
	if t != nil {
		t.places[worker].Store(place)
	}
}

func (t *team) slowest() uint64 {
	slowest := uint64(math.MaxUint64)
	for i := range t.places {
		slowest = min(slowest, t.places[i].Load())
	}
	return slowest
}

// awaitOpening returns once every worker has called it.
func (t *team) awaitOpening() {
	t.opening.Done()
	t.opening.Wait()
}

// agreeOnEnd waits until all workers have stopped, and returns the furthest place that
// any has played up to.
func (t *team) agreeOnEnd(worker int, played uint64) uint64 {
	t.report(worker, math.MaxUint64)
	t.mu.Lock()
	t.end = max(t.end, played)
	t.mu.Unlock()
	t.playing.Done()
	t.playing.Wait()
	return t.end
}

// keepLevel waits while the worker is too far ahead of its team. It returns the index
// in the segment up to which it may play.
func (w *worker) keepLevel() (limit int, err error) {
	c, team := &w.cursor, w.run.team
	if team == nil || w.gate.finishing {
		return c.limit, nil
	}
	team.report(w.index, c.place())
	for {
		if lead := c.place() - team.slowest(); lead < maxLead {
			return min(c.limit, c.next+int(maxLead-lead)), nil
		}
		if err := w.useSpareTime(); err != nil || w.gate.mustStop() {
			return c.next, err
		}
		w.gate.nap(napTime)
	}
}
