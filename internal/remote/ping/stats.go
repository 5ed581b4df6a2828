package ping

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"time"
)

// mostKept bounds memory. Beyond it, percentiles come from a uniform sample.
const mostKept = 1 << 20

// Stats sum up a run. Sent is Replies plus Timeouts plus Pending.
type Stats struct {
	Sent, Replies, Timeouts uint64
	Pending                 uint64 // neither answered nor overdue when the run was cut short
	Unsent                  uint64 // probes for which a stalled server had no room
	Elapsed                 time.Duration

	Min, Max time.Duration
	// Octaves[i] counts the round trips of at least 2^i ns, and below twice that.
	Octaves [63]uint64

	kept []time.Duration
}

func (s *Stats) add(roundTrip time.Duration) {
	s.Replies++
	if s.Replies == 1 || roundTrip < s.Min {
		s.Min = roundTrip
	}
	s.Max = max(s.Max, roundTrip)
	s.Octaves[bits.Len64(uint64(roundTrip|1))-1]++
	if len(s.kept) < mostKept {
		s.kept = append(s.kept, roundTrip)
	} else if i := rand.Uint64N(s.Replies); i < mostKept {
		s.kept[i] = roundTrip
	}
}

// Percentile returns the least round trip that this many percent of them do
// not exceed. There must have been a reply.
func (s *Stats) Percentile(percent int) time.Duration {
	slices.Sort(s.kept)
	return s.kept[(len(s.kept)*percent+99)/100-1]
}
