package stream

import (
	"slices"
	"sort"
)

const (
	// A late count is told from a duplicate while its hole is among the newest
	// maxHoles. The oldest are forgotten holesForgotten at a time.
	maxHoles, holesForgotten = 1280, 256
	// Until it has this many counts, a sequence expects its stride to shrink.
	settledAfter = 64
	// No count lies further from the first, which leaves room for sums.
	maxPosition = 1 << 60
)

// A Sequence is the set of counts that have arrived, kept as its two ends and its holes.
// What is missing is worked out last, so the stride may still change as counts arrive.
// A position is a count less the first one, with wrapping undone.
type Sequence struct {
	Origin    uint64 // the first count
	Bits      uint8
	Low, High int64  // positions
	Stride    uint64 // divides every position; 0 while there is only one
	smallest  uint64 // the least distance seen between two counts
	steps     uint64 // pairs of neighbouring counts that are one stride apart
	tardiest  hole   // the new count that came furthest behind a higher one, and that one
	holes     []hole // in rising order

	Distinct, Duplicated, reordered uint64
}

// A hole lies between two positions that have arrived.
type hole struct{ after, before int64 }

func (s *Sequence) position(count uint64) int64 {
	return s.High + Difference(count, s.Count(s.High), s.Bits)
}

func (s *Sequence) Count(position int64) uint64 { return LowBits(s.Origin+uint64(position), s.Bits) }

func (s *Sequence) Span() uint64 { return uint64(s.High - s.Low) }

// Even reports whether the stride was ever seen as a step. If not, it is only
// a common factor of uneven steps.
func (s *Sequence) Even() bool { return s.Distinct > 1 && s.smallest == s.Stride }

// Steady reports whether about nine in ten of the steps between its counts are the stride.
func (s *Sequence) Steady() bool {
	all := s.Distinct - 1 // an eighth may differ, rounded, so that a short capture may have one gap
	return s.Even() && Excess(all, s.steps) <= (all+4)/8
}

func (s *Sequence) add(count uint64) {
	if s.Distinct == 0 {
		s.Origin, s.Distinct = count, 1
		return
	}
	at := s.position(count)
	switch {
	case at > s.High:
		s.learn(uint64(at - s.High))
		s.insert(len(s.holes), hole{s.High, at})
		s.High = at
		s.Distinct++
		return
	case at < s.Low:
		s.learn(uint64(s.Low - at))
		s.insert(0, hole{at, s.Low})
		s.Low = at
	case !s.fill(at):
		s.Duplicated++
		return
	}
	s.Distinct++
	s.reordered++
	if s.High-at > s.tardiest.before-s.tardiest.after {
		s.tardiest = hole{at, s.High}
	}
}

func (s *Sequence) learn(distance uint64) {
	if distance != s.Stride {
		if stride := GCD(distance, s.Stride); stride != s.Stride {
			s.Stride, s.steps = stride, 0
		}
	}
	if s.smallest == 0 || distance < s.smallest {
		s.smallest = distance
	}
}

// fill takes a position between the ends, and reports whether it is new.
func (s *Sequence) fill(at int64) bool {
	i := sort.Search(len(s.holes), func(i int) bool { return s.holes[i].before > at })
	if i < len(s.holes) && s.holes[i].after < at {
		h := s.holes[i]
		s.learn(uint64(at - h.after))
		s.learn(uint64(h.before - at))
		s.holes = slices.Delete(s.holes, i, i+1)
		s.insert(i, hole{h.after, at}, hole{at, h.before})
		return true
	}
	if s.Stride == 0 || Magnitude(at)%s.Stride == 0 {
		return false
	}
	s.learn(uint64(at-s.Low) % s.Stride)
	return true
}

// insert puts in, at index i, those holes that a count could fall into.
func (s *Sequence) insert(i int, holes ...hole) {
	for _, h := range holes {
		width := uint64(h.before - h.after)
		if width == s.Stride {
			s.steps++
		}
		if width > s.Stride || width > 1 && s.Distinct < settledAfter {
			s.holes = slices.Insert(s.holes, i, h)
			i++
		}
	}
	if len(s.holes) >= maxHoles {
		s.holes = slices.Delete(s.holes, 0, holesForgotten)
	}
}
