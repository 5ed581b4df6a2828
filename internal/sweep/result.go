package sweep

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/udpreplay/udpreplay/internal/sweep/counter"
)

// A Limit is what kept the answer from being higher. The values are those of the JSON output.
type Limit string

// The limits.
const (
	ByReceiver Limit = "receiver"
	BySender   Limit = "sender"
	ByMax      Limit = "max"
)

// A Finding is the verdict of a whole sweep. The values are those of the JSON output.
type Finding string

// The findings.
const (
	LimitFound   Finding = "found"
	AtLeast      Finding = "at_least"
	Inconclusive Finding = "inconclusive"
)

// A Result is what a search found, or had found when it was ended.
type Result struct {
	Plan   Plan
	Trials []Trial
	// The receiver's limit lies between Lossless and Lossy. Each is zero if it is not known.
	Lossless, Lossy Load
	Confirmed       bool
	Limit           Limit // empty unless the search came to its end
	// Void says that an error ended the sweep, so that its trials count for nothing.
	Void bool
	// Lapses are the loads up to Lossless at which the receiver failed all the same, in rising order.
	Lapses []Load
	// Unsteady says that it has lapses, or has often both passed and failed higher loads.
	Unsteady bool
	// Uncounted is the share that was taken off Lossless because the counter never showed it.
	Uncounted float64

	ceiling     Trial // the last at the lowest load that did not pass, if there is one
	blamesFault bool  // for the loss there
	wavered     bool  // at the highest load that passed
}

// soFar is the result of a search that did not come to its end.
func (e *evidence) soFar() Result {
	result := Result{Plan: *e.Plan, Trials: e.trials}
	for _, t := range e.trials {
		load := e.left(t, e.exactly(t))
		if t.Proves > 0 && e.isFull(t) && len(e.failures(t.Asked)) == 0 && load.In(e.Unit) > result.Lossless.In(e.Unit) {
			result.Lossless = load
		}
	}
	if bound := e.upperBound(); bound.Asked > 0 && !e.faultsExplain(bound) && result.counterProblem() == "" {
		result.Lossy = e.left(bound, bound.Asked)
	}
	return result
}

// faultsExplain reports whether a trial may lack only packets that were spoiled on purpose,
// since the counter has never been seen to count those.
func (e *evidence) faultsExplain(bad Trial) bool {
	return !bad.ByLossCounter() && bad.Missing() <= bad.spoiled() &&
		!slices.ContainsFunc(e.trials, func(t Trial) bool { return t.spoiled() > 0 && t.Missing() == 0 })
}

// upperBound is the lowest failure that stands and repeats, or follows, another, since one may be an accident. It may be the zero Trial.
func (e *evidence) upperBound() Trial {
	failed := slices.DeleteFunc(e.standing(), func(s setback) bool { return !s.failed() })
	overloads := 0
	for i, s := range failed {
		if e.overloaded(s.Trial) {
			overloads++
		}
		if overloads == 2 || i > 0 && failed[i-1].Asked == s.Asked {
			return s.Trial
		}
	}
	return Trial{}
}

func (e *evidence) finished() Result {
	result := e.soFar()
	result.Lossless, result.Limit, result.wavered = Load{}, ByMax, e.failedAt(e.best)
	if standing := e.standing(); len(standing) > 0 {
		ceiling := standing[0]
		result.ceiling = ceiling.Trial
		switch {
		case ceiling.failed() && e.faultsExplain(ceiling.Trial):
			result.Limit, result.blamesFault = BySender, true
		case ceiling.failed():
			result.Limit, result.Lossy = ByReceiver, e.left(ceiling.Trial, ceiling.Asked)
		case ceiling.Verdict == Uneven && result.Lossy.PPS > 0 && e.upperBound().Asked <= e.tidy(ceiling.Asked*e.widest()):
			result.Limit = ByReceiver
		case !e.FindsBurst || !ceiling.lossless: // else the burst filled a whole trial
			result.Limit = BySender
		}
	}
	confirming := e.confirming()
	if len(confirming) == 0 {
		if result.counterProblem() != "" {
			result.Lossy = Load{}
		}
		return result
	}
	last := slices.MinFunc(confirming, func(a, b Trial) int {
		return cmp.Or(cmp.Compare(e.exactly(a), e.exactly(b)), cmp.Compare(a.Sent.PPS(), b.Sent.PPS()))
	})
	result.Lossless, result.Confirmed = e.left(last, e.exactly(last)), true
	// Loss counters excuse a count that is a little short, since chunks may be open. But not in every trial.
	best := slices.MaxFunc(confirming, func(a, b Trial) int { return cmp.Compare(a.Share, b.Share) })
	exact := last.CounterUnit == counter.Packets || last.CounterUnit == counter.Heaps
	if exact && last.ByLossCounter() && best.Share < 1-e.Precision {
		result.Lossless, result.Uncounted = result.Lossless.times(best.Share), 1-best.Share
	}
	for _, t := range e.failures(last.Proves) {
		result.Lapses = append(result.Lapses, e.left(t, t.Asked))
	}
	result.Unsteady = len(result.Lapses) > 0 || e.accidents() > 2
	slices.SortFunc(result.Lapses, func(a, b Load) int { return cmp.Compare(a.In(e.Unit), b.In(e.Unit)) })
	return result
}

