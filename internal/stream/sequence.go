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

// A sequence is the set of counts that have arrived, as its ends and its holes.
// What is missing is worked out last, so the stride may be learned at leisure.
// A position is a count less the first one, with wrapping undone.
type sequence struct {
	origin    uint64 // the first count
	bits      uint8
	low, high int64  // positions
	stride    uint64 // divides every position; 0 while there is only one
	smallest  uint64 // the least distance seen between two counts
	tardiest  hole   // the new count that came furthest behind a higher one, and that one
	holes     []hole // in rising order

	distinct, duplicated, reordered uint64
}

// A hole lies between two positions that have arrived.
type hole struct{ after, before int64 }

func (s *sequence) position(count uint64) int64 {
	return s.high + difference(count, s.count(s.high), s.bits)
}

func (s *sequence) count(position int64) uint64 { return lowBits(s.origin+uint64(position), s.bits) }

func (s *sequence) span() uint64 { return uint64(s.high - s.low) }

// even reports whether the stride was ever seen as a step. If not, it is only
// a common factor of uneven steps.
func (s *sequence) even() bool { return s.distinct > 1 && s.smallest == s.stride }

func (s *sequence) add(count uint64) {
	if s.distinct == 0 {
		s.origin, s.distinct = count, 1
		return
	}
	at := s.position(count)
	switch {
	case at > s.high:
		s.learn(uint64(at - s.high))
		s.insert(len(s.holes), hole{s.high, at})
		s.high = at
		s.distinct++
		return
	case at < s.low:
		s.learn(uint64(s.low - at))
		s.insert(0, hole{at, s.low})
		s.low = at
	case !s.fill(at):
		s.duplicated++
		return
	}
	s.distinct++
	s.reordered++
	if s.high-at > s.tardiest.before-s.tardiest.after {
		s.tardiest = hole{at, s.high}
	}
}

func (s *sequence) learn(distance uint64) {
	if distance != s.stride {
		s.stride = gcd(distance, s.stride)
	}
	if s.smallest == 0 || distance < s.smallest {
		s.smallest = distance
	}
}

// fill takes a position between the ends, and reports whether it is new.
func (s *sequence) fill(at int64) bool {
	i := sort.Search(len(s.holes), func(i int) bool { return s.holes[i].before > at })
	if i < len(s.holes) && s.holes[i].after < at {
		h := s.holes[i]
		s.learn(uint64(at - h.after))
		s.learn(uint64(h.before - at))
		s.holes = slices.Delete(s.holes, i, i+1)
		s.insert(i, hole{h.after, at}, hole{at, h.before})
		return true
	}
	if s.stride == 0 || magnitude(at)%s.stride == 0 {
		return false
	}
	s.learn(uint64(at-s.low) % s.stride)
	return true
}

// insert puts in, at index i, those holes that a count could fall into.
func (s *sequence) insert(i int, holes ...hole) {
	for _, h := range holes {
		if width := uint64(h.before - h.after); width > s.stride || width > 1 && s.distinct < settledAfter {
			s.holes = slices.Insert(s.holes, i, h)
			i++
		}
	}
	if len(s.holes) >= maxHoles {
		s.holes = slices.Delete(s.holes, 0, holesForgotten)
	}
}
