package format

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

const (
	vdifSecondBits, vdifFrameBits = 30, 24
	vtpSize                       = 8 // the sequence number that VTP puts before a frame
)

// vdif is the VLBI Data Interchange Format: little-endian words, one frame in a datagram.
type vdif struct {
	fps uint64
	now bool // stamp it with the present
}

func parseVDIF(options string) (loop.Loopable, error) {
	var v vdif
	err := stream.Options{"fps": stream.Positive(&v.fps, 1<<vdifFrameBits), "now": stream.Switch(&v.now)}.Parse(options)
	return v, err
}

func (vdif) String() string { return "VDIF" }

// vdifLength is the length that a header at start claims for the datagram, or 0.
func vdifLength(payload []byte, start int) int {
	if len(payload) < start+16 {
		return 0
	}
	headerSize := 32
	if legacy := payload[start+3]&0x40 != 0; legacy {
		headerSize = 16
	}
	length := 8 * int(stream.LowBits(uint64(binary.LittleEndian.Uint32(payload[start+8:])), 24))
	if length <= headerSize {
		return 0
	}
	return start + length
}

// vdifStart has no magic number to go by: the length field must fit, with or
// without VTP. Both fit for one second in 194 days, when the seconds read as a
// length. Byte 7 then decides: it is an epoch, or the top of a VTP counter.
func vdifStart(payload []byte) (start int, ok bool) {
	if len(payload) == 0 {
		return 0, false
	}
	plain := vdifLength(payload, 0) == len(payload)
	if vdifLength(payload, vtpSize) == len(payload) && (!plain || payload[7] == 0 || payload[7] > 63) {
		return vtpSize, true
	}
	return 0, plain
}

func (v vdif) Read(payload []byte) (stream.Header, bool) {
	start, ok := vdifStart(payload)
	if !ok {
		return stream.Header{}, false
	}
	frame := payload[start:]
	seconds := stream.LowBits(uint64(binary.LittleEndian.Uint32(frame)), vdifSecondBits)
	number := stream.LowBits(uint64(binary.LittleEndian.Uint32(frame[4:])), vdifFrameBits)
	station, thread := binary.LittleEndian.Uint16(frame[12:]), binary.LittleEndian.Uint16(frame[14:])&0x3ff
	fps := v.fps
	if fps == 0 {
		fps = vdifStatedRate(frame)
	}
	return stream.Header{
		ID:    stream.Identity{uint64(station)<<16 | uint64(thread), uint64(start)},
		Count: seconds<<vdifFrameBits | number, Bits: vdifSecondBits + vdifFrameBits,
		Start: start, Rate: stream.FrameRate{Frames: fps},
	}, true
}

func (v vdif) ReadTime(payload []byte) (stream.Header, bool) { return v.Read(payload) }

// vdifStatedRate is the frames per second that a header states, or 0. Only EDV 3 does, by
// the bandwidth of its one channel.
func vdifStatedRate(frame []byte) uint64 {
	const headerSize, edv3, sync = 32, 3, 0xACABFEED
	if len(frame) <= headerSize || frame[19] != edv3 || binary.LittleEndian.Uint32(frame[20:]) != sync {
		return 0
	}
	if legacy, oneChannel := frame[3]&0x40 != 0, frame[11]&31 == 0; legacy || !oneChannel {
		return 0
	}
	word := binary.LittleEndian.Uint32(frame[16:])
	hertz := uint64(word&(1<<23-1)) * 1000
	if inMHz := word>>23&1 != 0; inMHz {
		hertz *= 1000
	}
	bitsPerSecond, frameBits := 2*hertz*uint64(frame[15]>>2&31+1), 8*uint64(len(frame)-headerSize)
	if bitsPerSecond%frameBits != 0 || bitsPerSecond/frameBits > 1<<vdifFrameBits {
		return 0
	}
	return bitsPerSecond / frameBits
}

