package sweep

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

const (
	// A rate at which the sender falls short is tried this often, and more often
	// if it has kept a higher one: then it has only stalled.
	attempts, attemptsAfterStalls = 3, 8
	// MaxTrials ends a search on a receiver that never behaves the same twice.
	MaxTrials = 200
	// LeastPackets is the default of the field of that name.
	LeastPackets = 100
	// A trial cannot pass if foreign packets exceed both this share and this number.
	foreignShare, foreignPackets = 0.001, 10
)

// A Plan says what to search for.
type Plan struct {
	Unit Unit
	// Min and Max bound the rates. Without a Min the lowest gives a trial LeastPackets,
	// or is a tenth of Max if that is less. Without a Max the first goes flat out.
	Min, Max     float64
	LeastPackets uint64
	// Precision is how far above the answer a rate must have failed, as a share of it.
	Precision float64
	MaxLoss   float64 // the share that a trial may lose
	// Goal, if set, is tried if the search would else end too close below it to tell.
	Goal float64
	// OnTrial is called with each trial and its number, from 1.
	OnTrial func(number int, trial Trial)
}

// A Limit is what kept the answer from being higher. The values are those of the JSON output.
type Limit string

// The limits.
const (
	ByReceiver Limit = "receiver"
	BySender   Limit = "sender"
	ByMax      Limit = "max"
)

// A Result is what a search found, or had found when it was ended.
type Result struct {
	Plan   Plan
	Trials []Trial
	// Lossless is the highest rate that passed and was not refuted. It is zero if none was.
	Lossless  Rate
	Confirmed bool
	Limit     Limit // empty unless the search came to its end
}

// Foreign is the most foreign packets in any trial.
func (r Result) Foreign() (most uint64) {
	for _, trial := range r.Trials {
		most = max(most, trial.Foreign)
	}
	return most
}

// A Measure makes one trial at a rate, or flat out at 0. It leaves the verdict open.
type Measure func(ctx context.Context, rate float64) (Trial, error)

type search struct {
	Plan
	measure Measure
	trials  []Trial
	passed  []Trial // in rising order, and below every rate that failed

	ceiling float64 // the lowest rate known to be too high
	limit   Limit   // why it is
	retreat float64 // where to go on if nothing below the ceiling has passed
	backOff float64 // the share by which to retreat from the sender's limit
}

// Search narrows the range between a rate that passed and one that did not, and
// repeats the former. If that fails, it searches on below.
//
// If the context ends, the result has the best rate so far. After any other
// error it has only the trials.
func Search(ctx context.Context, plan Plan, measure Measure) (Result, error) {
	s := &search{Plan: plan, measure: measure, ceiling: plan.Max, limit: ByMax, backOff: 0.02}
	err := s.run(ctx)
	result := Result{Plan: plan, Trials: s.trials}
	if len(s.passed) > 0 && (err == nil || ctx.Err() != nil) {
		result.Lossless, result.Confirmed = s.passed[len(s.passed)-1].proven(s.Unit), err == nil
	}
	if err == nil {
		result.Limit = s.limit
	}
	return result, err
}

func (s *search) run(ctx context.Context) error {
	for rate, confirms := s.Max, false; ; rate, confirms = s.next() {
		trial, err := s.try(ctx, rate, confirms)
		if err != nil {
			return err
		}
		if s.Min == 0 {
			s.Min = min(s.tidy(trial.reached(s.Unit)/trial.Sent.PPS()*float64(cmp.Or(s.LeastPackets, LeastPackets))/trial.Sent.Elapsed.Seconds()), cmp.Or(s.Max/10, math.Inf(1)))
		}
		switch {
		case trial.Verdict == Passed && confirms:
			return nil
		case trial.Verdict == Passed:
			s.passed = append(s.passed, trial)
		default:
			if s.lowerCeiling(trial); rate == s.Min {
				return nil
			}
		}
	}
}

