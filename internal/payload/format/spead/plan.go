package spead

import (
	"errors"
	"fmt"
	"slices"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/pcap"
)

// Only so many heaps at each end of a capture are remembered, and can be trimmed.
const edgeHeaps = 1 << 16

// A planner finds the window of timestamps that all sources cover with
// whole heaps. Packets need not repeat their heap's timestamp, so it remembers
// the heaps near the ends by their counters.
type planner struct {
	rule       format
	heaps      *assembler
	times      *check.Table
	series     []*heapSeries // by sender
	stations   stationPlanner
	tiles      tilePlanner
	begun      bool
	timeInData bool

	edges    []heapRecord // the first heaps, then a ring of the last
	recorded uint64

	result         *plan
	roles          [loop.Trimmed + 1]uint64 // heaps, but for those of the body
	cut            uint64                   // of the trimmed heaps, those that are partial
	trimmedPackets uint64
}

type heapRecord struct {
	exception
	series                      *heapSeries
	counter, timestamp, packets uint64
	bare                        bool
}

func (s format) NewPlanner() loop.RulePlanner {
	if s.item == counterItem { // it advances anyway
		s = format{Timing: s.Timing}
	}
	p := &planner{rule: s, times: check.NewTable(s.numbering()), result: newPlan(s)}
	p.heaps, p.stations = newAssembler(p.retire), stationPlanner{FramePlanner: loop.NewFramePlanner(stations{s}), rule: s}
	p.tiles = tilePlanner{rule: s, byKey: map[check.Key]*tileSource{}}
	return p
}

func (p *planner) Observe(index uint64, d *pcap.Datagram) bool {
	var pkt packet
	if !p.rule.read(d.Payload, &pkt) {
		return p.observeSKALow(d)
	}
	if !p.begun {
		p.begun, p.result.counters.reference = true, pkt.counter
	}
	p.timeInData = p.timeInData || pkt.timeInData
	p.heaps.add(index, d, &pkt)
	return true
}

func (p *planner) observeSKALow(d *pcap.Datagram) bool {
	packet, ok := readStation(d.Payload)
	if ok && packet.fromTile() {
		p.tiles.observe(d, &packet)
	} else if ok {
		p.stations.observe(d, &packet)
	}
	return ok
}

func (p *planner) retire(h *heap) {
	slot := element(&p.series, h.owner.index)
	if *slot == nil {
		*slot = &heapSeries{sender: h.owner, bits: h.bits}
	}
	record := heapRecord{exception{h.first, h.last, h.flow.key.Src.Port(), h.manyPorts, h.role}, *slot,
		h.key.counter, h.timestamp, h.packets, h.bare}
	if h.role == loop.Body {
		record.series.see(p.result.counters.position(record.counter, h.bits))
	}
	// A heap that states no length shows a cut end only beside the one before it.
	short := !h.hasLength && h.owner.timed && h.role == loop.Body && h.received < record.series.latestBytes
	record.series.latestBytes = h.received
	if short && h.atEnd() || !h.whole() && (h.atStart() || h.atEnd()) {
		record.role = loop.Trimmed
		p.cut++
	}
	if record.role != loop.Body {
		p.except(record, h.packets > 1 || record.role == loop.Trimmed)
		return
	}
	if h.owner.timed {
		record.series.addTime(p.times, h.timestamp)
	}
	if p.recorded < 2*edgeHeaps {
		p.edges = append(p.edges, record)
	} else {
		oldest := &p.edges[edgeHeaps+p.recorded%edgeHeaps]
		p.keep(*oldest)
		oldest.series.forget(oldest.timestamp)
		*oldest = record
	}
	p.recorded++
}

func (p *planner) keep(r heapRecord) {
	r.series.keep(p.result.counters.position(r.counter, r.series.bits))
}

// except counts a heap that is not of the body. It has to be remembered unless
// each of its packets shows that.
func (p *planner) except(r heapRecord, remember bool) {
	p.roles[r.role]++
	if r.role == loop.Trimmed {
		p.trimmedPackets += r.packets
	}
	if remember {
		key := exceptionKey{withoutSourcePort(r.series.key.Flow), r.counter}
		p.result.exceptions[key] = append(p.result.exceptions[key], r.exception)
	}
}

