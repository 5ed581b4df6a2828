package check

import (
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// An arrival is a count, and when it came in Unix ns.
type arrival struct {
	count uint64
	time  int64
}

// acceptEarly takes one of a substream's first packets, which nothing can yet speak against.
// After the last of them, it begins anew if one does not fit the others.
func (t *Table) acceptEarly(f *Substream, h *stream.Header) {
	f.opening[f.Packets-1] = arrival{h.Count, t.arrivals.now}
	t.accept(f, h)
	// A family cannot forget a count, and a narrow count or a run takes more than an arrival holds.
	if f.Packets < heldAfter || len(f.shares) > 0 || f.isNarrow(h) || t.CountsMessages {
		return
	}
	if f.originals == heldAfter && f.reordered == 0 && t.isDense(f) {
		return
	}
	for i, outlier := range f.opening {
		rest := t.openingWithout(f, i)
		at := rest.Position(outlier.count)
		isOdd := func(other arrival) bool { return other != outlier && t.isOutOfStep(rest, rest.Position(other.count)) }
		if slices.ContainsFunc(f.opening[:], isOdd) || !t.isOutlier(rest, at, f.openingGap(i)) {
			continue
		}
		rest.presence = f.presence
		f.Sequence, f.topFrame, f.roseAt, f.acceptedPacket = rest.Sequence, rest.topFrame, rest.roseAt, heldAfter-1
		f.suspects = append(f.suspects, suspect{stream.Header{Count: outlier.count}, at, uint64(i + 1)})
		return
	}
}

// openingWithout is the substream as it would be without one of its first packets.
func (t *Table) openingWithout(f *Substream, i int) *Substream {
	others := slices.Concat(f.opening[:i], f.opening[i+1:])
	rest := &Substream{Sequence: Sequence{Bits: f.Bits, Stride: t.Step}, Rate: f.Rate}
	for _, other := range others {
		t.accept(rest, &stream.Header{Count: other.count})
	}
	rest.firstHeard, rest.roseAt = others[0].time, others[len(others)-1].time
	return rest
}

// openingGap is the ns between one of the first packets and its neighbour.
func (f *Substream) openingGap(i int) int64 {
	later := max(i, 1)
	return f.opening[later].time - f.opening[later-1].time
}

func (t *Table) isOutlier(rest *Substream, at, gap int64) bool {
	switch {
	case rest.originals < heldAfter-1 || t.stepsIn(rest, rest.Low, rest.High) > 2*heldAfter:
		return false
	case t.isOutOfStep(rest, at):
		return true
	case at < rest.Low:
		return t.isTooFar(rest, t.stepsIn(rest, at, rest.Low), gap)
	}
	return at > rest.High && t.isTooFar(rest, t.stepsIn(rest, rest.High, at), gap)
}
