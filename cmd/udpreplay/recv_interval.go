package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/receive"
)

// recvFigures describe one interval.
type recvFigures struct {
	recvTraffic
	Time string `json:"time"`
	*findingChanges
}

// findingChanges are since the last interval that had them. A late packet takes back a missing one.
type findingChanges struct {
	Missing    int64 `json:"missing"`
	Duplicated int64 `json:"duplicated"`
	Reordered  int64 `json:"reordered"`
	Unexpected int64 `json:"unexpected"`
}

func reportRecvIntervals(out *console, receiver *receive.Receiver, config *receive.Config, interval time.Duration) (stop func()) {
	if out.quiet {
		return func() {}
	}
	var (
		before      receive.Totals
		foundBefore receive.Findings
	)
	return eachInterval(interval, func(now time.Time, total, length time.Duration) {
		totals := receiver.Progress()
		recent := receive.Totals{Packets: totals.Packets - before.Packets, Bytes: totals.Bytes - before.Bytes, Span: length,
			Dropped: totals.Dropped - before.Dropped, DropsUnknown: totals.DropsUnknown}
		before = totals
		figures := recvFigures{recvTraffic: newRecvTraffic("interval", recent, recent.Packets), Time: units.Instant(now)}
		line := fmt.Sprintf("%s  %s, %s, %s", intervalLabel(total, interval),
			units.Count(figures.Packets, "packet"), figures.rates(), figures.drops())
		if f, ok := receiver.CheapFindings(); ok {
			c := &findingChanges{int64(f.Missing - foundBefore.Missing), int64(f.Duplicated - foundBefore.Duplicated),
				int64(f.Reordered - foundBefore.Reordered), int64(f.Unexpected - foundBefore.Unexpected)}
			figures.findingChanges, foundBefore = c, f
			missing := units.Count(c.Missing, "missing "+cmp.Or(f.Unit, "count"))
			line += "; " + listFindings(missing, c.Duplicated, c.Reordered, c.Unexpected, config.Expect != nil)
		}
		out.printf("%s; at %s\n", line, now.UTC().Format("15:04:05 UTC"))
		out.printJSON(figures)
	})
}
