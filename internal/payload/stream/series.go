package stream

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/packet/loss"
)

// A Series is the substreams that share one count.
type Series struct {
	*Sequence
	Substreams []*Substream
	Rate       FrameRate
	Missing    uint64
	Ragged     uint64 // absent too, but perhaps only because senders began and ended a little apart

	step       uint64 // its Stride, unless its peers show a finer one
	duplicated uint64
	doubt      string // what its counts cannot show, if anything
}

// A joinRule says whether substreams whose counts never collide are one source,
// given that source, and what would be missing if they stayed apart.
type joinRule func(joined Series, apart uint64) bool

// JoinIfNoWorse is the usual joinRule.
func JoinIfNoWorse(joined Series, apart uint64) bool { return joined.Missing <= apart }

// Series groups the substreams, in the order in which they appeared.
func (t *Table) Series(join joinRule) []Series {
	rates := t.seenRates()
	sources := make([]Series, 0, len(t.Substreams))
	for _, root := range t.roots {
		sources = t.appendSeries(sources, root, join, rates)
	}
	return sources
}

// appendSeries adds a family as one source, or else its members.
func (t *Table) appendSeries(sources []Series, k *family, join joinRule, rates seenRates) []Series {
	first := len(sources)
	for _, branch := range k.branches {
		sources = t.appendSeries(sources, branch, join, rates)
	}
	for i := 0; i < len(k.substreams) && k.branches == nil; i++ {
		sources = append(sources, t.newSeries(&k.substreams[i].Sequence, k.substreams[i:i+1], rates))
	}
	uncounted := k.Joined.originals == 0 && k.substreams[0].anonymous
	if k.members() == 1 || k.hopeless() || uncounted {
		return sources
	}
	var apart, distinct, duplicated uint64
	for _, s := range sources[first:] {
		apart, distinct, duplicated = apart+s.Missing, distinct+s.Distinct, duplicated+s.duplicated
	}
	joined := t.newSeries(&k.Joined, k.substreams, rates)
	late := min(k.unplaced, joined.Missing)
	if late > 0 {
		joined.Missing, joined.duplicated = joined.Missing-late, joined.duplicated-late
		joined.doubt = "its senders ran so far apart that a loss and a duplicate could cancel"
	}
	if k.certain && (!joined.sideBySide() || !ranTogether(sources[first:])) {
		return append(sources[:first], joined)
	} else if k.certain {
		sources[len(sources)-1].doubt = "another sender gives the same identity, with other counts"
		return sources
	}
	if copies := SaturatingSub(distinct, k.Joined.Distinct+late); copies > distinct/128 {
		return sources
	}
	tooShortAlone := distinct == uint64(len(k.substreams)) && joined.Missing < distinct
	// Hosts that give no name are taken for one source only if that explains some loss.
	unproven := k.branches != nil && k.substreams[0].anonymous && joined.Missing >= apart
	if tooShortAlone || !unproven && !joined.sideBySide() && join(joined, apart) {
		joined.duplicated = min(joined.duplicated, duplicated)
		return append(sources[:first], joined)
	}
	if joined.Missing > apart {
		doubtSuccessors(sources[first:])
	}
	return sources
}

// ranTogether reports whether all had begun before any ended.
func ranTogether(kin []Series) bool {
	end := firstEnd(kin)
	return !slices.ContainsFunc(kin, func(s Series) bool { return s.firstPlace > end })
}

func firstEnd(kin []Series) uint64 {
	return slices.MinFunc(kin, func(a, b Series) int { return cmp.Compare(a.lastPlace, b.lastPlace) }).lastPlace
}

// doubtSuccessors marks each series that began after another of them had ended.
func doubtSuccessors(kin []Series) {
	end := firstEnd(kin)
	for i, s := range kin {
		if s.firstPlace > end {
			kin[i].doubt = "it may continue an earlier flow, and what lies between the two is not counted"
		}
	}
}

func (t *Table) newSeries(counts *Sequence, flows []*Substream, rates seenRates) Series {
	s := Series{Sequence: counts, Substreams: flows, step: counts.Stride, duplicated: counts.Duplicated}
	if t.FrameBits != 0 {
		s.Rate = t.rateOf(&s, rates)
	}
	if s.laps.doubted {
		s.doubt = "its timestamps jump further than its count can show, so whole laps of the count may be miscounted"
	}
	t.countMissing(&s)
	return s
}

