package loop

import (
	"slices"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// reversed is the edit that undoes this one.
func (e Edit) reversed() Edit {
	e.Step = -e.Step
	if e.Fraction != 0 { // it borrows a period
		e.Step, e.Fraction = e.Step-1, e.Modulus-e.Fraction
	}
	return e
}

// CanSkew reports whether any datagram that was placed has a time.
func (p *Plan) CanSkew() bool {
	return slices.ContainsFunc(*p.recipes.Load(), func(r recipe) bool { return len(r.forward) > 0 })
}

// Skew moves a payload's time by so many of its source's steps, and reports whether it has a time.
// It is otherwise like Advance, and the two may come in any order.
func (p *Plan) Skew(number Recipe, payload []byte, checksum *[2]byte, steps int64) bool {
	r := &(*p.recipes.Load())[number]
	edits := r.forward
	if steps < 0 {
		edits = r.backward
	}
	if len(payload) < r.end || len(edits) == 0 {
		return false
	}
	var change frame.Change
	for i := range edits {
		change = edits[i].apply(change, payload, stream.Magnitude(steps))
	}
	if checksum != nil {
		change.Amend(checksum)
	}
	return true
}

// A Reading is the time in one packet, as its header has it.
type Reading struct {
	Ticks      uint64 // within the Seconds, if there are any
	Seconds    uint64
	HasSeconds bool
}

// ReadTime gives the time that a recipe moves in a payload, if there is one.
func (p *Plan) ReadTime(number Recipe, payload []byte) (Reading, bool) {
	if len((*p.recipes.Load())[number].forward) == 0 {
		return Reading{}, false
	}
	for _, s := range p.seams {
		if s.plan.Clock != p.clock {
			continue
		}
		format := s.rule.Format
		if h, ok := format.Read(payload); ok && h.Time.Bits != 0 {
			return Reading{h.Time.Ticks, uint64(h.Time.Seconds), h.Time.PerSecond != 0}, true
		}
		if read := format.Traits().SecondsAndTicks; read != nil {
			if seconds, ticks, ok := read(payload); ok {
				return Reading{ticks, seconds, true}, true
			}
		}
		h, ok := format.ReadTime(payload)
		numbering := format.Numbering()
		if numbering.Wrap != 0 && !numbering.Jitters { // ReadTime leaves out a count that wraps early
			h, ok = format.Read(payload)
		}
		if bits := numbering.FrameBits; bits != 0 {
			return Reading{stream.LowBits(h.Count, bits), h.Count >> bits, true}, ok
		}
		return Reading{Ticks: h.Count}, ok
	}
	return Reading{}, false
}
