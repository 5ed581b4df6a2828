package check

import (
	"cmp"
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// One wrong bit in a count would look like a long outage, and make all later packets look late.
// So a check sets aside a count that its source cannot have reached, until other packets bear it out.
const (
	// A count within so many steps of the others does little harm, and is believed.
	believedSteps = 32
	// A source may run so many times as fast as its mean.
	believedSpeed = 4
	// A jump is real if so many rising suspects come within so many packets.
	witnesses, witnessReach = 4, 8
	mostSuspects            = 16
	// Flows that share a count may take turns of so many steps.
	longestTurn = 4096
)

// A suspect is a packet whose count has been set aside.
type suspect struct {
	header   stream.Header
	position int64
	packet   uint64 // its number in the substream
}

// screen accepts a packet, or sets it aside.
func (t *Table) screen(f *Substream, h *stream.Header) {
	if f.Packets <= heldAfter {
		t.acceptEarly(f, h)
		return
	}
	at := f.Position(h.Count)
	if f.isNarrow(h) {
		laps := f.laps // a copy, as the packet must leave no trace yet
		at = f.High + laps.step(h, t.arrivals.now)
	}
	if at-f.High != int64(f.Stride) && t.isSuspect(f, at) {
		t.setAside(f, suspect{*h, at, f.Packets})
		return
	}
	if len(f.suspects) == 0 {
		t.accept(f, h)
		return
	}
	t.acceptUpTo(f, at) // they came first, and are not late
	t.accept(f, h)
	f.acceptedPacket = f.Packets
	t.acceptUpTo(f, f.High)
}

func (t *Table) isSuspect(f *Substream, at int64) bool {
	switch {
	case f.originals < 2 || f.Stride == 0:
		return false
	case t.isOutOfStep(f, at):
		return true
	case at < f.Low:
		return t.stepsIn(f, at, f.High) > t.believedJump(f) && t.stepsIn(f, at, f.Low) > 1
	}
	return at > f.High && t.isTooFar(f, t.stepsIn(f, f.High, at), t.arrivals.now-f.roseAt)
}

// isTooFar reports whether a source cannot have gone so many steps in so many ns.
func (t *Table) isTooFar(f *Substream, steps uint64, elapsed int64) bool {
	nsPerStep := float64(f.roseAt-f.firstHeard) / float64(max(t.stepsIn(f, f.Low, f.High), 1))
	return steps > t.believedJump(f) && float64(steps)*nsPerStep > believedSpeed*float64(max(elapsed, 0))
}

// believedJump is in steps.
func (t *Table) believedJump(f *Substream) uint64 {
	usual := max(t.stepsIn(f, f.Low, f.High)/max(f.Distinct, 1), 1) // heartbeats hold no message
	if mayTakeTurns := len(f.shares) > 0 && (f.Distinct < longestTurn || !t.isDense(f)); mayTakeTurns {
		return usual * longestTurn
	}
	return usual * believedSteps
}

// isDense reports whether a substream has about nine in ten of its steps.
func (t *Table) isDense(f *Substream) bool {
	return t.stepsIn(f, f.Low, f.High) < f.Distinct+f.Distinct/8
}

// isOutOfStep reports whether a position lies between the source's steps, or beyond the frames of a period.
func (t *Table) isOutOfStep(f *Substream, at int64) bool {
	if t.FrameBits == 0 {
		// Once it has settled, apart finds these.
		return f.Distinct >= heldAfter-1 && f.Distinct < settledAfter && f.Steady() && stream.Magnitude(at)%f.Stride != 0
	}
	frame := stream.LowBits(f.Count(at), t.FrameBits)
	seconds := stream.Difference(f.Count(at)>>t.FrameBits, f.Count(f.High)>>t.FrameBits, f.Bits-t.FrameBits)
	switch {
	case stream.Magnitude(seconds)%max(f.Rate.Seconds, 1) != 0:
		return true
	case frame <= f.topFrame+1:
		return false
	case f.Rate.Frames != 0:
		return frame >= f.Rate.Frames
	}
	return len(f.shares) == 0 && t.CrossesPeriod(&f.Sequence) && t.isDense(f)
}

// stepsIn is StepsBetween, by what one substream has shown so far.
func (t *Table) stepsIn(f *Substream, from, to int64) uint64 {
	rate := stream.FrameRate{Frames: cmp.Or(f.Rate.Frames, f.topFrame+1), Seconds: max(f.Rate.Seconds, 1)}
	return t.StepsBetween(&Series{Sequence: &f.Sequence, step: f.Stride, Rate: rate}, from, to)
}

func (t *Table) setAside(f *Substream, s suspect) {
	if len(f.suspects) == mostSuspects {
		f.forgetFurthestSuspect()
	}
	f.suspects = append(f.suspects, s)
	first := len(f.suspects) - witnesses
	if first < 0 || s.packet-f.suspects[first].packet >= witnessReach || !slices.IsSortedFunc(f.suspects[first:], byPosition) {
		return
	}
	var borneOut [witnesses]suspect
	copy(borneOut[:], f.suspects[first:])
	f.suspects = f.suspects[:first]
	t.acceptUpTo(f, borneOut[0].position)
	for i := range borneOut {
		t.accept(f, &borneOut[i].header)
	}
	t.acceptUpTo(f, f.High)
}

func byPosition(a, b suspect) int { return cmp.Compare(a.position, b.position) }

// forgetFurthestSuspect spares the latest, which may yet be witnesses.
func (f *Substream) forgetFurthestSuspect() {
	distance := func(i int) uint64 { return stream.Magnitude(f.suspects[i].position - f.High) }
	furthest := 0
	for i := range len(f.suspects) - witnesses {
		if distance(i) > distance(furthest) {
			furthest = i
		}
	}
	f.suspects = slices.Delete(f.suspects, furthest, furthest+1)
}

// acceptUpTo takes the suspects that the source has caught up with, since they may only have come early.
func (t *Table) acceptUpTo(f *Substream, reached int64) {
	for i := 0; i < len(f.suspects); i++ {
		if s := &f.suspects[i]; t.isReached(f, s.position, reached) && t.fitsIn(f, s) {
			f.noteOvertaking(s)
			t.accept(f, &s.header)
			f.suspects, i = slices.Delete(f.suspects, i, i+1), -1
		}
	}
}

func (t *Table) isReached(f *Substream, at, reached int64) bool {
	if at < f.Low {
		return t.stepsIn(f, at, f.Low) <= 1
	}
	return at <= reached || t.stepsIn(f, f.High, at) <= 1
}

// fitsIn does not let a suspect that lower counts have followed show how long a period is.
func (t *Table) fitsIn(f *Substream, s *suspect) bool {
	addsFrames := f.Rate.Frames == 0 && stream.LowBits(s.header.Count, t.FrameBits) > f.topFrame+1
	if t.FrameBits != 0 && addsFrames && f.acceptedPacket > s.packet {
		return false
	}
	return stream.Magnitude(s.position)%max(f.Stride, 1) == 0 && !t.isOutOfStep(f, s.position)
}

// noteOvertaking counts one reordering if lower counts came after a suspect. It may be corrupted, so they do not all count.
func (f *Substream) noteOvertaking(s *suspect) {
	if s.position <= f.High || f.acceptedPacket < s.packet {
		return
	}
	f.reordered++
	for _, share := range f.shares {
		share.family.Joined.reordered++
	}
}

// endsInJump reports whether its last packet lies ahead of the others, and has not been borne out.
func (f *Substream) endsInJump() bool {
	if f.holding {
		return f.Position(f.held.Count) > f.High
	}
	last := len(f.suspects) - 1
	return last >= 0 && f.suspects[last].packet == f.Packets && f.suspects[last].position > f.High
}
