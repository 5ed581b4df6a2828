package loop

import (
	"fmt"
	"math/big"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// FramePlanner serves the formats whose threads tick together.
type FramePlanner struct {
	Format stream.Format
	Table  *check.Table
	// Shared is set by Threads.
	Shared SharedTime
}

func NewFramePlanner(f stream.Format) FramePlanner {
	return FramePlanner{Format: f, Table: check.NewTable(f.Numbering())}
}

// A Thread is a source with the window that it keeps.
type Thread struct {
	check.Series
	Window         Extent
	frameBits      uint8
	reference      uint64 // a count that is near tick 0
	ticksPerSecond int64
	Edits          []Edit
	Step           string
}

func (t *Thread) tick(count uint64) int64 {
	if t.frameBits == 0 {
		return stream.Difference(count, t.reference, t.Bits)
	}
	seconds := stream.Difference(count>>t.frameBits, t.reference>>t.frameBits, t.Bits-t.frameBits)
	return seconds*t.ticksPerSecond + int64(stream.LowBits(count, t.frameBits)*t.Window.Stride)
}

// Frames is how many each pass adds.
func (t *Thread) Frames() uint64 { return t.Window.Span / t.Window.Stride }

// TimeEdit adds so many ticks to the 8 bytes of seconds and frame number that start a header.
func (t *Thread) TimeEdit(encoding *Encoding, ticks uint64) Edit {
	frames := ticks / t.Window.Stride
	return Edit{Encoding: encoding, Offset: int32(t.Substreams[0].Start), Width: 8, Period: t.Rate.Seconds,
		Step: frames / t.Rate.Frames, Fraction: frames % t.Rate.Frames, Modulus: t.Rate.Frames}
}

// CountAt is the count at a tick, for a format that has no frame numbers.
func (t *Thread) CountAt(tick int64) uint64 { return stream.LowBits(t.reference+uint64(tick), t.Bits) }

// Threads aligns the sources.
func (p *FramePlanner) Threads(meter *Meter) ([]*Thread, error) {
	if p.Table.Overflow > 0 {
		return nil, check.ErrTooManySources
	}
	sources, option := p.Table.Series(check.JoinIfNoWorse), p.Table.RateOption
	ticksPerSecond := uint64(1)
	for _, s := range sources {
		if p.Table.FrameBits == 0 {
			break
		}
		ticksPerSecond = stream.LCM(ticksPerSecond, s.Rate.Frames)
		if doubt := rateDoubt(&s, meter); doubt != "" {
			return nil, fmt.Errorf("%s: %s; pass %s", p.Table.Name(&s), doubt, option)
		}
		if ticksPerSecond > 1<<30 {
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
		} else if stream.Magnitude(t.tick(s.Origin)) > check.MaxPosition {
			t.reference = s.Origin
		}
		low, high := p.Table.Unshuffled(&s)
		t.Window.First = t.tick(s.Count(low))
		t.Window.Last = max(t.Window.First, t.tick(s.Count(high)))
		threads, extents = append(threads, t), append(extents, &t.Window)
	}
	Align(extents)
	p.Shared = Share(extents)
	return threads, nil
}

// rateDoubt says why a source's frame rate cannot be relied on, or returns "".
func rateDoubt(s *check.Series, meter *Meter) string {
	if s.Rate.Guessed {
		return "the frame rate is not known, as frame numbers never return to 0 in the capture"
	}
	if s.TopFrame() >= s.Rate.Frames {
		return fmt.Sprintf("frame number %d is too high for a rate of %d frames", s.TopFrame(), s.Rate.Frames)
	}
	if frames := meter.framesAbove(s.Substreams[0].Key, s.Rate); frames != 0 {
		return fmt.Sprintf("frame numbers end at %d, but the captured times show about %.0f frames, so the last ones may have been lost",
			s.Rate.Frames-1, frames)
	}
	return ""
}

// Finish makes the plan, once each thread has its edits and its step in words. Its clock
// has a Tick if the format has frame numbers.
func (p *FramePlanner) Finish(threads []*Thread, meter *Meter) (*RulePlan, error) {
	var (
		plan    RulePlan
		steps   StepList
		trimmed uint64
	)
	byFlow := map[check.Key]*Thread{}
	for _, t := range threads {
		for _, f := range t.Substreams {
			byFlow[f.Key] = t
		}
		if t.Window.Brief {
			t.Step += BriefNote
		}
		plan.HasGaps = plan.HasGaps || t.Window.Brief || t.Ragged > 0
		steps.Add(p.Table.Name(&t.Series), t.Step)
		trimmed += stream.SaturatingSub(p.Table.StepsBetween(&t.Series, t.Low, t.High)+1, t.Frames())
	}
	plan.Steps, plan.Trimmed = steps.Lines(), trimmed
	if trimmed > 0 {
		plan.Steps = append(plan.Steps,
			"trimmed: "+units.Count(trimmed, "frame")+" of ragged ends, so that all sources cover the same time")
	}
	format := p.Format
	plan.Place = func(edits []Edit, _ uint64, d *pcap.Datagram) (Role, []Edit) {
		h, ok := format.Read(d.Payload)
		t := byFlow[check.KeyOf(d, &h)]
		switch {
		case !ok || t == nil:
			return Body, edits
		case !t.Window.Keeps(t.tick(h.Count)):
			return Trimmed, edits
		}
		return Body, append(edits, t.Edits...)
	}
	shared := p.Shared
	plan.Clock = &Clock{Ticks: shared.Ticks, Step: shared.Step, Unit: shared.Unit}
	measured, err := meter.PassTime(func(key check.Key, _ bool) uint64 {
		if t := byFlow[key]; t != nil && t.Window.Span == shared.Ticks {
			return t.Frames()
		}
		return 0
	})
	if err != nil {
		return nil, err
	}
	plan.Clock.Measured = measured
	plan.Clock.TickOf = func(d *pcap.Datagram) (uint64, bool) {
		h, ok := format.Read(d.Payload)
		if t := byFlow[check.KeyOf(d, &h)]; ok && t != nil {
			return shared.Since(&t.Window, t.tick(h.Count))
		}
		return 0, false
	}
	if p.Table.FrameBits != 0 {
		plan.Clock.Tick = big.NewRat(1, threads[0].ticksPerSecond)
	}
	return &plan, nil
}

// FirstPeriod says in which period the shared time begins, by the captured seconds at its
// start, and how many ticks into it. It fails unless the threads can be moved as one.
func (p *FramePlanner) FirstPeriod(threads []*Thread) (seconds, ticks uint64, err error) {
	lead := threads[0]
	for _, t := range threads {
		if !p.Shared.Together || t.Rate.Seconds != lead.Rate.Seconds || p.Shared.Unit%t.Window.Stride != 0 {
			return 0, 0, ErrClocksDiffer
		}
	}
	period := lead.ticksPerSecond * int64(lead.Rate.Seconds)
	within := (p.Shared.First%period + period) % period
	return lead.reference>>lead.frameBits + uint64((p.Shared.First-within)/lead.ticksPerSecond), uint64(within), nil
}

// Ends holds what a second field was in a substream's lowest and highest packets.
type Ends[T any] struct{ Low, High T }

// NoteEnds is called after the substream has taken the count.
func NoteEnds[T any](all []Ends[T], f *check.Substream, count uint64, value T) []Ends[T] {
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

func EndsOf[T any](all []Ends[T], s *check.Series) (e Ends[T]) {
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
