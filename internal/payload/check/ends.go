package check

import (
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// Senders, sockets and memberships of groups never begin or end at quite the same moment. What
// one lacks at an end of the run is ragged, and not missing, unless it is well behind the others
// both in its count and in time.
const (
	raggedSteps = 8
	raggedTime  = 250 * time.Millisecond // or a quarter of the run, if that is less
	// mostRagged bounds the steps that are excused within one source.
	mostRagged = 4096
)

// isBrief reports whether a time is short beside the run from first to last. All are in ns.
func isBrief(length, first, last int64) bool { return length <= min(int64(raggedTime), (last-first)/4) }

// raggedHoles counts what a source lacks only because its substreams began and
// ended a little apart, as those read from different sockets do.
func (t *Table) raggedHoles(s *Series) (steps uint64) {
	if len(s.Substreams) == 1 {
		return 0
	}
	isRagged := func(steps uint64, lag int64) bool {
		return steps <= raggedSteps*uint64(len(s.Substreams)) || steps <= mostRagged && isBrief(lag, s.firstHeard, s.heardAt)
	}
	lastBegun, firstEnded := s.overlap()
	if lastBegun > firstEnded && !t.checks {
		return 0
	}
	from, to := s.Low, s.High
	for _, f := range s.Substreams {
		low, high := f.extentIn(s.Sequence)
		if low > high {
			continue
		}
		if low <= firstEnded && isRagged(t.StepsBetween(s, s.Low, low), f.firstHeard-s.firstHeard) {
			from = max(from, low)
		}
		if high >= lastBegun && isRagged(t.StepsBetween(s, high, s.High), s.heardAt-f.heardAt) {
			to = min(to, high)
		}
	}
	for _, h := range s.holes {
		if h.before <= from || h.after >= to {
			steps += stream.SaturatingSub(t.StepsBetween(s, h.after, h.before), 1)
		}
	}
	return steps
}

// Interrupted reports whether a substream took over from another of the source, and
// whether another took over from it. Such an end is no end of the run.
func (s *Series) Interrupted(f *Substream) (before, after bool) {
	for _, other := range f.Family.substreams {
		if other.Line == f.Line {
			before, after = before || other.lastPlace < f.firstPlace, after || other.firstPlace > f.lastPlace
		}
	}
	return before, after
}
