package pace

import (
	"math"
	"math/bits"
	"sort"
)

// A RampPoint says at what share of its own speed a schedule goes at one time, in ns.
type RampPoint struct {
	At    int64
	Share float64
}

// A Ramp plays a schedule at a speed that changes linearly from point to point, and is
// level before the first and after the last.
type Ramp struct{ stretches []stretch }

// A stretch lasts until the next begins.
type stretch struct {
	start, end   int64
	played       float64 // ns of the schedule before it
	share, slope float64 // at its start, and for each ns after that
}

// NewRamp takes at least one point, in order of time. No share is negative.
func NewRamp(points []RampPoint) *Ramp {
	r, from, played := new(Ramp), RampPoint{0, points[0].Share}, 0.0
	for _, to := range points {
		if length := float64(to.At - from.At); length > 0 && from.Share+to.Share > 0 {
			r.stretches = append(r.stretches, stretch{from.At, to.At, played, from.Share, (to.Share - from.Share) / length})
			played += length * (from.Share + to.Share) / 2
		}
		from = to
	}
	r.stretches = append(r.stretches, stretch{from.At, Never, played, from.Share, 0})
	return r
}

// Due is the time at which total units of a schedule have passed, and at most Never.
func (r *Ramp) Due(s Schedule, total uint64) int64 {
	whole := s.Due(total)
	if whole == Never {
		return Never
	}
	_, fraction := bits.Mul64(total, s.fraction)
	at := &r.stretches[sort.Search(len(r.stretches), func(i int) bool { return r.stretches[i].played > float64(whole) })-1]
	// The whole ns are subtracted first, since a float64 holds them for only 104 days.
	ahead := float64(whole-int64(at.played)) + (float64(fraction)/(1<<64) - (at.played - math.Floor(at.played)))
	if at.share == 0 && at.slope == 0 {
		return Never
	} else if ahead <= 0 {
		return at.start
	}
	// This solves share*t + slope*t*t/2 = ahead, in the form that loses no digits.
	after := 2 * ahead / (at.share + math.Sqrt(max(at.share*at.share+2*at.slope*ahead, 0)))
	return min(at.start+int64(min(math.Round(after), float64(at.end-at.start))), at.end)
}
