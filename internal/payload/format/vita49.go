package format

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// vita49 is the VITA Radio Transport, of which DIFI is a profile.
type vita49 struct {
	rate uint64 // of timestamps that count samples, in Hz; 0 if it is not known
	now  bool   // stamp it with the present
}

// The kinds of a timestamp's fraction.
const (
	noFraction = iota
	samplesInSecond
	picoseconds
	freeRunning
)

func parseVITA49(options string) (loop.Loopable, error) {
	var v vita49
	err := stream.Options{"rate": stream.WholeFrequency(&v.rate, 1e12), "now": stream.Switch(&v.now)}.Parse(options)
	return v, err
}

func (vita49) String() string { return "VITA 49" }

// A vitaHeader is a packet's prologue.
type vitaHeader struct {
	kind, count, fractionKind uint8
	hasSeconds, isGPS         bool
	streamID                  uint32
	timeAt, size              int // in bytes
	seconds                   uint32
	fraction                  uint64
}

func readVITA(payload []byte) (h vitaHeader, ok bool) {
	if len(payload) < 8 || payload[0]>>4 > 7 || 4*int(binary.BigEndian.Uint16(payload[2:])) != len(payload) {
		return h, false
	}
	h.kind, h.hasSeconds, h.fractionKind, h.count = payload[0]>>4, payload[1]>>6 != 0, payload[1]>>4&3, payload[1]&15
	h.timeAt, h.isGPS = 4, payload[1]>>6 == 2
	if h.hasStreamID() {
		h.streamID, h.timeAt = binary.BigEndian.Uint32(payload[4:]), 8
	}
	if hasClass := payload[0]&8 != 0; hasClass {
		h.timeAt += 8
	}
	h.size = h.timeAt
	if h.hasSeconds {
		h.size += 4
	}
	if h.fractionKind != noFraction {
		h.size += 8
	}
	if h.size > len(payload) {
		return h, false
	}
	if h.hasSeconds {
		h.seconds = binary.BigEndian.Uint32(payload[h.timeAt:])
	}
	if h.fractionKind != noFraction {
		h.fraction = binary.BigEndian.Uint64(payload[h.size-8:])
	}
	return h, true
}

func (h *vitaHeader) hasStreamID() bool { return h.kind != 0 && h.kind != 2 }
func (h *vitaHeader) isData() bool      { return h.kind < 4 }

// carries reports whether the fraction returns to 0 at each second.
func (h *vitaHeader) carries() bool { return h.hasSeconds && h.fractionKind != freeRunning }

// identity tells streams apart. Each kind of packet has a count of its own.
func (h *vitaHeader) identity(payload []byte) stream.Identity {
	return stream.Identity{uint64(h.streamID), uint64(h.kind), uint64(payload[1] >> 4)}
}

func vitaLabel(id stream.Identity) string {
	return fmt.Sprintf(" stream 0x%08x %s", id[0], [...]string{"data", "extension data", "context", "command"}[id[1]/2])
}

// ticksPerSecond is 0 if that is not known.
func (v vita49) ticksPerSecond(h *vitaHeader) uint64 {
	switch {
	case h.fractionKind == picoseconds:
		return 1e12
	case h.fractionKind != noFraction:
		return v.rate
	case h.hasSeconds:
		return 1
	}
	return 0
}

// between gives the ticks from one packet of a stream to another, if their timestamps show that.
func (v vita49) between(from, to *vitaHeader) (ticks float64, known bool) {
	seconds, perSecond := int32(to.seconds-from.seconds), v.ticksPerSecond(to)
	ticks = float64(int64(to.fraction - from.fraction))
	if !to.carries() {
		return ticks, to.fractionKind != noFraction
	}
	return float64(seconds)*float64(perSecond) + ticks, seconds == 0 || perSecond != 0
}

func (vita49) Recognises(payload []byte) bool {
	_, ok := readVITA(payload)
	return ok
}

func (vita49) AppendFields(fields []stream.Range, payload []byte) []stream.Range {
	h, _ := readVITA(payload)
	return append(fields, stream.Range{From: 1, To: 2}, stream.Range{From: uint64(h.timeAt), To: uint64(h.size)})
}

// ReadTime gives nothing, as picoseconds seldom have the common stride that a Meter relies on.
func (vita49) ReadTime([]byte) (stream.Header, bool) { return stream.Header{}, false }

func (v vita49) Read(payload []byte) (stream.Header, bool) {
	h, ok := readVITA(payload)
	if !ok {
		return stream.Header{}, false
	}
	return v.header(&h, payload), true
}

func (v vita49) header(h *vitaHeader, payload []byte) stream.Header {
	return stream.Header{ID: h.identity(payload), Anonymous: !h.hasStreamID(), Count: uint64(h.count), Bits: 4, Time: v.timestamp(h)}
}

func (v vita49) timestamp(h *vitaHeader) stream.Timestamp {
	if !h.hasSeconds && h.fractionKind == noFraction {
		return stream.Timestamp{}
	}
	t := stream.Timestamp{Ticks: h.fraction, Bits: 64, Orders: true, Paces: h.isData() && h.fractionKind != noFraction}
	if h.carries() {
		t.Seconds, t.PerSecond = h.seconds, cmp.Or(v.ticksPerSecond(h), stream.UnknownRate)
	}
	return t
}

func (v vita49) NewChecker(arrivals *check.Arrivals) check.RuleChecker {
	return check.NewCountChecker(v, arrivals)
}

func (vita49) Numbering() stream.Numbering {
	return stream.Numbering{CountName: "packet count", Step: 1, Label: vitaLabel}
}

func (v vita49) Traits() stream.Traits {
	findStream := func(payload []byte) (stream.Field, bool) {
		h, ok := readVITA(payload)
		return stream.Field{Offset: 4, Width: 4}, ok && h.hasStreamID()
	}
	headerSize := func(payload []byte) int {
		if h, ok := readVITA(payload); ok {
			return h.size
		}
		return 0
	}
	return stream.Traits{
		SourceFields: []stream.SourceField{{Name: "stream", NamesHost: true, Find: findStream}},
		HeaderSize:   headerSize, FrameLength: vitaLength, TimeOf: v.timeOf,
	}
}
