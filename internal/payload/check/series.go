package check

import (
	"cmp"
	"fmt"
	"net/netip"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/packet/loss"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A Series is the substreams that share one count.
type Series struct {
	*Sequence
	Substreams []*Substream
	Rate       stream.FrameRate
	Missing    uint64
	Ragged     uint64 // absent too, but perhaps only because senders began and ended a little apart

	step       uint64 // its Stride, unless its peers show a finer one
	duplicated uint64
	unplaced   uint64 // counts that came so late that their holes were forgotten
	cutShort   bool   // Missing counts steps beyond its ends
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
	if k.members() == 1 || k.Joined.originals == 0 && k.substreams[0].anonymous {
		return sources
	}
	if joined, ok := t.join(k, sources[first:], join, rates); ok {
		return append(sources[:first], joined)
	}
	if k.certain {
		sources[len(sources)-1].doubt = "another sender gives the same identity, with other counts"
	}
	doubtSuccessors(sources[first:])
	return sources
}

// join makes one source of a family, and reports whether that is likelier than its members.
func (t *Table) join(k *family, members []Series, rule joinRule, rates seenRates) (joined Series, ok bool) {
	if k.hopeless() {
		return joined, false
	}
	joined = t.newSeries(&k.Joined, k.substreams, rates)
	late := min(k.unplaced, joined.Missing)
	if late > 0 {
		joined.Missing, joined.duplicated, joined.unplaced = joined.Missing-late, joined.duplicated-late, late
		joined.doubt = "its senders ran so far apart that a loss and a duplicate could cancel"
	}
	if k.certain {
		return joined, !joined.sideBySide()
	}
	var apart, distinct, duplicated uint64
	for _, s := range members {
		apart, distinct, duplicated = apart+s.Missing, distinct+s.Distinct, duplicated+s.duplicated
	}
	joined.duplicated = min(joined.duplicated, duplicated)
	switch copies := stream.SaturatingSub(distinct, joined.Distinct+late); {
	case copies > distinct/128:
		return joined, false
	case distinct == uint64(len(k.substreams)) && joined.Missing < distinct: // each is too short alone
		return joined, true
	case k.branches != nil && k.substreams[0].anonymous && joined.Missing >= apart: // several hosts need better evidence
		return joined, false
	}
	return joined, !joined.sideBySide() && rule(joined, apart)
}

// doubtSuccessors marks each series that began after another had ended, and some way beyond its count.
func doubtSuccessors(kin []Series) {
	latestTo := map[netip.AddrPort]*Series{}
	for i := range kin {
		s := &kin[i]
		to := s.Substreams[0].Key.Dst
		earlier := cmp.Or(latestTo[to], &kin[max(i-1, 0)])
		latestTo[to] = s
		beyond := stream.Difference(s.Count(s.Low), earlier.Count(earlier.High), s.Bits)
		if earlier.lastPlace < s.firstPlace && beyond != int64(s.step) && (beyond > 0 || s.laps.time.Bits != 0) {
			s.doubt = "it may continue an earlier flow, and what lies between the two is not counted"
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
		s.Missing = stream.SaturatingSub(t.StepsBetween(s, s.Low, s.High)+1, s.Distinct+s.unplaced+s.Ragged)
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
	if allBegun <= firstEnded {
		return false
	}
	lastStart, firstStop, jumbled := s.firstPlace, s.lastPlace, false
	for _, f := range s.Substreams {
		if f.originals == 1 {
			return false
		}
		lastStart, firstStop = max(lastStart, f.firstPlace), min(firstStop, f.lastPlace)
		jumbled = jumbled || 2*s.reordered >= f.originals
	}
	return jumbled && lastStart <= firstStop
}

// StepsBetween counts the strides, or frames, from one position to a later one.
func (t *Table) StepsBetween(s *Series, from, to int64) uint64 {
	if t.FrameBits == 0 {
		return uint64(to-from) / max(s.step, 1)
	}
	fromFrame, toFrame := stream.LowBits(s.Count(from), t.FrameBits), stream.LowBits(s.Count(to), t.FrameBits)
	seconds := (uint64(to-from) + fromFrame - toFrame) >> t.FrameBits
	return stream.SaturatingSub(seconds/s.Rate.Seconds*s.Rate.Frames+toFrame, fromFrame)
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

// Continuing says how many of its packets begin where another ends, and how many could.
func (s *Series) Continuing() (continuing, packets uint64) {
	for _, f := range s.Substreams {
		packets += f.Wild()
	}
	return s.steps, packets + s.originals - 1
}
