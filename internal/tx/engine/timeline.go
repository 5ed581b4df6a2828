package engine

import (
	"sort"

	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
)

// A Basis is the running total from which a schedule gives due times.
type Basis int

// The bases.
const (
	Unpaced Basis = iota
	ByPackets
	ByBytes // of payload
	ByTime  // as captured
)

// A Schedule says when each packet is due. The zero Schedule is flat out.
type Schedule struct {
	Basis Basis
	pace.Schedule
	Ramp *pace.Ramp // nil for a level rate
	// Burst, if it is not 0, makes so many packets due together. The basis must be ByPackets.
	Burst uint64
	// LoopGap is the ns that are added between passes, also flat out. It excludes a Ramp.
	LoopGap int64
}

// A timeline applies a schedule to the packets of a feed. Its times are ns on the run's clock.
type timeline struct {
	Schedule
	origin  feed.Position // from which the totals count
	start   int64         // when the origin is due
	lead    uint64        // added to every total under ByTime
	perPass uint64        // packets
	end     uint64        // the place after the last, which no loop gap precedes
}

// due is when packet i of the segment should leave.
func (t *timeline) due(s *feed.Segment, i int) int64 {
	if t.Burst == 0 {
		return t.evenDue(s, i)
	}
	place := s.Base.Packets + uint64(i)
	packets := place - t.origin.Packets
	return t.timeOf(packets-packets%t.Burst, place)
}

// evenDue is when it would leave if there were no bursts.
func (t *timeline) evenDue(s *feed.Segment, i int) int64 {
	place := s.Base.Packets + uint64(i)
	switch t.Basis {
	case ByPackets:
		return t.timeOf(place-t.origin.Packets, place)
	case ByBytes:
		return t.timeOf(s.Position(i).Bytes-t.origin.Bytes, place)
	case ByTime:
		return t.timeOf(s.Position(i).Time-t.origin.Time+t.lead, place)
	}
	return 0
}

// timeOf is given the running total at a place.
func (t *timeline) timeOf(total, place uint64) int64 {
	since := t.Due(total)
	if t.Ramp != nil {
		since = t.Ramp.Due(t.Schedule.Schedule, total)
	}
	if t.LoopGap > 0 {
		gaps := min(place, t.end-1)/t.perPass - t.origin.Packets/t.perPass
		since = min(since+int64(min(gaps, uint64(pace.Never/t.LoopGap)))*t.LoopGap, pace.Never)
	}
	return min(t.start+since, pace.Never)
}

// fill fills dues with the due times of the segment's packets from first on. It returns how
// many belong in a batch: those that are due by now, and at least minPacedBatch.
func (t *timeline) fill(dues []int64, s *feed.Segment, first int, now int64) int {
	packets := s.Base.Packets + uint64(first) - t.origin.Packets
	level := t.Basis == ByPackets && t.Ramp == nil && t.Burst == 0 && t.LoopGap == 0
	for k := range dues {
		if level { // the usual case, without a call
			dues[k] = min(t.start+t.Due(packets+uint64(k)), pace.Never)
		} else {
			dues[k] = t.due(s, first+k)
		}
		if k >= minPacedBatch && dues[k] > now {
			return k
		}
	}
	return len(dues)
}

// firstAfter is the index of the first packet, from first up to limit, that is due after a time.
// Without bursts, it takes their even due times.
func (t *timeline) firstAfter(at int64, s *feed.Segment, first, limit int, bursts bool) int {
	isLater := func(i int) bool {
		if bursts {
			return t.due(s, first+i) > at
		}
		return t.evenDue(s, first+i) > at
	}
	if first == limit || !isLater(limit-first-1) {
		return limit
	}
	return first + sort.Search(limit-first, isLater)
}
