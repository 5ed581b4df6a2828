package engine

import (
	"errors"
	"math/big"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/tx/fault"
)

// ErrEnded says that a change came too late for the run.
var ErrEnded = errors.New("the run has ended")

// A Change amends the plan of a run, from one place on. All but Suspend and Resume need Plan.Commanded.
type Change struct {
	Schedule *Schedule // nil keeps it. A new one keeps the LoopGap.
	// AddRule counts the rule's times from that place.
	AddRule    *fault.Rule
	ClearRules bool
	// While a run is suspended, its clock stands still.
	Suspend, Resume bool
	Stop            bool
}

// An Adoption says where and when a change took effect.
type Adoption struct {
	Packet uint64        // its place in the run
	Time   time.Duration // after the run's start, with any suspensions
	// Timestamp is the true time in the packet at that place, if it has one.
	Timestamp    loop.Reading
	HasTimestamp bool
}

// An amendment is a change on its way to the workers.
type amendment struct {
	Change
	place    uint64
	chooser  fault.Chooser // if the rules change
	addUnits uint64        // to the stamp

	mu       sync.Mutex
	adopters int
	// The first adopter sets these for all.
	due, forgiven int64
	adoption      Adoption
	adopted       chan struct{} // closed by the last
}

// A helm is what the workers of a run share in order to be steered.
type helm struct {
	changing sync.Mutex // held for the whole of one change; it guards the next three
	rules    []*fault.Rule
	// suspendedBefore is how long the clock had stood still before the current suspension.
	suspendedBefore time.Duration
	suspended       bool

	// startDelay is how long a run that began suspended stayed so, or -1 until that is known.
	startDelay atomic.Int64
	finishing  atomic.Int32  // workers that take no more changes
	ended      chan struct{} // closed when that is all of them
}

// frozen is how long the run's clock has stood still, in ns.
func (r *run) frozen() int64 {
	if r.realClock == nil {
		return 0
	}
	return int64(r.realClock.Frozen())
}

// startDelay is the part of that which came before the run's first packet.
func (r *run) startDelay() int64 {
	if delay := r.helm.startDelay.Load(); delay >= 0 {
		return delay
	}
	return r.frozen()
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
	if int(h.finishing.Load()) == len(r.workers) {
		return Adoption{}, ErrEnded
	}
	a := &amendment{Change: change, adopted: make(chan struct{})}
	a.Suspend, a.Resume = a.Suspend && !h.suspended, a.Resume && h.suspended
	if a.Suspend {
		h.suspended, h.suspendedBefore = true, time.Duration(r.frozen())
	}
	if a.Resume {
		h.suspended = false
		a.addUnits = e.restartClock(r)
	}
	if a.ClearRules {
		h.rules = nil
	}
	if a.AddRule != nil {
		h.rules = append(slices.Clip(h.rules), a.AddRule)
	}
	a.chooser = fault.NewChooser(h.rules, r.Seed)
	e.post(r, a)
	select {
	case <-a.adopted:
	case <-h.ended:
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.adopters == 0 {
		return Adoption{}, ErrEnded
	}
	return a.adoption, nil
}

// post gives an amendment its place, and hands it to the workers. Those that are no team may be
// any distance apart, and can only be suspended and resumed. Each does that at its own next boundary.
func (e *Engine) post(r *run, a *amendment) {
	for _, w := range r.workers {
		w.steering.mu.Lock()
		a.place = max(a.place, w.steering.prepared)
	}
	a.place = e.options.Feed.NextBoundary(a.place)
	for _, w := range r.workers {
		w.steering.adoptAt = a.place
		if r.team == nil {
			w.steering.adoptAt = e.options.Feed.NextBoundary(w.steering.prepared)
		}
		w.steering.pending.Store(a)
		w.steering.mu.Unlock()
	}
}

// restartClock ends a suspension, once the workers have had time to wake. A live stream stays
// suspended for a whole number of its units, and restartClock returns how many.
func (e *Engine) restartClock(r *run) (units uint64) {
	if r.realClock == nil {
		return 0
	}
	h := &r.helm
	length := r.realClock.Frozen() - h.suspendedBefore + time.Duration(2*suspendedNap)
	if clock := e.options.Feed.Clock(); clock.Live() {
		unit := clock.Seconds(clock.Unit)
		unit.Mul(unit, big.NewRat(1e9, 1))
		units = loop.Ceiling(new(big.Rat).Quo(big.NewRat(int64(length), 1), unit)).Uint64()
		length = time.Duration(loop.Ceiling(unit.Mul(unit, loop.Fraction(units, 1))).Int64())
	}
	h.startDelay.CompareAndSwap(-1, int64(length))
	r.realClock.ThawAfter(h.suspendedBefore + length)
	return units
}