func (v vdif) Traits() stream.Traits {
	at := func(field stream.Field) func([]byte) (stream.Field, bool) {
		return func(payload []byte) (stream.Field, bool) {
			start, ok := vdifStart(payload)
			shifted := field
			shifted.Offset += start
			return shifted, ok
		}
	}
	return stream.Traits{
		SourceFields: []stream.SourceField{
			{Name: "station", NamesHost: true, Find: at(stream.Field{Offset: 12, Width: 2, LittleEndian: true})},
			{Name: "thread", Find: at(stream.Field{Offset: 14, Width: 2, LittleEndian: true, Bits: 10})},
		},
		HeaderSize: v.headerSize, SerialField: findVTP, Describe: v.describe,
		SplitName: "vdif", Follows: v.follows, TimeOf: v.timeOf,
	}
}

func findVTP(payload []byte) (stream.Field, bool) {
	start, _ := vdifStart(payload)
	return stream.Field{Width: vtpSize, LittleEndian: true}, start == vtpSize
}

func (vdif) headerSize(payload []byte) int {
	start, ok := vdifStart(payload)
	if !ok {
		return 0
	}
	legacy := int(payload[start+3] >> 6 & 1)
	return start + 32 - 16*legacy
}

func (v vdif) describe(payload []byte, details *stream.Details) {
	start, _ := vdifStart(payload)
	frame := payload[start:]
	channels, bits, parts := uint64(1)<<(frame[11]&31), uint64(frame[15]>>2&31+1), uint64(frame[15]>>7+1)
	details.SamplesPerCount = float64(8*(len(payload)-v.headerSize(payload))) / float64(channels*bits*parts)
}

func (vdif) Recognises(payload []byte) bool {
	_, ok := vdifStart(payload)
	return ok
}

func (vdif) AppendFields(fields []stream.Range, payload []byte) []stream.Range {
	start, _ := vdifStart(payload)
	return append(fields, stream.Range{From: 0, To: uint64(start) + 8})
}

func (v vdif) FirstLength(payload []byte) int {
	for _, start := range [...]int{0, vtpSize} {
		length := vdifLength(payload, start)
		if length == 0 || length >= len(payload) || vdifLength(payload[length:], start) != length {
			continue
		}
		frame, next := payload[start:], payload[length+start:]
		sameEpoch, filler := frame[7] == next[7], bytes.Equal(frame[:8], frame[8:16])
		if sameEpoch && !filler && !v.Recognises(payload) {
			return length
		}
	}
	return len(payload)
}

func (vdif) Numbering() stream.Numbering {
	return stream.Numbering{
		CountName: "frame number", Step: 1, SharesClock: true,
		FrameBits: vdifFrameBits, RateOption: "vdif:fps=N", Label: stationAndThread,
	}
}

func stationAndThread(id stream.Identity) string {
	return fmt.Sprintf(" station %d thread %d", id[0]>>16, id[0]&0xffff)
}

var vdifTime = &loop.Encoding{Add: func(e *loop.Edit, field []byte, passes uint64) {
	const secondMask, frameMask = 1<<vdifSecondBits - 1, 1<<vdifFrameBits - 1
	first, second := binary.LittleEndian.Uint32(field), binary.LittleEndian.Uint32(field[4:])
	frame, seconds := e.Carry(uint64(second&frameMask), passes)
	binary.LittleEndian.PutUint32(field, first&^secondMask|(first+uint32(seconds))&secondMask)
	binary.LittleEndian.PutUint32(field[4:], second&^frameMask|uint32(frame))
}}

var vdifLayout = timeLayout{vdifTime, stream.Field{Width: 4, LittleEndian: true, Bits: vdifSecondBits},
	stream.Field{Offset: 7, Width: 1, Bits: 6}}

func (v vdif) NewChecker(arrivals *check.Arrivals) check.RuleChecker {
	return check.NewCountChecker(v, arrivals)
}