func (p *planner) Plan(meter *loop.Meter) (*loop.RulePlan, error) {
	hasStations, hasTiles := len(p.stations.Table.Substreams) > 0, len(p.tiles.sources) > 0
	switch {
	case hasStations && hasTiles || (hasStations || hasTiles) && p.begun:
		return nil, errors.New("the capture mixes SKA-Low's station packets, its tile packets or ordinary heaps; " +
			"give each kind a rule for its own flows, such as spead:dst=:4660")
	case hasStations:
		return p.stations.plan(meter)
	case hasTiles:
		return p.tiles.plan(meter)
	}
	for h := range p.heaps.remembered() {
		p.retire(h)
	}
	switch {
	case p.heaps.overflow > 0:
		return nil, check.ErrTooManySources
	case p.recorded == 0:
		return nil, errors.New("the capture holds no whole heap to repeat; " +
			"take a longer one, or advance single fields with a rule such as u48be@10+1")
	case p.timeInData && len(p.times.Substreams) == 0:
		return nil, fmt.Errorf("item %#x is in the heap's data, where it cannot advance; "+
			"pass spead:item=ID for an immediate item, or spead:item=none", p.rule.item)
	case p.rule.named && len(p.times.Substreams) == 0:
		return nil, fmt.Errorf("no heap has an immediate item %#x; pass spead:item=ID for the timestamp, or spead:item=none", p.rule.item)
	}
	sources, err := p.alignTimes()
	if err != nil {
		return nil, err
	}
	for _, r := range p.edges {
		if w := r.series.window; w == nil || w.Keeps(w.tick(r.timestamp)) {
			p.keep(r)
		} else {
			r.role = loop.Trimmed
			p.except(r, r.bare)
		}
	}
	var kept []*heapSeries
	for _, l := range p.series {
		if l == nil || l.heaps == 0 {
			continue
		}
		if w := l.window; w != nil && l.hasForgotten && (!w.Keeps(w.tick(l.forgotten.Low)) || !w.Keeps(w.tick(l.forgotten.High))) {
			return nil, fmt.Errorf("the sources begin or end more than %d heaps apart; pick those that run together with --match",
				edgeHeaps)
		}
		kept = append(kept, l)
	}
	p.result.counters.choose(kept)
	plan := &loop.RulePlan{Steps: p.steps(sources, kept), Place: p.result.place, Trimmed: p.trimmedPackets}
	plan.HasGaps = slices.ContainsFunc(sources, func(s check.Series) bool {
		return s.Ragged > 0 || p.seriesOf(s.Substreams[0]).window.Brief
	})
	if len(sources) == 0 {
		plan.Clock, err = p.counterClock(kept, meter)
	} else {
		plan.Clock, err = p.timestampClock(sources, meter)
	}
	return plan, err
}

func (p *planner) steps(sources []check.Series, kept []*heapSeries) []string {
	var list loop.StepList
	for _, s := range sources {
		l := p.seriesOf(s.Substreams[0])
		step := fmt.Sprintf("each pass adds %d to the timestamp (%s of %d) and %d to the heap counter", l.window.Span,
			units.Count(l.window.Span/l.window.Stride, "step"), l.window.Stride, l.step)
		if l.window.Brief {
			step += loop.BriefNote
		}
		list.Add(p.times.Name(&s), step)
	}
	for _, l := range kept {
		if len(sources) == 0 {
			list.Add(check.FlowName(l.key.Flow), fmt.Sprintf("each pass adds %d to the heap counter", l.step))
		}
	}
	lines := list.Lines()
	if len(sources) == 0 && p.rule.item != 0 {
		lines = append(lines, fmt.Sprintf("no heap has item %#x, so no timestamp advances; name it with spead:item=ID", p.rule.item))
	}
	for _, line := range []struct {
		heaps  uint64
		format string
	}{
		{p.roles[loop.Opening], "sent once, before the first pass: %s with a start item"},
		{p.roles[loop.Closing], "sent once, after the last pass: %s with a stop item"},
		{p.cut, "trimmed: %s cut by the capture's ends"},
		{p.roles[loop.Trimmed] - p.cut, "trimmed: %s of ragged ends, so that all sources cover the same time"},
	} {
		if line.heaps > 0 {
			lines = append(lines, fmt.Sprintf(line.format, units.Count(line.heaps, "heap")))
		}
	}
	return lines
}
