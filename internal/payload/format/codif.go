package format

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

const codifHeaderSize, codifSync = 64, 0xFEEDCAFE

// codif is the CSIRO Oversampled Data Interchange Format. Its frame numbers
// return to 0 after a period of whole seconds.
type codif struct {
	frames, period uint64 // these overrule the header
	now            bool   // stamp it with the present
}

func parseCODIF(options string) (loop.Loopable, error) {
	var c codif
	err := stream.Options{"frames": stream.Positive(&c.frames, 1<<30), "period": stream.Positive(&c.period, math.MaxUint16),
		"now": stream.Switch(&c.now)}.Parse(options)
	return c, err
}

func (codif) String() string { return "CODIF" }

func (codif) Recognises(payload []byte) bool {
	return len(payload) >= codifHeaderSize && binary.LittleEndian.Uint32(payload[40:]) == codifSync
}

func codifDataBytes(payload []byte) uint64 {
	return 8 * uint64(binary.LittleEndian.Uint32(payload[28:]))
}

func (c codif) Read(payload []byte) (stream.Header, bool) {
	if !c.Recognises(payload) {
		return stream.Header{}, false
	}
	u16 := func(offset int) uint64 { return uint64(binary.LittleEndian.Uint16(payload[offset:])) }
	thread, group, secondary, station := u16(16), u16(18), u16(20), u16(22)
	h := stream.Header{
		ID: stream.Identity{station<<16 | thread, secondary},
		// Some senders number a thread's frames across its groups.
		Group: uint16(group),
		Count: binary.LittleEndian.Uint64(payload), Bits: 64,
		Rate: stream.FrameRate{Frames: c.frames, Seconds: cmp.Or(c.period, u16(14))},
	}
	if perFrame, perPeriod := codifSamples(payload), binary.LittleEndian.Uint64(payload[32:]); c.frames == 0 &&
		perFrame != 0 && perPeriod%perFrame == 0 && perPeriod/perFrame <= math.MaxUint32 {
		h.Rate.Frames = perPeriod / perFrame
	}
	return h, true
}

// codifSamples is how many samples of time a frame holds, or 0 if its header does not say.
func codifSamples(payload []byte) uint64 {
	sampleBits := uint64(payload[9]) * uint64(binary.LittleEndian.Uint16(payload[24:]))
	if isComplex := payload[10]&4 != 0; isComplex {
		sampleBits *= 2
	}
	if sampleBits == 0 {
		return 0
	}
	return 8 * codifDataBytes(payload) / sampleBits
}

func (c codif) ReadTime(payload []byte) (stream.Header, bool) { return c.Read(payload) }

func (c codif) Traits() stream.Traits {
	return stream.Traits{
		SourceFields: []stream.SourceField{
			{Name: "station", NamesHost: true, Find: fixedField(c, stream.Field{Offset: 22, Width: 2, LittleEndian: true})},
			{Name: "thread", Find: fixedField(c, stream.Field{Offset: 16, Width: 2, LittleEndian: true})},
		},
		HasMagic: true, FrameLength: c.frameLength, TimeOf: c.timeOf,
		HeaderSize: fixedHeader(c, codifHeaderSize),
		Describe: func(payload []byte, details *stream.Details) {
			details.SamplesPerCount = float64(codifSamples(payload))
		},
	}
}

func (codif) AppendFields(fields []stream.Range, _ []byte) []stream.Range {
	return append(fields, stream.Range{From: 0, To: 8})
}

func (c codif) FirstLength(payload []byte) int {
	if c.Recognises(payload) {
		if length := codifHeaderSize + codifDataBytes(payload); length < uint64(len(payload)) && c.Recognises(payload[length:]) {
			return int(length)
		}
	}
	return len(payload)
}

func (codif) Numbering() stream.Numbering {
	return stream.Numbering{
		CountName: "frame number", Step: 1, SharesClock: true,
		FrameBits: 32, RateOption: "codif:frames=N,period=SECONDS", Label: stationAndThread,
	}
}

var codifTime = &loop.Encoding{Add: func(e *loop.Edit, field []byte, passes uint64) {
	frame, seconds := e.Carry(uint64(binary.LittleEndian.Uint32(field)), passes)
	binary.LittleEndian.PutUint32(field, uint32(frame))
	loop.AddLittleEndian(field[4:], seconds)
}}

var codifLayout = timeLayout{codifTime, stream.Field{Offset: 4, Width: 4, LittleEndian: true}, stream.Field{Offset: 8, Width: 1}}

func (c codif) NewChecker(arrivals *check.Arrivals) check.RuleChecker {
	return check.NewCountChecker(c, arrivals)
}
