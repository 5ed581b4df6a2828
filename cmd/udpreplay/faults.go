package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/replay"
)

func (s *senderFlags) defineFaults(flags *flagSet) {
	faults := flags.group("Faults")
	faults.Var(repeated(&s.config.FaultRules, func(text string) (string, error) {
		_, err := fault.Parse(text)
		return text, err
	}), "fault", "inject a `FAULT`, such as at=60s,for=5s,engine=3,silence; "+
		"the actions are silence, drop=, duplicate=, reorder=, delay=, jitter=, clock= and corrupt=; repeatable")
	faults.Var(shareValue(&s.shorthands.Drop), "drop", "drop this `SHARE` of the packets, such as 0.1%")
	faults.Var(shareValue(&s.shorthands.Duplicate), "duplicate", "send this `SHARE` twice")
	faults.Var(shareValue(&s.shorthands.Reorder), "reorder", "send this `SHARE` after the next packet of its flow")
	faults.Var(countValue(&s.run.Faults.Seed), "seed", "random seed `N` for faults (default 0)")
}

// resolveFaults writes out the flags that are short for --fault.
func (s *senderFlags) resolveFaults() error {
	rules, err := fault.ExclusiveRules(s.shorthands.Drop, s.shorthands.Duplicate, s.shorthands.Reorder)
	s.config.FaultRules = append(s.config.FaultRules, rules...)
	return err
}

type faultEvent struct {
	Type    string  `json:"type"`
	Time    string  `json:"time"`
	Fault   string  `json:"fault"`
	Target  string  `json:"target"`
	Seconds float64 `json:"seconds,omitempty"`
}

type faultEndEvent struct {
	faultEvent
	CutShort bool `json:"cut_short"`
}

func reportFault(out *console, start replay.FaultStart) {
	event, length := faultEvent{"fault", timeOfDay(start.Time), start.Rule, start.Target, start.Length.Seconds()}, "to the end"
	if start.Length > 0 {
		length = "for " + start.Length.String()
	}
	out.warnf("fault at %s, %s, on %s: %s", event.Time, length, cmp.Or(start.Target, "all packets"), start.Rule)
	out.printJSON(event)
}

func reportFaultEnd(out *console, end replay.FaultEnd) {
	event, cause := faultEvent{"fault_end", timeOfDay(end.Time), end.Rule, end.Target, end.Length.Seconds()}, ""
	if end.Cut {
		cause = ", because the run ended first"
	}
	out.warnf("end of fault at %s, after %v%s: %s", event.Time, end.Length.Round(time.Microsecond), cause, end.Rule)
	out.printJSON(faultEndEvent{event, end.Cut})
}

func timeOfDay(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

func describeFaults(stats replay.Stats, all bool) string {
	text := fmt.Sprintf("%s dropped, %d duplicated, %d reordered", units.Count(stats.Dropped, "packet"), stats.Duplicated, stats.Reordered)
	if all {
		text += fmt.Sprintf(", %d delayed, %d corrupted", stats.Delayed, stats.Corrupted)
	}
	if stats.Skewed > 0 {
		text += fmt.Sprintf(", %d with a wrong clock", stats.Skewed)
	}
	if stats.FaultyHeaps > 0 {
		text += ", in " + units.Count(stats.FaultyHeaps, "heap")
	}
	return text
}

// parseRamp reads points such as 0s:50%,60s:100%.
func parseRamp(text string) (points []replay.RampPoint, _ error) {
	for part := range strings.SplitSeq(text, ",") {
		when, share, _ := strings.Cut(part, ":")
		number, isPercent := strings.CutSuffix(share, "%")
		at, timeErr := units.ParseDuration(when)
		factor, factorErr := units.ParseRate(number)
		if timeErr != nil || factorErr != nil {
			return nil, fmt.Errorf("%q is not TIME:SHARE, as in 0s:50%%,60s:100%%", part)
		}
		if isPercent {
			factor /= 100
		} else if factor > 1 {
			return nil, fmt.Errorf("%q lacks its percent sign: a share above 1 is written like 150%%", part)
		}
		if slices.ContainsFunc(points, func(p replay.RampPoint) bool { return p.At > at }) {
			return nil, errors.New("the points must be in order of time")
		}
		points = append(points, replay.RampPoint{At: at, Factor: factor})
	}
	return points, nil
}
