package engine

import (
	"errors"
	"math/big"
	"sync"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// All times are in ns.
const (
	// lookahead is how long before their time a steered run may prepare packets, which no
	// change can then reach.
	lookahead = int64(2 * time.Millisecond)
	// longestDoze is how long it may wait without looking for a change.
	longestDoze = int64(5 * time.Millisecond)
	// suspendedNap is the same while it is suspended.
	suspendedNap = int64(time.Millisecond)
)

// ErrEnded says that a change came too late for the run.
var ErrEnded = errors.New("the run has ended")

// A Change amends the plan of a run, from one place on.
type Change struct {
	Suspend, Resume bool
}

// An Adoption says where and when a change took effect.
type Adoption struct {
	Place uint64
}

// An amendment is a change on its way to the workers.
type amendment struct {
	Change
	place    uint64
	addUnits uint64 // to the stamp

	mu      sync.Mutex
	waiting int           // workers that have yet to adopt it
	adopted chan struct{} // closed by the last
}

// A helm is what the workers of a run share in order to be steered.
type helm struct {
	changing sync.Mutex // held for the whole of one change
	// suspendedBefore is how long earlier suspensions lasted. It is negative unless the run is suspended now.
	suspendedBefore time.Duration
	ended           chan struct{} // closed when the first worker takes no more changes
	end             sync.Once
}

// steering is one worker's part in that.
type steering struct {
	// mu is held while a batch is prepared, so that a change finds a place that no worker has passed.
	mu       sync.Mutex
	prepared uint64 // the place up to which it has
	pending  atomic.Pointer[amendment]

	suspended bool
	gapKeptAt uint64 // the place before which an unpaced run last waited out the loop gap
	gapEnds   int64
}

func (s *steering) reset(place uint64) {
	s.prepared, s.suspended, s.gapKeptAt, s.gapEnds = place, false, place, 0
	s.pending.Store(nil)
}

func (r *run) endSteering() { r.helm.end.Do(func() { close(r.helm.ended) }) }

func (r *run) steeringHasEnded() bool {
	select {
	case <-r.helm.ended:
		return true
	default:
		return false
	}
}

// suspended is how long the run's clock has stood still, in ns.
func (r *run) suspended() int64 {
	if r.realClock == nil {
		return 0
	}
	return int64(r.realClock.Frozen())
}

// Amend makes a change in the current run, whose plan must be Steered. All threads adopt it at the
// first boundary that none has passed, and then Amend returns. Any goroutine may call it.
func (e *Engine) Amend(change Change) (Adoption, error) {
	r := e.current.Load()
	if r == nil {
		return Adoption{}, ErrEnded
	}
	h := &r.helm
	h.changing.Lock()
	defer h.changing.Unlock()
	a := &amendment{Change: change, waiting: len(r.workers), adopted: make(chan struct{})}
	switch isSuspended := h.suspendedBefore >= 0; {
	case change.Suspend && !isSuspended:
		h.suspendedBefore = time.Duration(r.suspended())
	case change.Resume && isSuspended:
		a.addUnits = e.restartClock(r)
		h.suspendedBefore = -1
	}
	for _, w := range r.workers {
		w.steering.mu.Lock()
		a.place = max(a.place, w.steering.prepared)
	}
	a.place = e.options.Feed.NextBoundary(a.place)
	for _, w := range r.workers {
		w.steering.pending.Store(a)
		w.steering.mu.Unlock()
	}
	select {
	case <-a.adopted:
		return Adoption{Place: a.place}, nil
	case <-h.ended:
		return Adoption{}, ErrEnded
	}
}

// restartClock ends a suspension, once the workers have had time to wake. A live stream stays
// suspended for a whole number of its units, and restartClock returns how many.
func (e *Engine) restartClock(r *run) (units uint64) {
	if r.realClock == nil {
		return 0
	}
	length := r.realClock.Frozen() - r.helm.suspendedBefore + time.Duration(2*suspendedNap)
	if clock := e.options.Feed.Clock(); clock.Live() {
		unit := clock.Seconds(clock.Unit)
		unit.Mul(unit, big.NewRat(1e9, 1))
		units = stream.Ceiling(new(big.Rat).Quo(big.NewRat(int64(length), 1), unit)).Uint64()
		length = time.Duration(stream.Ceiling(unit.Mul(unit, stream.Fraction(units, 1))).Int64())
	}
	r.realClock.ThawAfter(r.helm.suspendedBefore + length)
	return units
}

// prepareSteered is prepareBatch for any run. It ends the batch where a change or a loop gap comes.
func (w *worker) prepareSteered(limit int) (err error) {
	c, s := &w.cursor, &w.steering
	if w.gate.finishing {
		return w.prepareBatch(limit)
	}
	if w.run.Steered {
		if err := w.adoptIfReached(); err != nil {
			return err
		}
		limit, err = w.lookAhead(min(limit, c.limit))
	}
	if err == nil && !w.gate.paced && w.timeline.LoopGap > 0 {
		limit, err = w.keepLoopGap(limit)
	}
	if err != nil || w.batch.sent < w.batch.length { // a delayed packet may be left
		return err
	}
	if !w.run.Steered {
		return w.prepareBatch(limit)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.pending.Load(); a != nil {
		limit = c.next + int(min(uint64(limit-c.next), a.place-c.place()))
	}
	err = w.prepareBatch(limit)
	s.prepared = max(s.prepared, c.place())
	return err
}

// lookAhead returns the index of the first packet that is too early to prepare. If that is the
// next, it dozes first.
func (w *worker) lookAhead(limit int) (int, error) {
	c, g := &w.cursor, &w.gate
	if g.stop.IsSet() {
		return c.next, nil
	}
	if !g.paced || c.next >= limit {
		return limit, nil
	}
	horizon := g.now + lookahead
	limit = w.timeline.firstAfter(horizon, &c.segment, c.next, min(limit, c.next+maxBatch*w.dealer.sharers()), true)
	if limit > c.next {
		return limit, nil
	}
	w.run.team.report(w.index, c.place())
	if err := w.sendDelayedUpTo(horizon); err != nil {
		return limit, err
	}
	wake := w.timeline.due(&c.segment, c.next)
	if w.faults != nil {
		wake = min(wake, w.faults.delays.nextDue())
	}
	err := w.useSpareTime()
	g.doze(min(max(wake-lookahead/2-g.clock.Now(), 0), longestDoze))
	return limit, err
}

// keepLoopGap holds an unpaced run between two passes. It returns the index at which the next batch must end.
func (w *worker) keepLoopGap(limit int) (int, error) {
	c, g, s := &w.cursor, &w.gate, &w.steering
	place, perPass := c.place(), w.timeline.perPass
	if place%perPass == 0 && place > s.gapKeptAt && c.next < limit {
		if err := w.settle(); err != nil {
			return c.next, err
		}
		g.readClock()
		s.gapKeptAt, s.gapEnds = place, g.now+w.timeline.LoopGap
	}
	switch left := min(s.gapEnds, g.deadline) - g.now; {
	case left <= 0:
		return min(limit, c.next+int(perPass-place%perPass)), nil
	case w.run.Steered && left > 2*longestDoze:
		g.doze(longestDoze)
	default:
		g.waitUntil(g.now + left)
	}
	return c.next, nil
}

// adoptIfReached adopts a change whose place has come. While the run is suspended, it waits for the next.
func (w *worker) adoptIfReached() error {
	s, g := &w.steering, &w.gate
	for {
		if a := s.pending.Load(); a != nil && a.place <= w.cursor.place() {
			if err := w.adopt(a); err != nil {
				return err
			}
		}
		if !s.suspended {
			return nil
		}
		if g.stop.IsSet() || w.run.steeringHasEnded() {
			s.suspended = false
			if g.realClock != nil {
				g.realClock.Thaw()
			}
			return nil
		}
		g.nap(suspendedNap)
	}
}

func (w *worker) adopt(a *amendment) error {
	s, g := &w.steering, &w.gate
	if a.Suspend {
		s.suspended = true
		w.run.team.report(w.index, w.cursor.place())
		if err := w.settle(); err != nil {
			return err
		}
	}
	if a.Resume && s.suspended {
		s.suspended = false
		g.waitUntil(g.now) // the clock may have been set back
		if a.addUnits > 0 {
			w.advancer.stamp = stream.StampOf(w.advancer.stamp.Units() + a.addUnits)
		}
	}
	s.pending.Store(nil)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.waiting--
	if a.waiting > 0 {
		return nil
	}
	if a.Suspend && g.realClock != nil {
		g.realClock.Freeze()
	}
	close(a.adopted)
	return nil
}
