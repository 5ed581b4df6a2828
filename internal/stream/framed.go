package stream

import (
	"fmt"

	"github.com/udpreplay/udpreplay/internal/units"
	"github.com/udpreplay/udpreplay/pcap"
)

// framePlanner serves the formats whose threads tick together: VDIF, CODIF and PSR.
type framePlanner struct {
	format numberedFormat
	table  *flowTable
}

func newFramePlanner(f numberedFormat) framePlanner {
	return framePlanner{f, newFlowTable(f.numbering())}
}

// A thread is a source with the window that it keeps.
type thread struct {
	source
	window         extent
	frameBits      uint8
	reference      uint64 // a count that is near tick 0
	ticksPerSecond int64
	edits          [2]edit
	step           string
}

func (t *thread) tick(count uint64) int64 {
	if t.frameBits == 0 {
		return difference(count, t.reference, t.bits)
	}
	seconds := difference(count>>t.frameBits, t.reference>>t.frameBits, t.bits-t.frameBits)
	return seconds*t.ticksPerSecond + int64(lowBits(count, t.frameBits)*t.window.stride)
}

// frames is how many each pass adds.
func (t *thread) frames() uint64 { return t.window.span / t.window.stride }

// timeEdit advances the 8 bytes of seconds and frame number that start a header.
func (t *thread) timeEdit(kind editKind) edit {
	return edit{kind: kind, offset: int32(t.flows[0].start), width: 8, period: t.rate.seconds,
		step: t.frames() / t.rate.frames, fraction: t.frames() % t.rate.frames, modulus: t.rate.frames}
}

// threads aligns the sources.
func (p *framePlanner) threads() ([]*thread, error) {
	if p.table.overflown > 0 {
		return nil, errTooManyFlows
	}
	sources, option := p.table.sources(joinIfNoWorse), p.table.rateOption
	ticksPerSecond := uint64(1)
	for _, s := range sources {
		if p.table.frameBits == 0 {
			break
		}
		ticksPerSecond = lcm(ticksPerSecond, s.rate.frames)
		switch {
		case s.rate.guessed:
			return nil, fmt.Errorf("%s: the frame rate is not known, as frame numbers never return to 0 in the capture; pass %s", p.table.name(&s), option)
		case s.topFrame() >= s.rate.frames:
			return nil, fmt.Errorf("%s: frame number %d is too high for a rate of %d frames; pass the true rate as %s", p.table.name(&s), s.topFrame(), s.rate.frames, option)
		case ticksPerSecond > 1<<30:
			return nil, fmt.Errorf("the sources' frame rates have nothing in common; pass the true rate as %s", option)
		}
	}
	var (
		threads []*thread
		extents []*extent
	)
	for _, s := range sources {
		t := &thread{source: s, frameBits: p.table.frameBits, reference: sources[0].origin, ticksPerSecond: int64(ticksPerSecond)}
		t.window.stride, t.window.clock = 1, s.flows[0].key.id[2]
		if t.frameBits != 0 {
			t.window.stride = ticksPerSecond / s.rate.frames * s.rate.seconds
		} else if magnitude(t.tick(s.origin)) > maxPosition {
			t.reference = s.origin
		}
		low, high := p.table.unshuffled(&s)
		t.window.first = t.tick(s.count(low))
		t.window.last = max(t.window.first, t.tick(s.count(high)))
		threads, extents = append(threads, t), append(extents, &t.window)
	}
	align(extents)
	return threads, nil
}

// finish makes the plan, once each thread has its edits and its step in words.
func (p *framePlanner) finish(threads []*thread) *rulePlan {
	var (
		plan    rulePlan
		steps   stepList
		trimmed uint64
	)
	byFlow := map[flowKey]*thread{}
	for _, t := range threads {
		for _, f := range t.flows {
			byFlow[f.key] = t
		}
		for i, e := range t.edits {
			plan.edits[i] = append(plan.edits[i], e)
		}
		if t.window.brief {
			t.step += briefNote
		}
		steps.add(p.table.name(&t.source), t.step)
		trimmed += excess(p.table.stepsBetween(&t.source, t.low, t.high)+1, t.frames())
	}
	plan.steps = steps.lines()
	if trimmed > 0 {
		plan.steps = append(plan.steps, "trimmed: "+units.Count(trimmed, "frame")+" of ragged ends, so that all sources cover the same time")
	}
	format := p.format
	plan.place = func(_ uint64, d *pcap.Datagram) (Role, [2]edit) {
		h, ok := format.read(d.Payload)
		t := byFlow[keyOf(d, &h)]
		switch {
		case !ok || t == nil:
			return Body, [2]edit{}
		case !t.window.keeps(t.tick(h.count)):
			return Trimmed, [2]edit{}
		}
		return Body, t.edits
	}
	return &plan
}

// ends holds what a second field was in a flow's lowest and highest packets.
type ends[T any] struct{ low, high T }

// noteEnds is called after the flow has taken the count.
func noteEnds[T any](all []ends[T], f *flow, count uint64, value T) []ends[T] {
	if f.index == len(all) {
		all = append(all, ends[T]{})
	}
	if count == f.count(f.low) {
		all[f.index].low = value
	}
	if count == f.count(f.high) {
		all[f.index].high = value
	}
	return all
}

func endsOf[T any](all []ends[T], s *source) (e ends[T]) {
	for _, f := range s.flows {
		if f.count(f.low) == s.count(s.low) {
			e.low = all[f.index].low
		}
		if f.count(f.high) == s.count(s.high) {
			e.high = all[f.index].high
		}
	}
	return e
}
