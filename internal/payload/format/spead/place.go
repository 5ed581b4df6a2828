package spead

import (
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A plan places SPEAD packets.
type plan struct {
	rule       format
	counters   heapCounters
	windows    map[stream.Key]*timeWindow
	exceptions map[exceptionKey][]exception
	// hostWindows serves packets that repeat only some of their heap's items,
	// or come from another socket than its first.
	hostWindows map[frame.Flow]*timeWindow
	// Stamping adds these to timestamps: at first, and for each unit.
	once, unit uint64
}

type exceptionKey struct {
	hostFlow frame.Flow
	counter  uint64
}

// An exception is a heap whose role cannot be seen in each of its packets.
type exception struct {
	first, last uint64 // indexes of datagrams
	port        uint16
	manyPorts   bool
	role        stream.Role
}

func newPlan(rule format) *plan {
	return &plan{rule: rule, windows: map[stream.Key]*timeWindow{}, hostWindows: map[frame.Flow]*timeWindow{},
		exceptions: map[exceptionKey][]exception{}}
}

func appendEdit(edits []stream.Edit, offset int32, bits uint8, step uint64, when stream.Occasion) []stream.Edit {
	if step == 0 {
		return edits
	}
	return append(edits, stream.Edit{When: when, Encoding: stream.BigEndian, Offset: offset, Width: int32(bits / 8), Step: step})
}

func (p *plan) place(edits []stream.Edit, index uint64, d *pcap.Datagram) (stream.Role, []stream.Edit) {
	var pkt packet
	if !p.rule.read(d.Payload, &pkt) {
		return stream.Body, edits
	}
	role := pkt.role
	hostFlow := withoutSourcePort(frame.Flow{Src: d.Src, Dst: d.Dst})
	for _, e := range p.exceptions[exceptionKey{hostFlow, pkt.counter}] {
		if e.first <= index && index <= e.last && (e.manyPorts || e.port == d.Src.Port()) {
			role = e.role
		}
	}
	if role == stream.Opening {
		return role, edits
	}
	position := p.counters.position(pkt.counter, pkt.bits)
	// A stop heap that is numbered below the others is unique as it is.
	if r := p.counters.nearest(d.Src, position); role != stream.Closing || position >= r.low {
		edits = appendEdit(edits, pkt.counterAt, pkt.bits, r.step, stream.EachPass)
	}
	if pkt.timeAt == 0 {
		return role, edits
	}
	w := p.windows[stream.Key{Flow: frame.Flow{Src: d.Src, Dst: d.Dst}, ID: pkt.id}]
	if w == nil {
		w = p.hostWindows[hostFlow]
	}
	if w != nil {
		edits = appendEdit(edits, pkt.timeAt, pkt.bits, w.Span, stream.EachPass)
		edits = appendEdit(edits, pkt.timeAt, pkt.bits, p.once, stream.Once)
		edits = appendEdit(edits, pkt.timeAt, pkt.bits, p.unit, stream.EachUnit)
		if role == stream.Body && !w.Keeps(w.tick(pkt.timestamp)) {
			role = stream.Trimmed
		}
	}
	return role, edits
}
