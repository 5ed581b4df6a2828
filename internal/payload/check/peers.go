package check

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A peerKey is what sources of one kind have in common.
type peerKey struct {
	bits  uint8
	size  int
	step  uint64
	rate  stream.FrameRate
	to    netip.AddrPort
	group uint16
}

// A peer is a source, with its ends as positions on a clock that others share.
type peer struct {
	*Series
	low, high int64
}

// shouldTickWith reports whether two sources sent at the same time, and name the same clock.
func (p peer) shouldTickWith(other peer) bool {
	together := p.firstPlace < other.lastPlace && other.firstPlace < p.lastPlace
	return together && p.Substreams[0].Key.ID[2] == other.Substreams[0].Key.ID[2]
}

// peersByKind lists the sources of each kind, by their lowest counts.
func peersByKind(sources []Series, keyOf func(*Series, *Substream) peerKey) map[peerKey][]peer {
	kinds := map[peerKey][]peer{}
	for i := range sources {
		s := &sources[i]
		for _, f := range s.Substreams {
			key, origin := keyOf(s, f), int64(0)
			others := kinds[key]
			if others != nil {
				origin = stream.Difference(s.Origin, others[0].Origin, s.Bits)
			}
			listed := others != nil && others[len(others)-1].Series == s
			if !listed && s.originals > 0 && stream.Magnitude(origin) <= MaxPosition {
				kinds[key] = append(others, peer{s, origin + s.Low, origin + s.High})
			}
		}
	}
	for _, kind := range kinds {
		slices.SortStableFunc(kind, func(a, b peer) int { return cmp.Compare(a.low, b.low) })
	}
	return kinds
}

// byClock divides a kind into the sources that are on one clock: their counts overlap, or
// lie as far apart as their arrivals.
func (t *Table) byClock(kind []peer) (groups [][]peer) {
	for len(kind) > 0 {
		n, highest := 1, kind[0]
		for ; n < len(kind) && (kind[n].low <= highest.high || t.keepsTime(kind[n], highest)); n++ {
			if kind[n].high > highest.high {
				highest = kind[n]
			}
		}
		groups, kind = append(groups, kind[:n]), kind[n:]
	}
	return groups
}

// keepsTime reports whether two sources' first packets came about as far apart as their counts lie.
// Then one began later than the other, and its clock is not shifted.
func (t *Table) keepsTime(a, b peer) bool {
	if a.Distinct > b.Distinct {
		a, b = b, a
	}
	nsPerStep := float64(b.heardAt-b.firstHeard) / float64(max(t.StepsBetween(b.Series, b.Low, b.High), 1))
	share := float64(a.firstHeard-b.firstHeard) / (float64(t.stepsAhead(b, b.low, a.low)) * nsPerStep)
	return share > 0.5 && share < 2
}

// byDestination tells apart streams of different steps, which may look alike but do not share a destination.
func byDestination(s *Series, f *Substream) peerKey {
	return peerKey{bits: s.Bits, size: f.Size, to: f.Key.Dst, group: f.Key.group}
}

// compareWithPeers counts what only the other sources on a clock can show to be missing.
func (t *Table) compareWithPeers(sources []Series) {
	byStep := func(s *Series, _ *Substream) peerKey {
		key := peerKey{bits: s.Bits, size: s.Substreams[0].Size, step: s.step}
		if !s.Rate.Guessed {
			key.rate = s.Rate
		}
		return key
	}
	for _, kind := range peersByKind(sources, byDestination) {
		for _, group := range t.byClock(kind) {
			t.shareStep(group)
		}
	}
	for _, kind := range peersByKind(sources, byStep) {
		groups := t.byClock(kind)
		t.markFarClocks(groups)
		for _, group := range groups {
			t.compareEnds(t.withoutShifted(group))
		}
		t.compareLengths(kind)
	}
}

// markFarClocks marks each source that sent beside those of the largest group, but had none of their counts.
func (t *Table) markFarClocks(groups [][]peer) {
	largest := slices.MaxFunc(groups, func(a, b []peer) int { return cmp.Compare(len(a), len(b)) })
	middle := largest[len(largest)/2]
	for _, group := range groups {
		for _, p := range group {
			if &group[0] == &largest[0] || !p.shouldTickWith(middle) {
				continue
			}
			ahead := t.stepsAhead(p, middle.low, p.low)
			// The steps are not known if it began or ended at another time, or if nothing shows a second's frames.
			if p.Rate.Guessed || stream.Magnitude(t.stepsAhead(p, middle.high, p.high)-ahead) > 1 {
				p.doubt = "its clock is far from that of the others"
			} else {
				p.markShift(ahead)
			}
		}
	}
}

// stepsAhead is negative if to is the earlier position.
func (t *Table) stepsAhead(p peer, from, to int64) int64 {
	if from > to {
		return -t.stepsAhead(p, to, from)
	}
	return int64(t.StepsBetween(p.Series, p.Low+from-p.low, p.Low+to-p.low))
}

func (p peer) markShift(ahead int64) {
	side := "ahead of"
	if ahead < 0 {
		side = "behind"
	}
	p.doubt = fmt.Sprintf("its clock is %d steps %s the others", stream.Magnitude(ahead), side)
}

