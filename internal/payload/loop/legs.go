package loop

import (
	"cmp"
	"hash/maphash"
	"math"
	"slices"

	"github.com/udpreplay/udpreplay/internal/base/splitmix"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

const samplesInFingerprint = 16

var fingerprintSeed = maphash.MakeSeed()

// A Fingerprint samples a flow's packets. It picks them by their counts, so two flows that
// carry the same stream pick the same ones.
type Fingerprint struct{ samples []sample } // by rank

type sample struct {
	rank, hash uint64
	position   int64
	index      uint64 // in the capture
}

// Add takes a packet. Only the few that it picks are read.
func (f *Fingerprint) Add(count uint64, position int64, index uint64, payload []byte) {
	rank := splitmix.At(count, 1)
	if len(f.samples) == samplesInFingerprint && rank >= f.samples[samplesInFingerprint-1].rank {
		return
	}
	at, known := slices.BinarySearchFunc(f.samples, rank, func(s sample, rank uint64) int { return cmp.Compare(s.rank, rank) })
	if !known {
		kept := f.samples[:min(len(f.samples), samplesInFingerprint-1)]
		f.samples = slices.Insert(kept, at, sample{rank, maphash.Bytes(fingerprintSeed, payload), position, index})
	}
}

// A Leg is a stream as one flow carries it. A position is a count less Origin, with wrapping undone.
type Leg struct {
	Fingerprint
	Origin    uint64
	Bits      uint8
	Low, High int64 // the positions that it can give to a pass

	// Copies is set by GroupLegs.
	Copies *Copies
	shift  int64 // turns its positions into those of Copies

	// These are of the packet that was placed last.
	placed      int64
	placedIndex uint64
}

// Copies are the legs that carry one stream: usually one, or else redundant ones. They all
// keep the positions from Low to High, and so advance alike.
type Copies struct {
	Legs        []*Leg
	Low, High   int64
	First, Last *Leg // those that begin at Low and end at High
	// HasGaps says that the legs cannot be cut alike, so that each keeps all that it has.
	HasGaps bool
}

// GroupLegs finds the legs that are copies of each other, and trims them to what they share.
func GroupLegs(legs []*Leg) (groups []*Copies) {
	byHash := map[uint64]*Copies{}
	for _, leg := range legs {
		leg.placedIndex = math.MaxUint64
		for _, s := range leg.samples {
			if c := byHash[s.hash]; c != nil && c.adopt(leg) {
				break
			}
		}
		if leg.Copies != nil {
			continue
		}
		leg.Copies = &Copies{Legs: []*Leg{leg}}
		groups = append(groups, leg.Copies)
		for _, s := range leg.samples {
			byHash[s.hash] = leg.Copies
		}
	}
	for _, c := range groups {
		c.trim()
	}
	return groups
}

// adopt takes a leg that has the same packets as the first, at the same pace.
func (c *Copies) adopt(leg *Leg) bool {
	type match struct{ first, own sample }
	var matches []match
	for _, own := range leg.samples {
		for _, first := range c.Legs[0].samples {
			if own.hash == first.hash {
				matches = append(matches, match{first, own})
			}
		}
	}
	// A count that wraps may match in another round.
	byShift := GroupBy(matches, func(m match) int64 { return m.first.position - m.own.position })
	matches = slices.MaxFunc(byShift, func(a, b []match) int { return cmp.Compare(len(a), len(b)) })
	slices.SortFunc(matches, func(a, b match) int { return cmp.Compare(a.own.position, b.own.position) })
	from, to := matches[0], matches[len(matches)-1]
	firstTook, ownTook := stream.Magnitude(int64(to.first.index-from.first.index)), stream.Magnitude(int64(to.own.index-from.own.index))
	if 3*min(firstTook, ownTook) < 2*max(firstTook, ownTook) {
		return false
	}
	leg.Copies, leg.shift = c, from.first.position-from.own.position
	c.Legs = append(c.Legs, leg)
	return true
}

// differs reports whether two packets at one position differ, as they do where each leg packs its own messages.
func (l *Leg) differs() bool {
	return slices.ContainsFunc(l.samples, func(own sample) bool {
		return slices.ContainsFunc(l.Copies.Legs[0].samples, func(first sample) bool {
			return first.position == l.Shared(own.position) && first.hash != own.hash
		})
	})
}

// trim keeps what all legs have, unless that is under half of the stream, or may end within a packet.
func (c *Copies) trim() {
	low := func(l *Leg) int64 { return l.Low + l.shift }
	high := func(l *Leg) int64 { return l.High + l.shift }
	byLow := func(a, b *Leg) int { return cmp.Compare(low(a), low(b)) }
	byHigh := func(a, b *Leg) int { return cmp.Compare(high(a), high(b)) }
	earliest, latest := slices.MinFunc(c.Legs, byLow), slices.MaxFunc(c.Legs, byHigh)
	c.First, c.Last = slices.MaxFunc(c.Legs, byLow), slices.MinFunc(c.Legs, byHigh)
	shared, whole := high(c.Last)-low(c.First), high(latest)-low(earliest)
	if shared < whole && (2*shared < whole || slices.ContainsFunc(c.Legs[1:], (*Leg).differs)) {
		c.First, c.Last, c.HasGaps = earliest, latest, true
	}
	c.Low, c.High = low(c.First), high(c.Last)
}

// Span is the distance from the first position of a pass to its last.
func (c *Copies) Span() uint64 { return uint64(c.High - c.Low) }

// Note is for the end of a line of Steps.
func (c *Copies) Note() string {
	switch {
	case c.HasGaps:
		return ", like its redundant copy; a copy that covers less has a gap in each pass"
	case len(c.Legs) > 1:
		return ", like its redundant copy"
	}
	return ""
}

// Shared turns one of the leg's positions into one of its Copies.
func (l *Leg) Shared(position int64) int64 { return position + l.shift }

// Keeps reports whether a pass has one of the leg's positions.
func (l *Leg) Keeps(position int64) bool {
	return l.Copies.Low <= l.Shared(position) && l.Shared(position) <= l.Copies.High
}

// Position is that of a packet near the one that was placed last.
func (l *Leg) Position(index, count uint64) int64 {
	near := l.placed
	if index <= l.placedIndex { // the capture is being read again
		near = 0
	}
	return near + stream.Difference(count, l.Origin+uint64(near), l.Bits)
}

// Place is Position for the leg's next packet.
func (l *Leg) Place(index, count uint64) int64 {
	l.placed, l.placedIndex = l.Position(index, count), index
	return l.placed
}

// PlaceNext is for a leg without counts, whose positions number its packets.
func (l *Leg) PlaceNext(index uint64) int64 {
	l.placed++
	if index <= l.placedIndex {
		l.placed = 0
	}
	l.placedIndex = index
	return l.placed
}
