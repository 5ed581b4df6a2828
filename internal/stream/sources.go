package stream

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/udpreplay/udpreplay/internal/units"
)

// A source is the flows that share one count.
type source struct {
	*sequence
	flows   []*flow
	rate    frameRate
	missing uint64
	ragged  uint64 // absent too, but only because its flows began and ended a little apart
}

// A joinRule says whether flows whose counts never collide are one source,
// given that source, and what would be missing if they stayed apart.
type joinRule func(joined source, apart uint64) bool

func joinIfNoWorse(joined source, apart uint64) bool { return joined.missing <= apart }

// sources groups the flows, in the order in which they appeared.
func (t *flowTable) sources(join joinRule) []source {
	rates := t.seenRates()
	sources := make([]source, 0, len(t.flows))
	for _, kin := range t.families {
		first := len(sources)
		var missingApart, distinct uint64
		for i, f := range kin.flows {
			s := t.newSource(&f.sequence, kin.flows[i:i+1], rates)
			sources = append(sources, s)
			missingApart += s.missing
			distinct += f.distinct
		}
		// The odd collision is a count whose hole was forgotten.
		if len(kin.flows) == 1 || excess(distinct, kin.joined.distinct) > distinct/128 {
			continue
		}
		joined := t.newSource(&kin.joined, kin.flows, rates)
		tooShortAlone := distinct == uint64(len(kin.flows)) && joined.missing < distinct
		if tooShortAlone || !joined.sideBySide() && join(joined, missingApart) {
			sources = append(sources[:first], joined)
		}
	}
	return sources
}

func (t *flowTable) newSource(counts *sequence, flows []*flow, rates seenRates) source {
	s := source{sequence: counts, flows: flows}
	if t.frameBits != 0 {
		s.rate = t.rateOf(&s, rates)
	}
	s.ragged = t.raggedHoles(&s)
	s.missing = excess(t.stepsBetween(&s, s.low, s.high)+1, s.distinct+s.ragged)
	return s
}

// overlap returns the positions between which all of a source's flows run.
func (s *source) overlap() (allBegun, firstEnded int64) {
	allBegun, firstEnded = s.low, s.high
	for _, f := range s.flows {
		low := s.low + int64(lowBits(f.count(f.low)-s.count(s.low), s.bits))
		allBegun, firstEnded = max(allBegun, low), min(firstEnded, s.position(f.count(f.high)))
	}
	return allBegun, firstEnded
}

// sideBySide reports whether flows ran at the same time through ranges that
// merely adjoin. Those are counts of their own.
func (s *source) sideBySide() bool {
	allBegun, firstEnded := s.overlap()
	return allBegun > firstEnded && !slices.ContainsFunc(s.flows, func(f *flow) bool { return f.distinct == 1 }) &&
		slices.ContainsFunc(s.flows, func(f *flow) bool { return 2*s.reordered >= f.distinct })
}

// stepsBetween counts the strides, or frames, from one position to a later one.
func (t *flowTable) stepsBetween(s *source, from, to int64) uint64 {
	if t.frameBits == 0 {
		return uint64(to-from) / max(s.stride, 1)
	}
	fromFrame, toFrame := lowBits(s.count(from), t.frameBits), lowBits(s.count(to), t.frameBits)
	seconds := (uint64(to-from) + fromFrame - toFrame) >> t.frameBits
	return excess(seconds/s.rate.seconds*s.rate.frames+toFrame, fromFrame)
}

// raggedHoles counts what a source lacks only because its flows began and
// ended a little apart, as those read from different sockets do.
func (t *flowTable) raggedHoles(s *source) (steps uint64) {
	const mostRagged = 4096
	if len(s.flows) == 1 {
		return 0
	}
	allBegun, firstEnded := s.overlap()
	if allBegun > firstEnded {
		return 0
	}
	for _, h := range s.holes {
		if h.before <= allBegun && t.stepsBetween(s, s.low, allBegun) <= mostRagged ||
			h.after >= firstEnded && t.stepsBetween(s, firstEnded, s.high) <= mostRagged {
			steps += excess(t.stepsBetween(s, h.after, h.before), 1)
		}
	}
	return steps
}

// unshuffled returns a source's ends, moved inwards past the holes that reordering
// explains: their counts came just before the capture began, or after it ended.
func (t *flowTable) unshuffled(s *source) (low, high int64) {
	low, high = s.low, s.high
	reach := t.stepsBetween(s, s.tardiest.after, s.tardiest.before) + 1
	for _, h := range s.holes {
		switch {
		case t.stepsBetween(s, h.after, h.before) <= 1:
		case t.stepsBetween(s, s.low, h.before) <= reach:
			low = h.before
		case t.stepsBetween(s, h.after, s.high) <= reach:
			high = min(high, h.after)
		}
	}
	if high < low || 2*t.stepsBetween(s, low, high) < t.stepsBetween(s, s.low, s.high) {
		return s.low, s.high
	}
	return low, high
}

// counts sums a source's flows. Order counts only within a flow: between
// sockets or queues there is none.
func (s *source) counts() Counts {
	counts := Counts{Missing: s.missing}
	for _, f := range s.flows {
		counts.Add(Counts{Packets: f.packets - f.wild(), Duplicated: f.duplicated, Reordered: f.reordered})
	}
	return counts
}

func (t *flowTable) name(s *source) string {
	key := s.flows[0].key
	name := routeName(key.src, key.dst)
	if len(s.flows) > 1 {
		name += fmt.Sprintf(" (and %s)", units.Count(len(s.flows)-1, "more flow"))
	}
	if t.label != nil {
		name += t.label(key.id)
	}
	return name
}

func routeName(src, dst netip.AddrPort) string {
	if !src.IsValid() || !dst.IsValid() {
		return "all packets"
	}
	return fmt.Sprintf("%v > %v", src, dst)
}
