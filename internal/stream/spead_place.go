package stream

import "github.com/udpreplay/udpreplay/pcap"

// A speadPlan places SPEAD packets.
type speadPlan struct {
	rule       spead
	counters   heapCounters
	windows    map[flowKey]*timeWindow
	exceptions map[exceptionKey][]exception
	// linkWindows serves packets that repeat only some of their heap's items,
	// or come from another socket than its first.
	linkWindows map[flowKey]*timeWindow
}

type exceptionKey struct {
	link    flowKey
	counter uint64
}

// An exception is a heap whose role not all of its packets show.
type exception struct {
	first, last uint64 // indexes of datagrams
	port        uint16
	manyPorts   bool
	role        Role
}

func newSpeadPlan(rule spead) *speadPlan {
	return &speadPlan{rule: rule, windows: map[flowKey]*timeWindow{}, linkWindows: map[flowKey]*timeWindow{},
		exceptions: map[exceptionKey][]exception{}}
}

func speadEdit(offset int32, bits uint8, step uint64) edit {
	if step == 0 {
		return edit{}
	}
	return edit{kind: bigEndianEdit, offset: offset, width: int32(bits / 8), step: step}
}

// edits pairs every step with every place that its value was seen in.
func (p *speadPlan) edits(layouts map[speadLayout]bool) (edits [2][]edit) {
	steps := [2]map[uint64]bool{{}, {}}
	for _, ranges := range p.counters.bySender {
		for _, r := range ranges {
			steps[0][r.step] = true
		}
	}
	for _, w := range p.windows {
		steps[1][w.span] = true
	}
	for layout := range layouts {
		field := 0
		if layout.timestamp {
			field = 1
		}
		for step := range steps[field] {
			edits[field] = append(edits[field], speadEdit(layout.offset, layout.bits, step))
		}
	}
	return edits
}

func (p *speadPlan) place(index uint64, d *pcap.Datagram) (role Role, edits [2]edit) {
	var packet speadPacket
	if !p.rule.read(d.Payload, &packet) {
		return Body, edits
	}
	role = packet.role
	link := linkKey(d.Src, d.Dst)
	for _, e := range p.exceptions[exceptionKey{link, packet.counter}] {
		if e.first <= index && index <= e.last && (e.manyPorts || e.port == d.Src.Port()) {
			role = e.role
		}
	}
	if role == Opening {
		return role, edits
	}
	position := p.counters.position(packet.counter, packet.bits)
	// A stop heap that is numbered below the others is unique as it is.
	if r := p.counters.nearest(d.Src, position); role != Closing || position >= r.low {
		edits[0] = speadEdit(packet.counterAt, packet.bits, r.step)
	}
	if packet.timeAt == 0 {
		return role, edits
	}
	w := p.windows[flowKey{src: d.Src, dst: d.Dst, id: packet.id}]
	if w == nil {
		w = p.linkWindows[link]
	}
	if w != nil {
		edits[1] = speadEdit(packet.timeAt, packet.bits, w.span)
		if role == Body && !w.keeps(w.tick(packet.timestamp)) {
			role = Trimmed
		}
	}
	return role, edits
}
