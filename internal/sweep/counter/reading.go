package counter

import (
	"fmt"
	"slices"
)

// A Series is one running total.
type Series struct {
	Source string // a page or a command
	Name   string // on a page
	Loss   int    // the number of its loss counter, from 1; 0 if it counts what was received
}

func (s Series) String() string {
	if s.Name == "" {
		return s.Source
	}
	return s.Name + " on " + s.Source
}

// A Reading is the state of all counters at one time.
type Reading struct {
	Totals map[Series]uint64
	// MayBeRounded names a command whose total has more digits than it has ever printed.
	MayBeRounded string
}

// A Rise is what the counters took in between two readings.
type Rise struct {
	Counted uint64
	Lost    []uint64 // for each loss counter
	// Idle lists the pages and commands whose count of what was received stood still.
	Idle []string
}

// AllLost adds up the loss counters.
func (r Rise) AllLost() (all uint64) {
	for _, lost := range r.Lost {
		all += lost
	}
	return all
}

// Since compares each series on its own, because in a sum one could cover for another.
// A series that is new has risen from 0.
func (r Reading) Since(before Reading) (rise Rise, _ error) {
	for series, old := range before.Totals {
		switch now, found := r.Totals[series]; {
		case !found:
			return rise, fmt.Errorf("%s has gone", series)
		case now < old:
			return rise, fmt.Errorf("%s ran backwards, from %d to %d: it must be a running total, "+
				"and only --before-trial may restart the receiver",
				series, old, now)
		}
	}
	bySource := map[string]uint64{}
	for series, now := range r.Totals {
		more := now - before.Totals[series]
		if series.Loss == 0 {
			rise.Counted += more
			bySource[series.Source] += more
			continue
		}
		for len(rise.Lost) < series.Loss {
			rise.Lost = append(rise.Lost, 0)
		}
		rise.Lost[series.Loss-1] += more
	}
	for source, more := range bySource {
		if more == 0 {
			rise.Idle = append(rise.Idle, source)
		}
	}
	slices.Sort(rise.Idle)
	return rise, nil
}
