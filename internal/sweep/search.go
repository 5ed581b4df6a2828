package sweep

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
)

const (
	// MaxTrials ends a search on a receiver that never behaves the same twice.
	MaxTrials = 200
	// stride is the largest factor between one load and the next.
	stride = 4
	// mostGuesses is how often a search goes by what the receiver carried, before it only bisects.
	mostGuesses = 4
	// A load is given up after so many trials that prove nothing, or half as many with loss.
	mostTries = 4
	// steadyTrials is how many it takes, safely below the answer or at the required rate, to trust a receiver there.
	steadyTrials = 6
	// busyPrecision is the finest that a search aims for while its senders stall all the time.
	busyPrecision = 0.02
	// fastestCatchUp is the most that a search allows of itself.
	fastestCatchUp = 16
)

var errTooManyTrials = errors.New("too many trials")

// A Measure makes one trial. It leaves the verdict open.
type Measure func(ctx context.Context, order Order) (Trial, error)

type searcher struct {
	evidence
	measure Measure
	onTrial func(number int, trial Trial)

	catchUp float64 // with which the senders last kept their rate
	// These count in brief trials and in full ones apart.
	guesses     map[bool]int
	shortChecks map[bool]int // the latest trials without catching up that all fell far short
}

// Search narrows the range between a load that passed and one that did not with brief trials,
// repeats the latter, and confirms the former with full ones. It calls onTrial with each
// trial and its number, from 1.
//
// If the context ends, the result has the best load so far. After any other error it has only the trials.
func Search(ctx context.Context, plan Plan, measure Measure, onTrial func(number int, trial Trial)) (Result, error) {
	s := &searcher{evidence: evidence{Plan: &plan}, measure: measure, onTrial: onTrial, guesses: map[bool]int{},
		shortChecks: map[bool]int{}}
	s.catchUp = s.usualCatchUp()
	var err error
	for order, more := s.order(s.first, false), true; more && err == nil; {
		if err = s.try(ctx, order); err == nil {
			order, more = s.next()
		}
	}
	switch {
	case err == nil:
		return s.finished(), nil
	case errors.Is(err, errTooManyTrials):
		return s.soFar(), nil
	case ctx.Err() != nil:
		return s.soFar(), err
	}
	return Result{Plan: plan, Trials: s.trials, Void: true}, err
}

func (s *searcher) order(load float64, full bool) Order {
	order := Order{Asked: load, Length: s.Length, CatchUp: s.catchUp}
	if !full && !s.timedFaults && s.Min != s.Max {
		order.Length = s.briefLength(load)
	}
	return order
}

// next chooses the next trial from the evidence, unless the search is over.
func (s *searcher) next() (_ Order, more bool) {
	standing := s.standing()
	if len(standing) == 0 {
		floor, top := s.floor(false), cmp.Or(s.Max, math.Inf(1))
		if floor < top {
			return s.order(min(s.tidy(stride*floor), top), false), true
		}
		return s.confirm(floor)
	}
	ceiling := standing[0]
	// Where a full trial has failed, brief ones that passed may only have fitted in a buffer.
	full := s.isFull(ceiling.Trial)
	floor, precision := s.floor(full), s.Precision
	if ceiling.Verdict == Uneven && s.busy(full) { // chance decides such trials near the limit
		precision = max(precision, busyPrecision)
	}
	switch {
	case ceiling.lossless: // full trials at the senders' best are the answer
		if full {
			return s.checkSteadiness()
		}
		return s.order(ceiling.Asked, true), true
	case floor == 0 && ceiling.Asked > s.Min:
		return s.order(s.retreat(standing), full), true
	case floor > 0 && ceiling.Asked > floor*(1+precision) && (!s.FindsBurst || ceiling.Asked-floor > 1):
		return s.order(s.between(floor, ceiling), full), true
	case floor > 0 && floor < s.goal && s.goal < ceiling.Asked:
		return s.order(s.goal, full), true
	case !s.ceilingHolds(floor) && ceiling.failed():
		return ceiling.Order, true
	case !s.ceilingHolds(floor):
		return s.order(ceiling.Asked, full), true
	}
	// Stalls hide whether the receiver fails at the ceiling. A little higher it may fail without any burst.
	bound := s.order(s.tidy(floor*s.widest()), full)
	bound.CatchUp = 1
	tried := slices.DeleteFunc(standing, func(b setback) bool { return b.Asked > bound.Asked || b.Asked < bound.Asked && !b.failed() })
	if ceiling.Verdict == Uneven && !s.busy(full) && floor > 0 && bound.Asked <= cmp.Or(s.Max, bound.Asked) && len(tried) < 2 {
		return bound, true
	}
	return s.confirm(floor)
}

// retreat chooses a load while none has passed: just under what the receiver carried, but in ever longer steps.
func (s *searcher) retreat(standing []setback) float64 {
	ceiling, steps := standing[0], 0.5
	for _, earlier := range standing[1:] {
		if s.isFull(earlier.Trial) == s.isFull(ceiling.Trial) {
			steps *= stride
		}
	}
	load := min(ceiling.carried/(1+s.Precision/2), ceiling.Asked/math.Pow(1+s.Precision, steps))
	return s.below(ceiling.Asked, max(load, s.reached(ceiling.Trial)/stride))
}

// below rounds a load that must lie in the range, and below another.
func (s *searcher) below(other, load float64) float64 {
	if s.FindsBurst {
		load = min(load, other-1)
	}
	return max(s.tidy(load), s.Min)
}

// between chooses a load that narrows the range. An overloaded receiver often
// carries just what it can, and then one trial on each side of that is enough.
func (s *searcher) between(floor float64, ceiling setback) float64 {
	below, above := s.tidy(ceiling.carried/(1+s.Precision/2)), s.tidy(floor*(1+0.98*s.Precision))
	guess := 0.0
	switch {
	case below > above:
		guess = below
	case ceiling.carried >= floor:
		guess = above
	}
	if full := s.isFull(ceiling.Trial); guess > floor && guess < ceiling.Asked && s.guesses[full] < mostGuesses {
		s.guesses[full]++
		return guess
	}
	return s.tidy(min(math.Sqrt(floor*ceiling.Asked), stride*floor))
}

// confirm repeats the floor at full length. If the receiver has both passed and failed there, it goes lower.
func (s *searcher) confirm(load float64) (_ Order, more bool) {
	for step := 1 + s.Precision; s.failedAt(load); step = min(step*step, s.widest()) {
		if load == s.Min {
			return Order{}, false
		}
		load = s.below(load, load/step)
	}
	if s.confirmed() < load {
		return s.order(load, true), true
	}
	return s.checkSteadiness()
}

// checkSteadiness adds brief trials before a result that could be green, since a receiver
// that fails at random passes a few by luck.
func (s *searcher) checkSteadiness() (_ Order, more bool) {
	load := s.below(s.confirmed(), s.confirmed()/s.widest())
	if s.goal > 0 {
		load = max(min(s.goal, s.confirmed()), s.Min)
	}
	made := 0
	for _, t := range s.trials {
		if t.Asked <= load {
			made++
		}
	}
	grade, _ := s.finished().Grade()
	return Order{Asked: load, Length: s.briefLength(load), CatchUp: s.catchUp}, grade == Green && made < steadyTrials
}