// shareStep finds the source that loses every second step, and so seems steady by itself.
func (t *Table) shareStep(group []peer) {
	var finest uint64
	for _, p := range group {
		if p.Steady() && (finest == 0 || p.Stride < finest) {
			finest = p.Stride
		}
	}
	for _, p := range group {
		if finest != 0 && p.step != finest && p.step%finest == 0 {
			p.step = finest
			t.countMissing(p.Series)
		}
	}
}

// compareSteps is shareStep for sources that have no common clock, and so may differ in their steps. It counts
// loss only beside a source that numbers its packets, and gets as far.
func (t *Table) compareSteps(sources []Series) {
	for _, kind := range peersByKind(sources, byDestination) {
		kind = slices.DeleteFunc(kind, func(p peer) bool { return p.Distinct < heldAfter || !p.Even() })
		if len(kind) < 2 {
			continue
		}
		finest := slices.MinFunc(kind, func(a, b peer) int { return cmp.Compare(a.Stride, b.Stride) })
		for _, p := range kind {
			switch asFar := stream.Magnitude(int64(p.Span()-finest.Span())) <= finest.Span()/8; {
			case p.step == finest.Stride || p.step%finest.Stride != 0 || !finest.Steady():
			case finest.Stride == 1 && asFar:
				p.step = 1
				t.countMissing(p.Series)
			default:
				p.doubt = fmt.Sprintf("it counts in steps of %d and another source in steps of %d, so a regular loss may go unseen",
					p.step, finest.Stride)
			}
		}
	}
}

// withoutShifted leaves out, and marks, each source that lies equally far from most others at both ends, while it sent beside them.
func (t *Table) withoutShifted(group []peer) []peer {
	middle := group[len(group)/2]
	return slices.DeleteFunc(slices.Clone(group), func(p peer) bool {
		ahead := t.stepsAhead(p, middle.low, p.low)
		// A run that begins and ends within a round shifts some sources by one step.
		if stream.Magnitude(ahead) < 2 || stream.Magnitude(t.stepsAhead(p, middle.high, p.high)-ahead) > 1 || t.keepsTime(p, middle) {
			return false
		}
		p.markShift(ahead)
		return true
	})
}

// compareEnds finds the sources that began late or stopped early.
func (t *Table) compareEnds(group []peer) {
	all, low, high := group[0].presence, group[0].low, group[0].high
	lastBegun, firstEnded := low, high
	for _, p := range group {
		all.cover(&p.presence)
		high, lastBegun, firstEnded = max(high, p.high), max(lastBegun, p.low), min(firstEnded, p.high)
	}
	for _, p := range group {
		judge := func(steps uint64, lag int64, waited uint64, mayHaveMoved bool) {
			// Sources that send in bursts wait long for their turn.
			inTurn := waited <= 2*all.longestWait
			if steps <= raggedSteps || inTurn || isBrief(lag, all.firstHeard, all.heardAt) || mayHaveMoved {
				p.Ragged += steps
			} else {
				p.Missing, p.cutShort = p.Missing+steps, true
			}
		}
		own, anonymous := &p.presence, p.Substreams[0].anonymous
		judge(t.StepsBetween(p.Series, p.Low-(p.low-low), p.Low), own.firstHeard-all.firstHeard, own.firstPlace-all.firstPlace,
			anonymous && p.low > firstEnded)
		judge(t.StepsBetween(p.Series, p.High, p.High+(high-p.high)), all.heardAt-own.heardAt, all.lastPlace-own.lastPlace,
			anonymous && p.high < lastBegun)
	}
}

// compareLengths finds what compareEnds cannot: a source on another clock that began late or stopped
// early, and one that sent to the end but fell behind. It compares each with the one with most steps.
func (t *Table) compareLengths(kind []peer) {
	longest := slices.MaxFunc(kind, func(a, b peer) int { return cmp.Compare(a.Distinct, b.Distinct) })
	nsPerStep := float64(longest.heardAt-longest.firstHeard) / float64(longest.Distinct)
	isLong := func(ns int64) bool { return !isBrief(ns, longest.firstHeard, longest.heardAt) }
	for _, p := range kind {
		short := stream.SaturatingSub(longest.Distinct, t.StepsBetween(p.Series, p.Low, p.High)+1)
		if short <= raggedSteps || p.cutShort || !p.shouldTickWith(longest) || p.Substreams[0].anonymous {
			continue
		}
		turn := 2 * max(longest.longestWait, p.longestWait) // in places
		var absent int64
		if lag := p.firstHeard - longest.firstHeard; isLong(lag) && p.firstPlace > longest.firstPlace+turn {
			absent += lag
		}
		if lag := longest.heardAt - p.heardAt; isLong(lag) && longest.lastPlace > p.lastPlace+turn {
			absent += lag
		}
		lost := min(short, p.Ragged)
		switch {
		case absent > 0:
			lost = min(short, 2*uint64(float64(absent)/nsPerStep)) // as it may have a rate of its own
		case lost <= turn || !isLong(int64(float64(lost)*nsPerStep)):
			continue
		}
		p.Missing, p.Ragged = p.Missing+lost, stream.SaturatingSub(p.Ragged, lost)
	}
}
