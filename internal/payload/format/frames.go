package format

import (
	"encoding/binary"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// These are the traits by which a recording of bare frames is cut and timed.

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
