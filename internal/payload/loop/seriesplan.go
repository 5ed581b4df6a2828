package loop

import (
	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A SeriesPlanner serves the formats in which each stream advances by its own step.
type SeriesPlanner struct {
	*check.Table
	Steps StepList

	format       stream.Format
	fingerprints []Fingerprint // by substream
	byFlow       map[check.Key]*placement
	trimmed      uint64
	hasGaps      bool
}

// An Editor appends the edits that advance a payload.
type Editor func(edits []Edit, payload []byte) []Edit

// A placement is what becomes of a series. If it has no leg, it is left out.
type placement struct {
	leg     *Leg
	edit    Editor
	trims   bool
	follows bool // the leg is another series'
}

func NewSeriesPlanner(f stream.Format) *SeriesPlanner {
	return &SeriesPlanner{Table: check.NewTable(f.Numbering()), format: f, byFlow: map[check.Key]*placement{}}
}

// Observe takes a packet, and gives its position in its substream. That is nil if there is no room for it.
func (p *SeriesPlanner) Observe(index uint64, d *pcap.Datagram, h *stream.Header) (_ *check.Substream, position int64) {
	f := p.Table.Observe(d, h)
	if f == nil {
		return nil, 0
	}
	if f.Index == len(p.fingerprints) {
		p.fingerprints = append(p.fingerprints, Fingerprint{})
	}
	position = f.Position(h.Count)
	if !p.CountsMessages || h.Messages > 0 { // a heartbeat has the count of the packet after it
		p.fingerprints[f.Index].Add(h.Count, position, index, d.Payload)
	}
	return f, position
}

// NewLeg makes a leg of all that a series has.
func (p *SeriesPlanner) NewLeg(s *check.Series) *Leg {
	leg := &Leg{Origin: s.Origin, Bits: s.Bits, Low: s.Low, High: s.High}
	for _, f := range s.Substreams {
		for _, own := range p.fingerprints[f.Index].samples {
			own.position += stream.Difference(f.Origin, s.Origin, s.Bits)
			leg.samples = append(leg.samples, own)
		}
	}
	return leg
}

// Add plans a series, once its leg's Copies are settled.
func (p *SeriesPlanner) Add(s *check.Series, leg *Leg, step string, edit Editor) {
	p.Steps.Add(p.Name(s), step+leg.Copies.Note())
	before, after := max(leg.Copies.Low-leg.Shared(s.Low), 0), max(leg.Shared(s.High)-leg.Copies.High, 0)
	p.trimmed += uint64(float64(before+after) / float64(max(s.Span()+1, 1)) * float64(s.Counts().Packets))
	// A check of one pass may not see the holes in a count that is dealt over flows.
	p.hasGaps = p.hasGaps || leg.Copies.HasGaps || len(s.Substreams) > 1 && s.Missing+s.Ragged > 0
	p.set(s, &placement{leg: leg, edit: edit, trims: before+after > 0})
}

// Follow plans a series that repeats some packets of another's leg.
func (p *SeriesPlanner) Follow(s *check.Series, leg *Leg, step string, edit Editor) {
	p.Steps.Add(p.Name(s), step)
	p.hasGaps = true
	p.set(s, &placement{leg: leg, edit: edit, follows: true})
}

// LeaveOut trims a whole series.
func (p *SeriesPlanner) LeaveOut(s *check.Series, reason string) {
	p.Steps.Add(p.Name(s), "left out: "+units.Count(s.Counts().Packets, "datagram")+" "+reason)
	p.set(s, &placement{})
}

func (p *SeriesPlanner) set(s *check.Series, to *placement) {
	for _, f := range s.Substreams {
		p.byFlow[f.Key] = to
	}
}

// Finish takes the number of packets in the series that were not planned.
func (p *SeriesPlanner) Finish(strays uint64, clock *Clock) (*RulePlan, error) {
	if p.Overflow > 0 {
		return nil, check.ErrTooManySources
	}
	plan := &RulePlan{Steps: p.Steps.Lines(), Place: p.place, Clock: clock, HasGaps: p.hasGaps, Trimmed: p.trimmed}
	if strays > 0 {
		plan.Steps = append(plan.Steps, "sent unchanged: "+units.Count(strays, "datagram")+" in which nothing counts up")
	}
	return plan, nil
}

func (p *SeriesPlanner) place(edits []Edit, index uint64, d *pcap.Datagram) (Role, []Edit) {
	h, ok := p.format.Read(d.Payload)
	to := p.byFlow[check.KeyOf(d, &h)]
	switch {
	case !ok || to == nil:
		return Body, edits
	case to.leg == nil || !to.keeps(index, h.Count):
		return Trimmed, edits
	}
	return Body, to.edit(edits, d.Payload)
}

func (to *placement) keeps(index, count uint64) bool {
	if to.follows {
		return to.leg.Keeps(to.leg.Position(index, count))
	}
	position := to.leg.Place(index, count)
	return !to.trims || to.leg.Keeps(position)
}