// try makes trials at one rate until the sender keeps it, or plainly cannot. It
// returns the one that decides.
func (s *search) try(ctx context.Context, rate float64, confirms bool) (fastest Trial, _ error) {
	most := attempts
	if rate == 0 {
		most = 1
	} else if slices.ContainsFunc(s.trials, func(t Trial) bool { return t.Asked > 0 && t.carried(s.Unit) >= rate*0.99 }) {
		most = attemptsAfterStalls
	}
	for attempt := range most {
		if len(s.trials) == MaxTrials {
			return Trial{}, fmt.Errorf("no rate passed twice in %d trials: allow a coarser --precision, or some --max-loss", MaxTrials)
		}
		trial, err := s.measure(ctx, rate)
		if err != nil {
			return Trial{}, err
		}
		if trial.Verdict, err = s.judge(trial); err != nil {
			return Trial{}, err
		}
		trial.Confirms = confirms
		s.trials = append(s.trials, trial)
		if s.OnTrial != nil {
			s.OnTrial(len(s.trials), trial)
		}
		if trial.Verdict != Short {
			return trial, nil
		}
		if attempt == 0 || trial.carried(s.Unit) > fastest.carried(s.Unit) {
			fastest = trial
		}
	}
	return fastest, nil
}

func (s *search) judge(t Trial) (Verdict, error) {
	switch {
	case t.Sent.Packets == 0:
		return "", fmt.Errorf("no packet left in a trial of %v: raise --trial or the lowest rate", t.Sent.Elapsed)
	case t.Loss() > s.MaxLoss && t.Sent.InterfaceDrops > 0: // only a least number, so they may be all of the loss
		return Short, nil
	case t.Loss() > s.MaxLoss && t.ByLossCounter && t.LossCounted == 0:
		return Stalled, nil
	case t.Loss() > s.MaxLoss: // foreign packets or a slow sender could only have lessened it
		return Lossy, nil
	case t.Foreign > foreignPackets && float64(t.Foreign) > foreignShare*float64(t.Sent.Packets):
		return "", fmt.Errorf("the counter rose by %d for %s sent, and about %d of those came from elsewhere, which would hide loss: count only this stream's packets, each once, give --counter-unit, or raise --settle if the counter lags",
			t.Counted, units.Count(t.Sent.Packets, "packet"), t.Foreign)
	case t.Asked == 0 || t.Sent.FellShort():
		return Short, nil
	}
	return Passed, nil
}

// lowerCeiling takes in a trial that did not pass.
func (s *search) lowerCeiling(t Trial) {
	reached := t.reached(s.Unit)
	s.ceiling = cmp.Or(t.Asked, reached)
	s.passed = slices.DeleteFunc(s.passed, func(p Trial) bool { return p.Asked >= s.ceiling })
	if t.Verdict != Short {
		// What got through is a fair guess at the capacity. Aim safely below it.
		s.limit, s.retreat = ByReceiver, reached*(1-t.Loss())*2/3
		if t.Coarse { // a little loss may have spoilt every heap
			s.retreat = max(s.retreat, reached/4)
		}
		return
	}
	s.limit, s.ceiling, s.retreat = BySender, min(s.ceiling, reached*1.01), t.carried(s.Unit)*(1-s.backOff)
	s.backOff = min(2*s.backOff, 0.5)
}

// next chooses a rate.
func (s *search) next() (rate float64, confirms bool) {
	if len(s.passed) == 0 {
		return max(s.tidy(s.retreat), s.Min), false
	}
	floor := s.passed[len(s.passed)-1].Asked
	switch {
	case s.ceiling > floor*(1+s.Precision):
		// At most doubling spares the receiver trials far beyond its means.
		return s.tidy(min(math.Sqrt(floor*s.ceiling), 2*floor)), false
	case floor < s.Goal && s.Goal < s.ceiling:
		return s.Goal, false
	}
	return floor, true
}

// tidy drops the digits that lie well below the precision.
func (s *search) tidy(rate float64) float64 {
	digits := max(4, 2+int(math.Ceil(-math.Log10(s.Precision))))
	rate, _ = strconv.ParseFloat(strconv.FormatFloat(rate, 'g', digits, 64), 64)
	return rate
}
