package check

import (
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

const (
	// Until it has this many counts, a sequence expects its stride to shrink.
	settledAfter = 64
	// No count lies further from the first, which leaves room for sums.
	MaxPosition = 1 << 60
)

// A Sequence is the set of counts that have arrived, kept as its two ends and its holes.
// What is missing is worked out last, so the stride may still change as counts arrive.
// A position is a count less the first one, with wrapping undone.
type Sequence struct {
	Origin    uint64 // the first count
	Bits      uint8
	Low, High int64  // positions
	Stride    uint64 // divides every position; 0 while there is only one
	Distinct  uint64 // counts
	smallest  uint64 // the least distance seen between two counts
	steps     uint64 // pairs of packets of which one continues the other
	tardiest  hole   // the new count that came furthest behind a higher one, and that one
	holeList
	laps laps
	presence

	// These are packets. Originals are those that are not duplicates.
	originals, Duplicated, reordered uint64
}

func (s *Sequence) clone() Sequence {
	other := *s
	other.holes = slices.Clone(s.holes)
	return other
}

// Position takes the shorter way round from the highest count.
func (s *Sequence) Position(count uint64) int64 {
	return s.High + stream.Difference(count, s.Count(s.High), s.Bits)
}

// Count is the count at a position.
func (s *Sequence) Count(position int64) uint64 {
	return stream.LowBits(s.Origin+uint64(position), s.Bits)
}

// Span is the distance from its lowest count to its highest.
func (s *Sequence) Span() uint64 { return uint64(s.High - s.Low) }

// Even reports whether the stride was ever seen as a step. If not, it is only
// a common factor of uneven steps.
func (s *Sequence) Even() bool { return s.originals > 1 && s.smallest == s.Stride }

// Steady reports whether about nine in ten of its packets continue the one before.
func (s *Sequence) Steady() bool {
	all := s.originals - 1 // an eighth may differ, rounded, so that a short capture may have one gap
	return s.Even() && stream.SaturatingSub(all, s.steps) <= (all+4)/8
}

// add takes a packet with one count, and reports whether that is new.
func (s *Sequence) add(at int64) bool {
	switch distance := uint64(at - s.High); {
	case s.originals == 0:
	case distance == s.Stride && distance == s.smallest && s.Distinct >= settledAfter:
		s.High = at
		s.steps++
	case at > s.High:
		s.learn(distance)
		s.replace(len(s.holes), len(s.holes), hole{s.High, at})
		s.High = at
	case at < s.Low:
		s.learn(uint64(s.Low - at))
		s.replace(0, 0, hole{at, s.Low})
		s.Low = at
		s.noteLate(at)
	case s.fill(at):
		s.noteLate(at)
	default:
		s.Duplicated++
		return false
	}
	s.Distinct++
	s.originals++
	return true
}

func (s *Sequence) noteLate(at int64) {
	s.reordered++
	if s.High-at > s.tardiest.before-s.tardiest.after {
		s.tardiest = hole{at, s.High}
	}
}

func (s *Sequence) learn(distance uint64) {
	if distance != s.Stride {
		if stride := stream.GCD(distance, s.Stride); stride != s.Stride {
			s.Stride, s.steps = stride, 0
		}
	}
	if s.smallest == 0 || distance < s.smallest {
		s.smallest = distance
	}
}

// fill takes a position between the ends, and reports whether it is new.
func (s *Sequence) fill(at int64) bool {
	if i := s.firstHoleAbove(at); i < len(s.holes) && s.holes[i].after < at {
		h := s.holes[i]
		s.learn(uint64(at - h.after))
		s.learn(uint64(h.before - at))
		s.replace(i, i+1, hole{h.after, at}, hole{at, h.before})
		return true
	}
	if s.Stride == 0 || stream.Magnitude(at)%s.Stride == 0 {
		return false
	}
	s.learn(uint64(at-s.Low) % s.Stride)
	return true
}

// replace puts, in place of holes[from:to], those of the others that a count could fall into.
func (s *Sequence) replace(from, to int, others ...hole) {
	kept := others[:0]
	for _, h := range others {
		width := uint64(h.before - h.after)
		if width == s.Stride {
			s.steps++
		}
		if width > s.Stride || width > 1 && s.Distinct < settledAfter {
			kept = append(kept, h)
		}
	}
	if from < to || len(kept) > 0 {
		s.replaceHoles(from, to, kept...)
	}
}

// addRun takes a packet with the counts [from, to), and reports whether it is no duplicate.
// The stride is 1. An empty run shows only that the counts below it were sent.
func (s *Sequence) addRun(from, to int64) bool {
	if s.originals == 0 {
		s.High, s.smallest, s.Distinct, s.originals = to-1, 1, uint64(to), 1
		return true
	}
	late := max(min(to, s.Low)-from, 0)
	if from < to && from <= s.High {
		late += s.fillRun(from, to)
	}
	ahead := max(to-max(from, s.High+1), 0)
	if late+ahead == 0 && from < to {
		s.Duplicated++
		return false
	}
	if from > s.High {
		s.replace(len(s.holes), len(s.holes), hole{s.High, from})
	} else if from < to && to <= s.Low {
		s.replace(0, 0, hole{to - 1, s.Low})
	}
	if late > 0 {
		s.Low = min(s.Low, from)
		s.noteLate(from)
	}
	s.High = max(s.High, to-1)
	s.Distinct += uint64(late + ahead)
	s.originals++
	return true
}

// fillRun takes [from, to) out of the holes, and returns how many counts they lose.
func (s *Sequence) fillRun(from, to int64) (filled int64) {
	first := s.firstHoleAbove(from)
	end := first
	for ; end < len(s.holes) && s.holes[end].after+1 < to; end++ {
		filled += min(s.holes[end].before, to) - max(s.holes[end].after+1, from)
	}
	if end > first {
		below, above := s.holes[first].after, s.holes[end-1].before
		s.replace(first, end, hole{min(below, from-1), from}, hole{to - 1, max(above, to)})
	}
	return filled
}
