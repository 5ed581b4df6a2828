package main

import (
	"fmt"
	"path/filepath"
)

// measureControl gives no command, and so finds what it costs to be ready for one.
func measureControl(l *lab) {
	controlled := l.ours.with("--control " + filepath.Join(l.t.TempDir(), "socket"))
	controlled.name = l.ours.name + " --control"
	for _, size := range []int{64, 1400} {
		what := fmt.Sprintf("Delivered rate with `--control`, %d bytes", size)
		rates := l.flatOut(what, []contender{l.ours, controlled}, job{kind: flat, capture: l.loop(size, 1)}, probe{})
		l.report.figure(what+" (Mpps)", rates)
		l.report.target(what, rates.pairedRatio(1, l.ours.name), " × the rate without", atLeast(0.95))
	}
}
