package stream

import (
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
	Ragged     uint64 // absent too, but only because its substreams began and ended a little apart
}

// A joinRule says whether substreams whose counts never collide are one source,
// given that source, and what would be missing if they stayed apart.
type joinRule func(joined Series, apart uint64) bool

func JoinIfNoWorse(joined Series, apart uint64) bool { return joined.Missing <= apart }

// Series groups the substreams, in the order in which they appeared.
func (t *Table) Series(join joinRule) []Series {
	rates := t.seenRates()
	sources := make([]Series, 0, len(t.Substreams))
	for _, kin := range t.families {
		first := len(sources)
		var missingApart, distinct uint64
		for i, f := range kin.substreams {
			s := t.newSeries(&f.Sequence, kin.substreams[i:i+1], rates)
			sources = append(sources, s)
			missingApart += s.Missing
			distinct += f.Distinct
		}
		// A few collisions are allowed: they are late counts whose holes were forgotten.
		if len(kin.substreams) == 1 || Excess(distinct, kin.Joined.Distinct) > distinct/128 {
			continue
		}
		joined := t.newSeries(&kin.Joined, kin.substreams, rates)
		tooShortAlone := distinct == uint64(len(kin.substreams)) && joined.Missing < distinct
		if tooShortAlone || !joined.sideBySide() && join(joined, missingApart) {
			sources = append(sources[:first], joined)
		}
	}
	return sources
}

func (t *Table) newSeries(counts *Sequence, flows []*Substream, rates seenRates) Series {
	s := Series{Sequence: counts, Substreams: flows}
	if t.FrameBits != 0 {
		s.Rate = t.rateOf(&s, rates)
	}
	s.Ragged = t.raggedHoles(&s)
	s.Missing = Excess(t.StepsBetween(&s, s.Low, s.High)+1, s.Distinct+s.Ragged)
	return s
}

// RunsOn reports whether its counts rise by one for each packet, allowing for loss.
func (s *Series) RunsOn() bool { return s.Distinct > 1 && s.Missing <= 4*s.Distinct }

// overlap returns the positions between which all of a source's substreams run.
func (s *Series) overlap() (allBegun, firstEnded int64) {
	allBegun, firstEnded = s.Low, s.High
	for _, f := range s.Substreams {
		low := s.Low + int64(LowBits(f.Count(f.Low)-s.Count(s.Low), s.Bits))
		allBegun, firstEnded = max(allBegun, low), min(firstEnded, s.position(f.Count(f.High)))
	}
	return allBegun, firstEnded
}

// sideBySide reports whether substreams ran at the same time through ranges that
// merely adjoin. Then each has its own counter.
func (s *Series) sideBySide() bool {
	allBegun, firstEnded := s.overlap()
	return allBegun > firstEnded && !slices.ContainsFunc(s.Substreams, func(f *Substream) bool { return f.Distinct == 1 }) &&
		slices.ContainsFunc(s.Substreams, func(f *Substream) bool { return 2*s.reordered >= f.Distinct })
}

// StepsBetween counts the strides, or frames, from one position to a later one.
func (t *Table) StepsBetween(s *Series, from, to int64) uint64 {
	if t.FrameBits == 0 {
		return uint64(to-from) / max(s.Stride, 1)
	}
	fromFrame, toFrame := LowBits(s.Count(from), t.FrameBits), LowBits(s.Count(to), t.FrameBits)
	seconds := (uint64(to-from) + fromFrame - toFrame) >> t.FrameBits
	return Excess(seconds/s.Rate.Seconds*s.Rate.Frames+toFrame, fromFrame)
}

// raggedHoles counts what a source lacks only because its substreams began and
// ended a little apart, as those read from different sockets do.
func (t *Table) raggedHoles(s *Series) (steps uint64) {
	const mostRagged = 4096
	if len(s.Substreams) == 1 {
		return 0
	}
	allBegun, firstEnded := s.overlap()
	if allBegun > firstEnded {
		return 0
	}
	for _, h := range s.holes {
		if h.before <= allBegun && t.StepsBetween(s, s.Low, allBegun) <= mostRagged ||
			h.after >= firstEnded && t.StepsBetween(s, firstEnded, s.High) <= mostRagged {
			steps += Excess(t.StepsBetween(s, h.after, h.before), 1)
		}
	}
	return steps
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
	counts := Counts{Counts: loss.Counts{Missing: s.Missing}, MissingPackets: s.Missing}
	for _, f := range s.Substreams {
		counts.Add(Counts{Packets: f.Packets - f.Wild(), Counts: loss.Counts{Duplicated: f.Duplicated, Reordered: f.reordered}})
	}
	return counts
}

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
