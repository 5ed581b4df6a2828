package format

import (
	"encoding/binary"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// These are the traits by which a recording of bare frames is cut and timed.

// epochSeconds has the Unix time at which each epoch of VDIF and CODIF begins.
var epochSeconds = func() (starts [256]int64) {
	for epoch := range starts {
		starts[epoch] = epochStart(usualBaseYear, epoch).Unix()
	}
	return starts
}()

func secondOfEpoch(epoch uint8, seconds uint32) stream.Instant {
	return stream.Instant{Nanoseconds: (epochSeconds[epoch] + int64(seconds)) * 1e9, Dated: true}
}

// timeOf gives none for a frame that is marked invalid, as its header may be wrong too.
func (vdif) timeOf(payload []byte) (stream.Instant, bool) {
	start, ok := vdifStart(payload)
	if !ok || payload[start+3]&0x80 != 0 {
		return stream.Instant{}, false
	}
	return secondOfEpoch(payload[start+7]&63, binary.LittleEndian.Uint32(payload[start:])&(1<<vdifSecondBits-1)), true
}

func (c codif) timeOf(payload []byte) (stream.Instant, bool) {
	if !c.Recognises(payload) {
		return stream.Instant{}, false
	}
	return secondOfEpoch(payload[8], binary.LittleEndian.Uint32(payload[4:])), true
}

func (c codif) frameLength(data []byte) int {
	if !c.Recognises(data) || codifDataBytes(data) > maxPayload {
		return 0
	}
	return codifHeaderSize + int(codifDataBytes(data))
}

func (p psr) timeOf(payload []byte) (stream.Instant, bool) {
	if !p.attoseconds || !p.Recognises(payload) {
		return stream.Instant{}, false
	}
	attoseconds, seconds := binary.LittleEndian.Uint64(payload[psrTimeOffset:]), binary.LittleEndian.Uint32(payload[psrTimeOffset+8:])
	return stream.Instant{Nanoseconds: int64(seconds)*1e9 + int64(attoseconds/1e9)}, true
}

func vitaLength(data []byte) int {
	if len(data) < 4 || data[0]>>4 > 7 {
		return 0
	}
	return 4 * int(binary.BigEndian.Uint16(data[2:]))
}

// timeOf gives none for a context packet, which may repeat an old time.
func (v vita49) timeOf(payload []byte) (stream.Instant, bool) {
	const utc = 1
	h, ok := readVITA(payload)
	perSecond := v.ticksPerSecond(&h)
	if !ok || !h.isData() || h.fractionKind == noFraction || perSecond == 0 {
		return stream.Instant{}, false
	}
	at := stream.Instant{Nanoseconds: int64(h.fraction/perSecond)*1e9 + int64(float64(h.fraction%perSecond)*1e9/float64(perSecond))}
	if h.carries() {
		at.Nanoseconds += int64(h.seconds) * 1e9
		at.Dated = payload[1]>>6 == utc
	}
	return at, true
}

// timeOf gives the first PCR. Each program has a clock of its own.
func (mpegTS) timeOf(payload []byte) (stream.Instant, bool) {
	const finePerTick, wrap = 300, 1 << mpegTimeBits * time.Second / mpegRate
	start, end, _ := findCells(payload)
	for stride := cellStride(payload[start:end]); start < end; start += stride {
		c := (*cell)(payload[start:])
		if pcr, hasErrors := c.pcr(), c[1]&0x80 != 0; pcr != nil && !hasErrors {
			fine := readPCR(pcr)*finePerTick + uint64(binary.BigEndian.Uint16(pcr[4:])&0x1ff)
			nanoseconds := int64(fine * 1e6 / (finePerTick * mpegRate / 1000))
			return stream.Instant{Nanoseconds: nanoseconds, Wrap: wrap, Clock: uint64(c.pid()), Offset: start}, true
		}
	}
	return stream.Instant{}, false
}
