package sweep

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/udpreplay/udpreplay/internal/launch"
	"github.com/udpreplay/udpreplay/replay"
)

func (s *searcher) usualCatchUp() float64 {
	if s.FindsBurst {
		return 1
	}
	return cmp.Or(s.Run.CatchUp, replay.DefaultCatchUp)
}

// busy reports whether the senders stall so much that a trial without catching up is not worth its time.
func (s *searcher) busy(full bool) bool { return s.shortChecks[full] >= 2 }

// try makes trials at one load until one decides it, or the senders plainly cannot.
//
// Senders that stall and lose nothing may catch up faster. Loss after catching up is checked
// by a trial in which they never do.
func (s *searcher) try(ctx context.Context, order Order) error {
	outcome := setback{lossless: true}
	catchUp, checked := s.catchUp, order.CatchUp == 1
	for tries := 0; tries < mostTries; {
		trial, err := s.makeTrial(ctx, order)
		if err != nil {
			return err
		}
		isCheck := order.CatchUp == 1 && catchUp > 1
		if isCheck && s.reached(trial)*s.widest() < trial.Asked {
			s.shortChecks[s.isFull(trial)]++
		} else if isCheck {
			s.shortChecks[s.isFull(trial)] = 0
		}
		outcome.Trial, outcome.carried = trial, max(outcome.carried, s.reached(trial)*(1-trial.Loss()))
		switch {
		case trial.Verdict == Passed:
			s.catchUp = max(order.CatchUp, s.usualCatchUp())
			return nil
		case s.tooBrief(trial):
			order.Length, outcome.carried = s.Length, 0
			continue
		case trial.failed():
			s.setbacks = append(s.setbacks, setback{Trial: trial, carried: s.reached(trial) * (1 - trial.Loss())})
			return nil
		case trial.Loss() > s.MaxLoss:
			outcome.lossless = false
			tries += 2
		case isCheck:
			outcome.lossless = false
		case trial.Proves == 0: // a slow burst, which says nothing of where the limit is
			outcome.lossless, outcome.carried = false, 0
			tries++
		default:
			catchUp = s.fasterCatchUp(trial)
			tries++
		}
		order.CatchUp = catchUp
		if trial.Verdict == Uneven && !checked && !s.busy(s.isFull(trial)) {
			order.CatchUp, checked, tries = 1, true, min(tries, mostTries-1)
		}
	}
	s.setbacks = append(s.setbacks, outcome)
	return nil
}

func (s *searcher) fasterCatchUp(short Trial) float64 {
	if s.Run.CatchUp > 0 || s.FindsBurst {
		return short.CatchUp
	}
	return min(math.Ceil(2*short.CatchUp*short.Asked/s.reached(short)), fastestCatchUp)
}

func (s *searcher) makeTrial(ctx context.Context, order Order) (Trial, error) {
	if len(s.trials) == MaxTrials {
		return Trial{}, errTooManyTrials
	}
	trial, err := s.measure(ctx, order)
	for tries := 1; tries < mostTries && errors.Is(err, launch.ErrLate); tries++ { // the next launch leaves more time
		trial, err = s.measure(ctx, order)
	}
	if err != nil {
		return Trial{}, err
	}
	if err := s.judge(&trial); err != nil {
		return Trial{}, err
	}
	trial.Confirms = slices.ContainsFunc(s.trials, func(t Trial) bool { return t.Proves == order.Asked && t.Length == order.Length })
	s.add(trial)
	s.onTrial(len(s.trials), trial)
	return trial, nil
}
