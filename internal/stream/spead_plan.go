package stream

import (
	"errors"
	"fmt"

	"github.com/udpreplay/udpreplay/internal/units"
	"github.com/udpreplay/udpreplay/pcap"
)

// Only so many heaps at each end of a capture are remembered, and can be trimmed.
const edgeHeaps = 1 << 16

// A speadPlanner finds the window of timestamps that all sources cover with
// whole heaps. Packets need not repeat their heap's timestamp, so it remembers
// the heaps near the ends by their counters.
type speadPlanner struct {
	rule       spead
	heaps      *assembler
	times      *flowTable
	lanes      []*lane // by talker
	layouts    map[speadLayout]bool
	timeInData bool

	edges    []heapRecord // the first heaps, then a ring of the last
	recorded uint64

	result *speadPlan
	roles  [Trimmed + 1]uint64 // heaps, but for those of the body
	cut    uint64              // of the trimmed heaps, those that are partial
}

// A speadLayout is where a packet has a value that advances.
type speadLayout struct {
	offset    int32
	bits      uint8
	timestamp bool
}

type heapRecord struct {
	exception
	lane               *lane
	counter, timestamp uint64
	bare               bool
}

func (s spead) newPlanner() planner {
	if s.item == speadCounterItem { // it advances anyway
		s = spead{}
	}
	p := &speadPlanner{rule: s, times: newFlowTable(s.numbering()), layouts: map[speadLayout]bool{}, result: newSpeadPlan(s)}
	p.heaps = newAssembler(p.retire)
	return p
}

func (p *speadPlanner) observe(index uint64, d *pcap.Datagram) bool {
	var packet speadPacket
	if !p.rule.read(d.Payload, &packet) {
		return false
	}
	if len(p.layouts) == 0 {
		p.result.counters.reference = packet.counter
	}
	p.layouts[speadLayout{packet.counterAt, packet.bits, false}] = true
	if packet.timeAt != 0 {
		p.layouts[speadLayout{packet.timeAt, packet.bits, true}] = true
	}
	p.timeInData = p.timeInData || packet.timeInData
	p.heaps.add(index, d, &packet)
	return true
}

func (p *speadPlanner) retire(h *heap) {
	slot := element(&p.lanes, h.owner.index)
	if *slot == nil {
		*slot = &lane{talker: h.owner, bits: h.bits}
	}
	record := heapRecord{exception{h.first, h.last, h.route.key.src.Port(), h.manyPorts, h.role}, *slot, h.key.counter, h.timestamp, h.bare}
	if h.role == Body {
		record.lane.see(p.result.counters.position(record.counter, h.bits))
	}
	// A heap that states no length shows a cut end only beside the one before it.
	short := !h.hasLength && h.owner.timed && h.role == Body && h.received < record.lane.latestBytes
	record.lane.latestBytes = h.received
	if short && h.atEnd() || !h.whole() && (h.atStart() || h.atEnd()) {
		record.role = Trimmed
		p.cut++
	}
	if record.role != Body {
		p.except(record, h.packets > 1 || record.role == Trimmed)
		return
	}
	if h.owner.timed {
		record.lane.addTime(p.times, h.timestamp)
	}
	if p.recorded < 2*edgeHeaps {
		p.edges = append(p.edges, record)
	} else {
		oldest := &p.edges[edgeHeaps+p.recorded%edgeHeaps]
		p.keep(*oldest)
		oldest.lane.forget(oldest.timestamp)
		*oldest = record
	}
	p.recorded++
}

func (p *speadPlanner) keep(r heapRecord) {
	r.lane.keep(p.result.counters.position(r.counter, r.lane.bits))
}

// except counts a heap that is not of the body. It has to be remembered unless
// each of its packets shows that.
func (p *speadPlanner) except(r heapRecord, remember bool) {
	p.roles[r.role]++
	if remember {
		key := exceptionKey{linkKey(r.lane.key.src, r.lane.key.dst), r.counter}
		p.result.exceptions[key] = append(p.result.exceptions[key], r.exception)
	}
}

func (p *speadPlanner) plan() (*rulePlan, error) {
	for h := range p.heaps.remembered() {
		p.retire(h)
	}
	switch {
	case p.heaps.overflown > 0:
		return nil, errTooManyFlows
	case p.recorded == 0:
		return nil, errors.New("the capture holds no whole heap to repeat; take a longer one, or advance single fields with a rule such as u48be@10+1")
	case p.timeInData && len(p.times.flows) == 0:
		return nil, fmt.Errorf("item %#x is in the heap's data, where it cannot advance; pass spead:item=ID for an immediate item, or spead:item=none", p.rule.item)
	case p.rule.named && len(p.times.flows) == 0:
		return nil, fmt.Errorf("no heap has an immediate item %#x; pass spead:item=ID for the timestamp, or spead:item=none", p.rule.item)
	}
	sources, err := p.alignTimes()
	if err != nil {
		return nil, err
	}
	for _, r := range p.edges {
		if w := r.lane.window; w == nil || w.keeps(w.tick(r.timestamp)) {
			p.keep(r)
		} else {
			r.role = Trimmed
			p.except(r, r.bare)
		}
	}
	var kept []*lane
	for _, l := range p.lanes {
		if l == nil || l.heaps == 0 {
			continue
		}
		if w := l.window; w != nil && l.hasForgotten && (!w.keeps(w.tick(l.forgotten.low)) || !w.keeps(w.tick(l.forgotten.high))) {
			return nil, fmt.Errorf("the sources begin or end more than %d heaps apart; pick those that run together with --match", edgeHeaps)
		}
		kept = append(kept, l)
	}
	p.result.counters.choose(kept)
	return &rulePlan{steps: p.steps(sources, kept), edits: p.result.edits(p.layouts), place: p.result.place}, nil
}

func (p *speadPlanner) steps(sources []source, kept []*lane) []string {
	var list stepList
	for _, s := range sources {
		l := p.laneOf(s.flows[0])
		step := fmt.Sprintf("each pass adds %d to the timestamp (%s of %d) and %d to the heap counter", l.window.span,
			units.Count(l.window.span/l.window.stride, "step"), l.window.stride, l.step)
		if l.window.brief {
			step += briefNote
		}
		list.add(p.times.name(&s), step)
	}
	for _, l := range kept {
		if len(sources) == 0 {
			list.add(routeName(l.key.src, l.key.dst), fmt.Sprintf("each pass adds %d to the heap counter", l.step))
		}
	}
	lines := list.lines()
	if len(sources) == 0 && p.rule.item != 0 {
		lines = append(lines, fmt.Sprintf("no heap has item %#x, so no timestamp advances; name it with spead:item=ID", p.rule.item))
	}
	for _, line := range []struct {
		heaps  uint64
		format string
	}{
		{p.roles[Opening], "sent once, before the first pass: %s with a start item"},
		{p.roles[Closing], "sent once, after the last pass: %s with a stop item"},
		{p.cut, "trimmed: %s cut by the capture's ends"},
		{p.roles[Trimmed] - p.cut, "trimmed: %s of ragged ends, so that all sources cover the same time"},
	} {
		if line.heaps > 0 {
			lines = append(lines, fmt.Sprintf(line.format, units.Count(line.heaps, "heap")))
		}
	}
	return lines
}
