package format

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

func (c counter) NewPlanner() loop.RulePlanner {
	if c.step != 0 {
		return &timedCounter{RulePlanner: givenStep{c}, rule: c}
	}
	return &timedCounter{RulePlanner: &counterPlanner{rule: c, series: loop.NewSeriesPlanner(c)}, rule: c}
}

// givenStep plans a counter whose rule says what a pass adds.
type givenStep struct{ counter }

func (c givenStep) Observe(_ uint64, d *pcap.Datagram) bool { return c.Recognises(d.Payload) }

func (c givenStep) Plan(meter *loop.Meter) (*loop.RulePlan, error) {
	return &loop.RulePlan{
		Steps: []string{fmt.Sprintf("each pass adds %d", c.step)},
		Clock: &loop.Clock{Ordinal: true, Ticks: c.step, Unit: c.step,
			Measured: meter.Time(func(check.Key, bool) uint64 { return c.step })},
		StepIsGiven: true,
		Place: func(edits []loop.Edit, _ uint64, d *pcap.Datagram) (loop.Role, []loop.Edit) {
			if c.Recognises(d.Payload) {
				edits = append(edits, loop.EditOf(c.field, c.step))
			}
			return loop.Body, edits
		},
	}, nil
}

type counterPlanner struct {
	rule   counter
	series *loop.SeriesPlanner
	moves  []counterMoves // by substream
}

// A counterSource is a series that counts up.
type counterSource struct {
	check.Series
	leg    *loop.Leg
	stride uint64 // from its last count to the first of the next pass
}

func (p *counterPlanner) Observe(index uint64, d *pcap.Datagram) bool {
	h, ok := p.rule.Read(d.Payload)
	if !ok {
		return false
	}
	f, _ := p.series.Observe(index, d, &h)
	switch {
	case f == nil:
	case f.Index == len(p.moves):
		p.moves = append(p.moves, counterMoves{latest: h.Count})
	default:
		p.moves[f.Index].add(h.Count, h.Bits)
	}
	return true
}

func (p *counterPlanner) Plan(meter *loop.Meter) (*loop.RulePlan, error) {
	var (
		sources         []counterSource
		packets, strays uint64
		complaint       error
	)
	for _, s := range p.series.Series(isDealt) {
		var own uint64
		for _, f := range s.Substreams {
			own += f.Packets
		}
		packets += own
		stride, err := p.strideOf(&s, own-s.Counts().Packets)
		if err != nil {
			strays, complaint = strays+own, fmt.Errorf("%s: %w", p.series.Name(&s), err)
			continue
		}
		sources = append(sources, counterSource{s, p.series.NewLeg(&s), stride})
	}
	if 4*strays > packets {
		return nil, complaint
	}
	plan, err := p.series.Finish(strays, p.rule.advanceAll(p.series, sources, "", meter))
	// A check takes steps that are rounded for gaps.
	if err == nil && slices.ContainsFunc(sources, func(s counterSource) bool { return s.stride != s.Stride }) {
		plan.HasGaps = true
	}
	return plan, err
}

// isDealt gives one step to flows that are dealt one counter, even if one lost an end.
func isDealt(joined check.Series, apart uint64) bool {
	return joined.Missing+joined.Ragged <= apart+uint64(len(joined.Substreams))
}

// advanceAll gives each source its step, which is told with that unit.
func (c counter) advanceAll(series *loop.SeriesPlanner, sources []counterSource, unit string, meter *loop.Meter) *loop.Clock {
	var legs []*loop.Leg
	strides, steps := map[*loop.Leg]uint64{}, map[check.Key]uint64{}
	for _, s := range sources {
		legs, strides[s.leg] = append(legs, s.leg), s.stride
	}
	loop.GroupLegs(legs)
	clock := &loop.Clock{Ordinal: true, Unit: 1}
	for i, s := range sources {
		step := s.leg.Copies.Span() + strides[s.leg.Copies.First]
		clock.Unit = stream.LCM(clock.Unit, s.stride)
		if i == 0 {
			clock.Ticks = step
		} else if step != clock.Ticks {
			clock.Ticks = 0
		}
		edit := loop.EditOf(c.field, step)
		series.Add(&s.Series, s.leg, fmt.Sprintf("each pass adds %d%s", step, unit), func(edits []loop.Edit, _ []byte) []loop.Edit {
			return append(edits, edit)
		})
		for _, f := range s.Substreams {
			steps[f.Key] = step
		}
	}
	clock.Measured = meter.Time(func(key check.Key, _ bool) uint64 { return steps[key] })
	return clock
}

// strideOf gives a series' usual step, or says why it is no counter.
func (p *counterPlanner) strideOf(s *check.Series, wild uint64) (uint64, error) {
	refuse := func(fault, cure string) (uint64, error) {
		return 0, fmt.Errorf("the number there %s; check the offset and byte order, or say what a pass adds: %s+STEP%s",
			fault, p.rule.place, cure)
	}
	stride, moves := s.Stride, &p.moves[s.Substreams[0].Index]
	if !s.Steady() {
		stride = 0
		if len(s.Substreams) == 1 {
			stride = moves.usualRise(s.Span())
		}
	}
	switch {
	case wild > s.Distinct/8 || s.Distinct > 1 && stride == 0:
		return refuse("moves in uneven steps",
			"; if it numbers messages, name the field that says how many a packet has: "+p.rule.place+":count=u16be@OFFSET")
	case s.Distinct == 1:
		return refuse("never changes", "")
	case moves.wraps(s.Span()):
		width := bits.Len64(moves.fellFrom ^ moves.fellTo)
		if left := stream.LowBits(moves.fellTo-moves.fellFrom, uint8(width)); left%stride == 0 && left <= max(stride, 1<<width/16) {
			return 0, fmt.Errorf("the number there wraps at %d bits, from %d to %d; pass %s:bits=%[1]d",
				width, moves.fellFrom, moves.fellTo, p.rule.place)
		}
		return refuse(fmt.Sprintf("starts again, from %d to %d", moves.fellFrom, moves.fellTo), "")
	case 4*s.Counts().Reordered > 3*(s.Distinct-1):
		return refuse("counts down", "")
	}
	return stride, nil
}
