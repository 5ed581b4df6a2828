package check

import (
	"cmp"
	"slices"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A corrupted header can name a source that does not exist. Such a stray shares its flow
// with a real source, has far fewer packets than that, and never sends steadily.
// These say how many times as many packets the real one has, at least: beside a stray of
// one or two counts whose size could be one of its own, and beside any other.
const loneStrayRatio, strayRatio = 8, 256

// A busiest is the source with most packets on some flow.
type busiest struct {
	*Series
	onFlow *Substream
}

func (s *Series) isLone() bool { return cmp.Or(s.originals+s.Duplicated, s.heard) < 3 }

func (b busiest) couldSend(size int) bool { return b.onFlow.sizesVary || b.onFlow.Size == size }

func (s *Series) isStrayBeside(b busiest) bool {
	if s.isLone() && b.couldSend(s.Substreams[0].Size) {
		return s.heard*loneStrayRatio <= b.heard
	}
	return s.heard*strayRatio <= b.heard && (s.originals < 3 || !s.Steady())
}

// diedAtOnce reports whether a source of one or two counts is real. A corrupted packet leaves a gap in
// the source that sent it, so this one is real if it has a plausible count that no other on its flow lacks.
func (t *Table) diedAtOnce(s *Series, b busiest, others []*Series) bool {
	sentWholeSteps := 8*s.heard*b.Distinct >= 7*b.heard*s.Distinct
	if s.Distinct == 0 || !s.isLone() || !b.couldSend(s.Substreams[0].Size) || !sentWholeSteps {
		return false
	}
	consecutive := s.Distinct == 2 && s.Span() == b.step
	return slices.ContainsFunc([]uint64{s.Count(s.Low), s.Count(s.High)}, func(count uint64) bool {
		plausible := consecutive || t.SharesClock && b.holds(b.Position(count))
		lacksIt := func(other *Series) bool { return t.mayLack(other, count) }
		return plausible && !slices.ContainsFunc(others, lacksIt)
	})
}

// isMislabelled reports whether a source is only some packets of another, whose identity was corrupted in the same way.
// It must be unsteady, and the other must have loss and lack each of its first counts. So leaving it out never makes a check pass.
func (t *Table) isMislabelled(s *Series, b busiest, others []*Series) bool {
	f := s.Substreams[0]
	isSteady := s.Steady() && s.Stride == b.step
	if s.isLone() || isSteady || f.Packets == 0 || !b.couldSend(f.Size) {
		return false
	}
	return slices.ContainsFunc(others, func(other *Series) bool {
		if other.Missing == 0 || other.heard < s.heard*loneStrayRatio {
			return false
		}
		arrived := func(first arrival) bool { return !t.mayLack(other, first.count) }
		return !slices.ContainsFunc(f.opening[:min(f.Packets, heldAfter)], arrived)
	})
}

// holds reports whether the count at a position is known to have arrived.
func (s *Sequence) holds(at int64) bool {
	i := s.firstHoleAbove(at)
	inHole := i < len(s.holes) && s.holes[i].after < at
	return at >= s.Low && at <= s.High && stream.Magnitude(at)%max(s.Stride, 1) == 0 && !inHole && !s.mayBeForgotten(at)
}

// mayLack reports whether a source could have sent a count that did not arrive.
func (t *Table) mayLack(s *Series, count uint64) bool {
	switch at := s.Position(count); {
	case at < s.Low:
		return t.StepsBetween(s, at, s.Low) <= raggedSteps
	case at > s.High:
		return t.StepsBetween(s, s.High, at) <= raggedSteps
	default:
		return !s.holds(at)
	}
}

// isRepair reports whether a substream only sends some of another's packets again.
func (t *Table) isRepair(f *Substream) bool {
	if t.OriginalOf == nil || f.originals > 1 && f.Span() < 2*f.Distinct {
		return false
	}
	original := t.byKey[Key{f.Key.Flow, t.OriginalOf(f.Key.ID), f.Key.group}]
	if original == nil || original == f || original.laps.ticks <= 0 {
		return false
	}
	// Its latest packet must have the count that the original has at that time.
	ticks, _ := f.laps.time.Since(&original.laps.time)
	behind := stream.Difference(f.laps.count, original.laps.count, f.Bits)
	miss := ticks*original.laps.counts/original.laps.ticks - float64(behind)
	return behind <= 0 && max(miss, -miss) <= 1+2*original.laps.slack
}

// CheckedSeries lists the sources that a check reports on. It leaves out strays and repairs.
func (t *Table) CheckedSeries() []Series {
	all, most, established := t.Series(JoinIfNoWorse), map[frame.Flow]busiest{}, map[frame.Flow][]*Series{}
	for i := range all {
		s := &all[i]
		for _, f := range s.Substreams {
			if b, seen := most[f.Key.Flow]; !seen || s.heard >= b.heard {
				most[f.Key.Flow] = busiest{s, f}
			}
			if !s.isLone() && s.originals > 0 {
				established[f.Key.Flow] = append(established[f.Key.Flow], s)
			}
		}
	}
	sources := make([]Series, 0, len(all))
	for i := range all {
		s := &all[i]
		isReal := func(f *Substream) bool {
			b, others := most[f.Key.Flow], established[f.Key.Flow]
			return (!s.isStrayBeside(b) || t.diedAtOnce(s, b, others)) && !t.isMislabelled(s, b, others) && !t.isRepair(f)
		}
		if slices.ContainsFunc(s.Substreams, isReal) {
			sources = append(sources, *s)
		}
	}
	switch {
	case len(sources) < 2:
	case t.SharesClock:
		t.compareWithPeers(sources)
	case t.Step == 0 && !t.Jitters:
		t.compareSteps(sources)
	}
	return sources
}
