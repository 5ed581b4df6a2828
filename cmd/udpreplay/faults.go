package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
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
	}), "fault", "inject a `FAULT`, such as at=60s,for=5s,engine=3,silence; the actions are silence, drop=, duplicate=, reorder=, delay=, jitter= and corrupt=; repeatable")
	faults.Var(shareValue(&s.shorthands.Drop), "drop", "drop this `SHARE` of the packets, such as 0.1%")
	faults.Var(shareValue(&s.shorthands.Duplicate), "duplicate", "send this `SHARE` twice")
	faults.Var(shareValue(&s.shorthands.Reorder), "reorder", "send this `SHARE` after the next packet of its flow")
	faults.Var(countValue(&s.run.Faults.Seed), "seed", "random seed `N` for faults (default 0)")
}

// resolveFaults writes out the flags that are short for --fault.
func (s *senderFlags) resolveFaults() {
	for i, share := range [...]float64{s.shorthands.Drop, s.shorthands.Duplicate, s.shorthands.Reorder} {
		if share > 0 {
			s.config.FaultRules = append(s.config.FaultRules, [...]string{"drop=", "duplicate=", "reorder="}[i]+strconv.FormatFloat(share, 'g', -1, 64))
		}
	}
}

type faultEvent struct {
	Type    string  `json:"type"`
	Time    string  `json:"time"`
	Fault   string  `json:"fault"`
	Target  string  `json:"target"`
	Seconds float64 `json:"seconds,omitempty"`
}

func reportFault(out *console, start replay.FaultStart) {
	event, length := faultEvent{"fault", timeOfDay(start.Time), start.Rule, start.Target, start.Length.Seconds()}, "to the end"
	if start.Length > 0 {
		length = "for " + start.Length.String()
	}
	target := start.Target
	if target == "" {
		target = "all packets"
	}
	out.warnf("fault at %s, %s, on %s: %s", event.Time, length, target, start.Rule)
	out.printJSON(event)
}

func timeOfDay(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

func describeFaults(stats replay.Stats, all bool) string {
	text := fmt.Sprintf("%d dropped, %d duplicated, %d reordered", stats.Dropped, stats.Duplicated, stats.Reordered)
	if all {
		text += fmt.Sprintf(", %d delayed, %d corrupted", stats.Delayed, stats.Corrupted)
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
