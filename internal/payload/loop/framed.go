package loop

import (
	"fmt"
	"math"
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
	// WholePeriods makes a pass, and any move to the present, a whole number of periods.
	WholePeriods bool
	locator      *locator // set by Finish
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
	Step           string
}

// Tick gives the time of a count, in the ticks that all threads share.
func (t *Thread) Tick(count uint64) int64 {
	if t.frameBits == 0 {
		return stream.Difference(count, t.reference, t.Bits)
	}
	seconds := stream.Difference(count>>t.frameBits, t.reference>>t.frameBits, t.Bits-t.frameBits)
	return seconds*t.ticksPerSecond + int64(stream.LowBits(count, t.frameBits)*t.Window.Stride)
}

// Frames is how many each pass adds.
func (t *Thread) Frames() uint64 { return t.Window.Span / t.Window.Stride }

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
		t.Window.Stride, t.Window.Clock = max(s.Stride, 1), s.Substreams[0].Key.ID[2]
		if t.frameBits != 0 {
			t.Window.Stride = ticksPerSecond / s.Rate.Frames * s.Rate.Seconds
		} else if stream.Magnitude(t.Tick(s.Origin)) > check.MaxPosition {
			t.reference = s.Origin
		}
		low, high := p.Table.Unshuffled(&s)
		t.Window.First = t.Tick(s.Count(low))
		t.Window.Last = max(t.Window.First, t.Tick(s.Count(high)))
		threads, extents = append(threads, t), append(extents, &t.Window)
	}
	Align(extents)
	for i := 0; i < len(threads) && p.WholePeriods; i++ {
		window := &threads[i].Window
		window.Span = max(window.Span/ticksPerSecond, 1) * ticksPerSecond
	}
	p.Shared = Share(extents)
	if p.WholePeriods {
		p.Shared.Unit = ticksPerSecond
	}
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

// Finish makes the plan but for its Place, once each thread has its step in words. Its clock
// has a Tick if the format has frame numbers.
func (p *FramePlanner) Finish(threads []*Thread, meter *Meter) (*RulePlan, error) {
	var (
		plan    RulePlan
		steps   StepList
		trimmed uint64
	)
	byFlow := map[check.Key]*Thread{}
	p.locator = &locator{format: p.Format, byFlow: byFlow}
	locate := p.locator.locate
	for _, t := range threads {
		for _, f := range t.Substreams {
			byFlow[f.Key] = t
		}
		if t.Window.Brief {
			t.Step += BriefNote
		}
		plan.HasGaps = plan.HasGaps || t.Window.Brief || t.Ragged > 0 || t.Window.Span > t.Window.length()
		steps.Add(p.Table.Name(&t.Series), t.Step)
		trimmed += stream.SaturatingSub(p.Table.StepsBetween(&t.Series, t.Low, t.High)+1, t.Frames())
	}
	plan.Steps, plan.Trimmed = steps.Lines(), trimmed
	if trimmed > 0 {
		plan.Steps = append(plan.Steps,
			"trimmed: "+units.Count(trimmed, "packet")+" of ragged ends, so that all sources cover the same time")
	}
	shared := p.Shared
	plan.Clock = &Clock{Ticks: shared.Ticks, Step: shared.Step, Unit: shared.Unit}
	measured, err := meter.PassTime(func(key check.Key, _ bool) uint64 {
		switch t := byFlow[key]; {
		case t == nil || t.Window.Span != shared.Ticks:
			return 0
		case t.frameBits != 0:
			return t.Frames()
		}
		return shared.Ticks
	})
	if err != nil {
		return nil, err
	}
	plan.Clock.Measured = measured
	plan.Clock.TickOf = func(d *pcap.Datagram) (uint64, bool) {
		if t, tick := locate(d); t != nil {
			return shared.Since(&t.Window, tick)
		}
		return 0, false
	}
	if p.Table.FrameBits != 0 {
		plan.Clock.Tick = big.NewRat(1, threads[0].ticksPerSecond)
	}
	return &plan, nil
}

// A locator finds the thread and the tick of each datagram in a reading of the capture.
type locator struct {
	format    stream.Format
	byFlow    map[check.Key]*Thread
	unwrapper *check.Unwrapper
}

func (l *locator) locate(d *pcap.Datagram) (*Thread, int64) {
	h, ok := l.format.Read(d.Payload)
	t := l.byFlow[check.KeyOf(d, &h)]
	if !ok || t == nil {
		return nil, 0
	}
	if l.unwrapper != nil {
		l.unwrapper.Unwrap(d, &h)
	}
	return t, t.Tick(h.Count)
}

// Placer trims what lies outside a thread's window, and leaves the rest to edit.
func (p *FramePlanner) Placer(edit func(edits []Edit, t *Thread, payload []byte) []Edit) Placer {
	l, numbering, next := p.locator, p.Table.Numbering, uint64(math.MaxUint64)
	return func(edits []Edit, index uint64, d *pcap.Datagram) (Role, []Edit) {
		if index < next { // a new reading
			l.unwrapper = check.NewUnwrapper(numbering)
		}
		next = index + 1
		switch t, tick := l.locate(d); {
		case t == nil:
			return Body, edits
		case !t.Window.Keeps(tick):
			return Trimmed, edits
		default:
			return Body, edit(edits, t, d.Payload)
		}
	}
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

func EndsOf[T any](all []Ends[T], s *check.Series) Ends[T] {
	lowest, highest := s.EndSubstreams()
	return Ends[T]{all[lowest.Index].Low, all[highest.Index].High}
}
