package spead

import (
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/pcap"
)

// A plan places SPEAD packets.
type plan struct {
	rule       format
	counters   heapCounters
	windows    map[check.Key]*timeWindow
	exceptions map[exceptionKey][]exception
	// hostWindows serves packets that repeat only some of their heap's items,
	// or come from another socket than its first.
	hostWindows map[frame.Flow]*timeWindow
	stamping    *stamping // nil unless the rule sets the first timestamp
}

// stamping moves heap counters along with timestamps, so that a later run uses new ones.
type stamping struct {
	clock   *loop.Clock
	once    uint64 // is added to timestamps at first
	hasEnds bool   // start or stop heaps need counters between two runs
}

func (s *stamping) appendCounterEdits(edits []loop.Edit, p *packet, r counterRange) []loop.Edit {
	if s == nil || r.stride == 0 {
		return edits
	}
	units := max(s.clock.Ticks/s.clock.Unit, 1) // in a pass
	strides := (r.step/r.stride + units - 1) / units
	if s.hasEnds {
		strides += 2
	}
	perUnit := strides * r.stride
	return s.appendEdits(edits, p.counterAt, p.bits, s.clock.First/s.clock.Unit*perUnit, perUnit)
}

func (s *stamping) appendEdits(edits []loop.Edit, offset int32, bits uint8, once, perUnit uint64) []loop.Edit {
	edits = appendEdit(edits, offset, bits, once, loop.Once)
	if s.clock.Live() {
		edits = appendEdit(edits, offset, bits, perUnit, loop.EachUnit)
	}
	return edits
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
	role        loop.Role
}

func newPlan(rule format) *plan {
	return &plan{rule: rule, windows: map[check.Key]*timeWindow{}, hostWindows: map[frame.Flow]*timeWindow{},
		exceptions: map[exceptionKey][]exception{}}
}

func appendEdit(edits []loop.Edit, offset int32, bits uint8, step uint64, when loop.Occasion) []loop.Edit {
	if step == 0 {
		return edits
	}
	return append(edits, loop.Edit{When: when, Encoding: loop.BigEndian, Offset: offset, Width: int32(bits / 8), Step: step})
}

func (p *plan) place(edits []loop.Edit, index uint64, d *pcap.Datagram) (loop.Role, []loop.Edit) {
	var pkt packet
	if !p.rule.read(d.Payload, &pkt) {
		return loop.Body, edits
	}
	role := pkt.role
	hostFlow := withoutSourcePort(frame.Flow{Src: d.Src, Dst: d.Dst})
	for _, e := range p.exceptions[exceptionKey{hostFlow, pkt.counter}] {
		if e.first <= index && index <= e.last && (e.manyPorts || e.port == d.Src.Port()) {
			role = e.role
		}
	}
	position := p.counters.position(pkt.counter, pkt.bits)
	r := p.counters.nearest(d.Src, position)
	edits = p.stamping.appendCounterEdits(edits, &pkt, r)
	if role == loop.Opening {
		return role, edits
	}
	// A stop heap that is numbered below the others is unique as it is.
	if role != loop.Closing || position >= r.low {
		edits = appendEdit(edits, pkt.counterAt, pkt.bits, r.step, loop.EachPass)
	}
	if pkt.timeAt == 0 {
		return role, edits
	}
	w := p.windows[check.Key{Flow: frame.Flow{Src: d.Src, Dst: d.Dst}, ID: pkt.id}]
	if w == nil {
		w = p.hostWindows[hostFlow]
	}
	if w != nil {
		edits = appendEdit(edits, pkt.timeAt, pkt.bits, w.Span, loop.EachPass)
		edits = appendEdit(edits, pkt.timeAt, pkt.bits, w.Stride, loop.EachStep)
		if s := p.stamping; s != nil {
			edits = s.appendEdits(edits, pkt.timeAt, pkt.bits, s.once, s.clock.Unit)
		}
		if role == loop.Body && !w.Keeps(w.tick(pkt.timestamp)) {
			role = loop.Trimmed
		}
	}
	return role, edits
}
