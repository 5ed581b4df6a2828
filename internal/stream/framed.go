package stream

import (
	"fmt"

	"github.com/udpreplay/udpreplay/internal/units"
	"github.com/udpreplay/udpreplay/pcap"
)

// FramePlanner serves the formats whose threads tick together.
type FramePlanner struct {
	Format NumberedFormat
	Table  *Table
}

func NewFramePlanner(f NumberedFormat) FramePlanner {
	return FramePlanner{f, NewTable(f.Numbering())}
}

// A Thread is a source with the window that it keeps.
type Thread struct {
	Series
	Window         Extent
	frameBits      uint8
	reference      uint64 // a count that is near tick 0
	ticksPerSecond int64
	Edits          []Edit
	Step           string
}

func (t *Thread) tick(count uint64) int64 {
	if t.frameBits == 0 {
		return Difference(count, t.reference, t.Bits)
	}
	seconds := Difference(count>>t.frameBits, t.reference>>t.frameBits, t.Bits-t.frameBits)
	return seconds*t.ticksPerSecond + int64(LowBits(count, t.frameBits)*t.Window.Stride)
}

// Frames is how many each pass adds.
func (t *Thread) Frames() uint64 { return t.Window.Span / t.Window.Stride }

// TimeEdit advances the 8 bytes of seconds and frame number that start a header.
func (t *Thread) TimeEdit(encoding *Encoding) Edit {
	return Edit{Encoding: encoding, Offset: int32(t.Substreams[0].Start), Width: 8, Period: t.Rate.Seconds,
		Step: t.Frames() / t.Rate.Frames, Fraction: t.Frames() % t.Rate.Frames, Modulus: t.Rate.Frames}
}

// Threads aligns the sources.
func (p *FramePlanner) Threads() ([]*Thread, error) {
	if p.Table.Overflow > 0 {
		return nil, ErrTooManySources
	}
	sources, option := p.Table.Series(JoinIfNoWorse), p.Table.RateOption
	ticksPerSecond := uint64(1)
	for _, s := range sources {
		if p.Table.FrameBits == 0 {
			break
		}
		ticksPerSecond = lcm(ticksPerSecond, s.Rate.Frames)
		switch {
		case s.Rate.guessed:
			return nil, fmt.Errorf("%s: the frame rate is not known, as frame numbers never return to 0 in the capture; pass %s", p.Table.Name(&s), option)
		case s.topFrame() >= s.Rate.Frames:
			return nil, fmt.Errorf("%s: frame number %d is too high for a rate of %d frames; pass the true rate as %s", p.Table.Name(&s), s.topFrame(), s.Rate.Frames, option)
		case ticksPerSecond > 1<<30:
			return nil, fmt.Errorf("the sources' frame rates have nothing in common; pass the true rate as %s", option)
		}
	}
	var (
		threads []*Thread
		extents []*Extent
	)
	for _, s := range sources {
		t := &Thread{Series: s, frameBits: p.Table.FrameBits, reference: sources[0].Origin, ticksPerSecond: int64(ticksPerSecond)}
		t.Window.Stride, t.Window.Clock = 1, s.Substreams[0].Key.ID[2]
		if t.frameBits != 0 {
			t.Window.Stride = ticksPerSecond / s.Rate.Frames * s.Rate.Seconds
		} else if Magnitude(t.tick(s.Origin)) > maxPosition {
			t.reference = s.Origin
		}
		low, high := p.Table.Unshuffled(&s)
		t.Window.First = t.tick(s.Count(low))
		t.Window.Last = max(t.Window.First, t.tick(s.Count(high)))
		threads, extents = append(threads, t), append(extents, &t.Window)
	}
	Align(extents)
	return threads, nil
}

// Finish makes the plan, once each thread has its edits and its step in words.
func (p *FramePlanner) Finish(threads []*Thread) *RulePlan {
	var (
		plan    RulePlan
		steps   StepList
		trimmed uint64
	)
	byFlow := map[Key]*Thread{}
	for _, t := range threads {
		for _, f := range t.Substreams {
			byFlow[f.Key] = t
		}
		if t.Window.Brief {
			t.Step += BriefNote
		}
		steps.Add(p.Table.Name(&t.Series), t.Step)
		trimmed += Excess(p.Table.StepsBetween(&t.Series, t.Low, t.High)+1, t.Frames())
	}
	plan.Steps = steps.Lines()
	if trimmed > 0 {
		plan.Steps = append(plan.Steps, "trimmed: "+units.Count(trimmed, "frame")+" of ragged ends, so that all sources cover the same time")
	}
	format := p.Format
	plan.Place = func(edits []Edit, _ uint64, d *pcap.Datagram) (Role, []Edit) {
		h, ok := format.Read(d.Payload)
		t := byFlow[keyOf(d, &h)]
		switch {
		case !ok || t == nil:
			return Body, edits
		case !t.Window.Keeps(t.tick(h.Count)):
			return Trimmed, edits
		}
		return Body, append(edits, t.Edits...)
	}
	return &plan
}

// Ends holds what a second field was in a substream's lowest and highest packets.
type Ends[T any] struct{ Low, High T }

// NoteEnds is called after the substream has taken the count.
func NoteEnds[T any](all []Ends[T], f *Substream, count uint64, value T) []Ends[T] {
	if f.Index == len(all) {
		all = append(all, Ends[T]{})
	}
	if count == f.Count(f.Low) {
		all[f.Index].Low = value
	}
	if count == f.Count(f.High) {
		all[f.Index].High = value
	}
	return all
}

func EndsOf[T any](all []Ends[T], s *Series) (e Ends[T]) {
	for _, f := range s.Substreams {
		if f.Count(f.Low) == s.Count(s.Low) {
			e.Low = all[f.Index].Low
		}
		if f.Count(f.High) == s.Count(s.High) {
			e.High = all[f.Index].High
		}
	}
	return e
}
