package sweep

import (
	"cmp"
	"slices"
)

// mostRepeats is the most trials that it takes to establish either end of the interval.
const mostRepeats = 5

// A setback is a load that did not pass, however often it had to be tried.
type setback struct {
	Trial // the last
	// carried is the most that the receiver got in any of the tries. It is a guess at the limit.
	carried float64
	// lossless says that the senders could not keep the load, and the receiver took all they sent.
	lossless bool
}

// evidence is all that a search has seen.
type evidence struct {
	*Plan
	trials   []Trial
	setbacks []setback
	// best is the highest load that any trial has proved, and bestFull that any full one has.
	best, bestFull float64
}

func (e *evidence) add(t Trial) {
	e.trials, e.best, e.bestFull = append(e.trials, t), 0, 0
	for i := range e.trials {
		each := &e.trials[i]
		if e.FindsBurst && t.outpaces(*each) {
			each.Proves = 0
		}
		e.best = max(e.best, each.Proves)
		if e.isFull(*each) {
			e.bestFull = max(e.bestFull, each.Proves)
		}
	}
}

// refuted reports whether a trial that was no shorter has proved that trial's load.
func (e *evidence) refuted(bad Trial) bool {
	return e.floor(e.isFull(bad)) >= bad.Asked
}

// standing lists the setbacks that are not refuted: the lowest first, and of those at one load the latest.
func (e *evidence) standing() []setback {
	standing := slices.DeleteFunc(slices.Clone(e.setbacks), func(s setback) bool { return e.refuted(s.Trial) })
	slices.Reverse(standing)
	slices.SortStableFunc(standing, func(a, b setback) int { return cmp.Compare(a.Asked, b.Asked) })
	return standing
}

// floor is the highest load in the range that any trial has proved, or any full one. It may be 0.
func (e *evidence) floor(fullOnly bool) float64 {
	floor := e.best
	if fullOnly {
		floor = e.bestFull
	}
	if floor < e.Min {
		return 0
	}
	return floor
}

// failures lists the trials in which the receiver failed at that load or below.
func (e *evidence) failures(load float64) (failures []Trial) {
	for _, s := range e.setbacks {
		if s.failed() && s.Asked <= load {
			failures = append(failures, s.Trial)
		}
	}
	return failures
}

func (e *evidence) failedAt(load float64) bool {
	return slices.ContainsFunc(e.setbacks, func(s setback) bool { return s.Asked == load && s.failed() })
}

// accidents counts the receiver's failures at loads that it has also passed.
func (e *evidence) accidents() (count int) {
	for _, s := range e.setbacks {
		if s.failed() && e.refuted(s.Trial) {
			count++
		}
	}
	return count
}

// confirming lists the full trials that confirm the highest load, which is that of the last.
// It takes two, at loads that never failed, and one more for each accident.
func (e *evidence) confirming() []Trial {
	clean := slices.DeleteFunc(slices.Clone(e.trials),
		func(t Trial) bool { return t.Proves < e.Min || !e.isFull(t) || e.failedAt(t.Asked) })
	slices.SortStableFunc(clean, func(a, b Trial) int { return cmp.Compare(b.Proves, a.Proves) })
	if needed := min(2+e.accidents(), mostRepeats); len(clean) >= needed {
		return clean[:needed]
	}
	return nil
}

// confirmed is that load, or 0.
func (e *evidence) confirmed() float64 {
	if trials := e.confirming(); len(trials) > 0 {
		return trials[len(trials)-1].Proves
	}
	return 0
}

// overloaded reports whether a failure says something of the limit. A little loss in a trial that fell short is likelier an accident.
func (e *evidence) overloaded(t Trial) bool {
	return t.failed() && (!t.Sent.FellShort() || t.Loss() > e.Precision)
}

// ceilingHolds reports whether the lowest standing setback is no accident. It takes two full
// trials or four brief ones, and more of a receiver that has failed by accident before. A setback
// at a higher load counts too if the receiver then carried what it does between floor and ceiling.
func (e *evidence) ceilingHolds(floor float64) bool {
	standing := e.standing()
	ceiling, needed, votes := standing[0], 2+e.accidents(), 0
	// A setback that is no failure took several trials already.
	if ceiling.failed() && (!e.isFull(ceiling.Trial) || !e.overloaded(ceiling.Trial)) {
		needed += 2
	}
	for _, s := range standing {
		agrees := e.overloaded(s.Trial) && ceiling.failed() && s.carried >= floor/(1+e.Precision) && s.carried <= ceiling.Asked && floor > 0
		if s.Asked == ceiling.Asked || agrees {
			votes++
		}
	}
	return votes >= min(needed, mostRepeats)
}
