package format

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/udpreplay/udpreplay/pcap"
)

// edgeContexts is how many context packets at each end of a stream are remembered.
const edgeContexts = 1 << 10

// noteContext adds a header to those of a stream's first and latest packets.
func noteContext(ends []vitaHeader, h *vitaHeader) []vitaHeader {
	if len(ends) == 3*edgeContexts {
		ends = slices.Delete(ends, edgeContexts, 2*edgeContexts)
	}
	return append(ends, *h)
}

// A contextWindow is the packets of a context or command stream that a pass holds. They are
// sent far less often than data, so a capture often has some from before or after its data.
type contextWindow struct {
	first, last vitaHeader
	// moved is the timestamp that the one packet gets if none lies within the data. It is else nil.
	moved []byte
	late  bool // that packet came after the data
}

// keepWithin limits a stream to the time of a pass. It begins with data if that has the same kind of timestamp.
func (s *vitaStream) keepWithin(rule vita49, ends []vitaHeader, data *vitaStream) {
	start := &s.first
	if data != nil && data.first.hasSeconds == start.hasSeconds && data.first.fractionKind == start.fractionKind {
		start = &data.first
	}
	since := func(h *vitaHeader) float64 {
		ticks, _ := rule.between(start, h)
		return ticks
	}
	outside := func(h *vitaHeader) float64 { return max(-since(h), since(h)-(s.pass-1), 0) }
	nearest := slices.MinFunc(ends, func(a, b vitaHeader) int { return cmp.Compare(outside(&a), outside(&b)) })
	w := &contextWindow{first: nearest, last: nearest}
	for _, h := range ends {
		if outside(&h) == 0 && since(&h) < since(&w.first) {
			w.first = h
		}
		if outside(&h) == 0 && since(&h) >= since(&w.last) {
			w.last = h
		}
	}
	if outside(&nearest) > 0 && start != &s.first {
		w.late = since(&nearest) > 0
		w.moved = data.timestamp(w.late)
	}
	s.context, s.packets = w, int64((w.last.count-w.first.count)&15)+1
}

// timestamp gives the bytes of that of a pass's first or last packet.
func (s *vitaStream) timestamp(last bool) []byte {
	h := s.first
	var field []byte
	if h.hasSeconds {
		field = binary.BigEndian.AppendUint32(field, h.seconds)
	}
	field = binary.BigEndian.AppendUint64(field, h.fraction)
	if last {
		h.timeAt, h.size = 0, len(field)
		e := s.timeEdit(&h, uint64(min(s.span, float64(s.packets-1)*s.step)))
		e.Encoding.Add(&e, field[e.Offset:e.End()], 1)
	}
	return field
}

// keeps reports whether a packet is in the pass, and gives the datagram a payload of its own if it has to move.
func (w *contextWindow) keeps(rule vita49, h *vitaHeader, d *pcap.Datagram) bool {
	if w.moved == nil {
		after, _ := rule.between(&w.first, h)
		before, _ := rule.between(h, &w.last)
		return after >= 0 && before >= 0
	}
	if *h != w.first {
		return false
	}
	d.Payload = slices.Clone(d.Payload)
	copy(d.Payload[h.timeAt:], w.moved)
	return true
}

// keepContexts gives each timed stream that is not data its window.
func keepContexts(rule vita49, streams []*vitaStream) {
	var anyData *vitaStream
	dataByID := map[uint32]*vitaStream{}
	for _, s := range slices.Backward(streams) {
		if s.first.isData() && s.first.fractionKind != noFraction && s.span > 0 {
			anyData, dataByID[s.first.streamID] = s, s
		}
	}
	for _, s := range streams {
		if len(s.contexts) > 0 && s.pass > 0 {
			s.keepWithin(rule, s.contexts, cmp.Or(dataByID[s.first.streamID], anyData))
		}
	}
}
