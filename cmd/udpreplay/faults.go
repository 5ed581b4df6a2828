package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/replay"
)

func (s *senderFlags) defineFaults(flags *flagSet) {
	faults := flags.group("Faults")
	parse := func(text string) (fault.Rule, error) { return fault.Parse(text) }
	faults.Var(checked(&s.config.FaultRules, parse), "fault",
		"inject a `FAULT`, such as at=60s,for=5s,engine=3,silence; "+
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
	event, length := faultEvent{"fault", units.Instant(start.Time), start.Rule, start.Target, start.Length.Seconds()}, "to the end"
	if start.Length > 0 {
		length = "for " + start.Length.String()
	}
	out.warnf("fault at %s, %s, on %s: %s", event.Time, length, cmp.Or(start.Target, "all packets"), start.Rule)
	out.printJSON(event)
}

func reportFaultEnd(out *console, end replay.FaultEnd) {
	event, cause := faultEvent{"fault_end", units.Instant(end.Time), end.Rule, end.Target, end.Length.Seconds()}, ""
	if end.Cut {
		cause = ", because the run ended first"
	}
	out.warnf("end of fault at %s, after %v%s: %s", event.Time, end.Length.Round(time.Microsecond), cause, end.Rule)
	out.printJSON(faultEndEvent{event, end.Cut})
}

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