func (t *Table) countMissing(s *Series) {
	if s.originals > 0 {
		s.Ragged = t.raggedHoles(s)
		s.Missing = SaturatingSub(t.StepsBetween(s, s.Low, s.High)+1, s.Distinct+s.Ragged)
	}
}

// RunsOn reports whether its counts rise by one for each packet, allowing for loss.
func (s *Series) RunsOn() bool { return s.Distinct > 1 && s.Missing <= 4*s.Distinct }

// overlap returns the positions between which all of a source's substreams run.
func (s *Series) overlap() (allBegun, firstEnded int64) {
	allBegun, firstEnded = s.Low, s.High
	for _, f := range s.Substreams {
		low, high := f.extentIn(s.Sequence)
		allBegun, firstEnded = max(allBegun, low), min(firstEnded, high)
	}
	return allBegun, firstEnded
}

// EndSubstreams gives those that have the lowest count and the highest.
func (s *Series) EndSubstreams() (lowest, highest *Substream) {
	lowest, highest = s.Substreams[0], s.Substreams[0]
	for _, f := range s.Substreams {
		low, high := f.extentIn(s.Sequence)
		if low == s.Low {
			lowest = f
		}
		if high == s.High {
			highest = f
		}
	}
	return lowest, highest
}

// sideBySide reports whether substreams ran at the same time through ranges that
// merely adjoin. Then each has its own counter.
func (s *Series) sideBySide() bool {
	allBegun, firstEnded := s.overlap()
	return allBegun > firstEnded && !slices.ContainsFunc(s.Substreams, func(f *Substream) bool { return f.originals == 1 }) &&
		slices.ContainsFunc(s.Substreams, func(f *Substream) bool { return 2*s.reordered >= f.originals })
}

// StepsBetween counts the strides, or frames, from one position to a later one.
func (t *Table) StepsBetween(s *Series, from, to int64) uint64 {
	if t.FrameBits == 0 {
		return uint64(to-from) / max(s.step, 1)
	}
	fromFrame, toFrame := LowBits(s.Count(from), t.FrameBits), LowBits(s.Count(to), t.FrameBits)
	seconds := (uint64(to-from) + fromFrame - toFrame) >> t.FrameBits
	return SaturatingSub(seconds/s.Rate.Seconds*s.Rate.Frames+toFrame, fromFrame)
}

// Unshuffled returns a source's ends, moved inwards past the holes that reordering
// explains: their counts came just before the capture began, or after it ended.
func (t *Table) Unshuffled(s *Series) (low, high int64) {
	low, high = s.Low, s.High
	reach := t.StepsBetween(s, s.tardiest.after, s.tardiest.before) + 1
	for _, h := range s.holes {
		switch {
		case t.StepsBetween(s, h.after, h.before) <= 1:
		case t.StepsBetween(s, s.Low, h.before) <= reach:
			low = h.before
		case t.StepsBetween(s, h.after, s.High) <= reach:
			high = min(high, h.after)
		}
	}
	if high < low || 2*t.StepsBetween(s, low, high) < t.StepsBetween(s, s.Low, s.High) {
		return s.Low, s.High
	}
	return low, high
}

// Counts sums a source's substreams. Order counts only within a substream: between
// sockets or queues there is none.
func (s *Series) Counts() Counts {
	counts := Counts{Counts: loss.Counts{Missing: s.Missing, Duplicated: s.duplicated}, MissingPackets: s.Missing}
	for _, f := range s.Substreams {
		counts.Packets += f.Packets - f.Wild()
		counts.Reordered += f.reordered
	}
	counts.Reordered = min(counts.Reordered, s.reordered)
	return counts
}

// Name is made of addresses and numbers.
func (t *Table) Name(s *Series) string {
	key := s.Substreams[0].Key
	name := FlowName(key.Flow)
	if len(s.Substreams) > 1 {
		name += fmt.Sprintf(" (and %s)", units.Count(len(s.Substreams)-1, "more flow"))
	}
	if t.Label != nil {
		name += t.Label(key.ID)
	}
	return name
}

// FlowName names a source that has no other identity.
func FlowName(flow frame.Flow) string {
	if !flow.Src.IsValid() || !flow.Dst.IsValid() {
		return "all packets"
	}
	return fmt.Sprintf("%v > %v", flow.Src, flow.Dst)
}