// Finding sums it up.
func (r Result) Finding() Finding {
	switch {
	case !r.Confirmed:
		return Inconclusive
	case r.Limit == ByReceiver:
		return LimitFound
	}
	return AtLeast
}

// Foreign is the most foreign packets in any trial.
func (r Result) Foreign() (most uint64) {
	for _, trial := range r.Trials {
		most = max(most, trial.Foreign)
	}
	return most
}

// hasRequirement reports whether a rate is required.
func (r Result) hasRequirement() bool { return r.Plan.Required != Load{} }

// overRequired is a load as a multiple of the stricter requirement.
func (r Result) overRequired(load Load) float64 {
	factor := math.Inf(1)
	for _, unit := range []Unit{PPS, Mbps} {
		if required := r.Plan.Required.In(unit); required > 0 {
			factor = min(factor, load.In(unit)/required)
		}
	}
	return factor
}

// failsRequirement reports whether a load at which the receiver failed is no more than is required.
func (r Result) failsRequirement(failed Load) bool {
	return failed.PPS > 0 && r.overRequired(failed) <= 1+1e-5 // the goal may be a little above the requirement
}

func (r Result) lapsesAtRequirement() bool {
	return len(r.Lapses) > 0 && r.failsRequirement(r.Lapses[0])
}

// receiverFailed reports whether the sweep confirmed nothing, and only the receiver is to blame.
func (r Result) receiverFailed() bool {
	return !r.Confirmed && r.Limit == ByReceiver && r.Lossy.PPS > 0
}

// Shortfall says why the sweep does not pass. It is nil if it does.
func (r Result) Shortfall() error {
	switch {
	case r.Limit == "":
		return fmt.Errorf("no %s passed steadily in %d trials: allow a coarser --precision, or some --max-loss", r.noun(), len(r.Trials))
	case !r.Confirmed:
		return errors.New("no " + r.noun() + " was confirmed")
	case r.overRequired(r.Lossless) < 1 && r.Limit == BySender && !r.failsRequirement(r.Lossy):
		return fmt.Errorf("the sender was the limit, at %s, and %s is required", r.Lossless, r.requirement())
	case r.overRequired(r.Lossless) < 1:
		return fmt.Errorf("%s passed, and %s is required", r.Lossless, r.requirement())
	case r.lapsesAtRequirement():
		return fmt.Errorf("the receiver failed a trial at %s, and %s is required", r.Lapses[0], r.requirement())
	}
	return nil
}

// A Grade is the colour of a result.
type Grade string

// The grades.
const (
	Green Grade = "green"
	Amber Grade = "amber"
	Red   Grade = "red"
)

// Grade gives the colour and the words under which a reviewer sees the result.
func (r Result) Grade() (Grade, string) {
	switch {
	case r.Limit == "":
		return Amber, "Inconclusive: the sweep did not finish"
	case r.hasRequirement() && r.Shortfall() == nil:
		return Green, "Passed: the receiver takes the required " + r.requirement()
	case r.failsRequirement(r.Lossy):
		return Red, "Failed: the receiver does not take the required " + r.requirement()
	case r.lapsesAtRequirement():
		return Amber, "Not proven: the receiver fails now and then at or below the required " + r.requirement()
	case r.hasRequirement():
		return Amber, "Not proven: the required " + r.requirement() + " was neither confirmed nor ruled out"
	case r.receiverFailed():
		return Red, "Failed: the receiver took no " + r.noun() + " reliably"
	case !r.Confirmed:
		return Amber, "Inconclusive: the receiver was neither passed nor failed"
	case r.Finding() == AtLeast:
		return Amber, "The receiver takes a " + r.noun() + " of at least " + r.format(r.Lossless) + "; its limit was not found"
	case r.hasOwnMargin() && r.Lossless.Speed < 1:
		return Amber, "The receiver's limit was found, and the stream's own rate did not pass"
	case r.Unsteady:
		return Amber, "The receiver's limit was found, but it is not steady"
	}
	return Green, "The receiver's limit was found"
}

func (r Result) hasOwnMargin() bool { return r.Confirmed && r.Lossless.Speed > 0 && !r.Plan.FindsBurst }
