package format

import (
	"encoding/binary"
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// isFEC recognises the header of ST 2022-1 at the start of a body: the extension bit, no
// mask, the type XOR, and a stride and a count.
func isFEC(body []byte) bool {
	return len(body) > 16 && body[4]&0x80 != 0 && binary.BigEndian.Uint32(body[4:])&0xffffff == 0 &&
		body[12]&^0x40 == 0 && body[13] != 0 && body[14] != 0
}

// repairsTried is how many of a substream's first packets are compared with those of its neighbour.
const repairsTried = 8

// repeats reports whether a packet is one of the track's latest, sent again as RFC 4588
// says: under another payload type, and with its first number before the body.
func (t *rtpTrack) repeats(payload, body []byte) bool {
	return len(body) > 2 && payload[1]&0x7f != t.payloadType &&
		t.pictures.has(binary.BigEndian.Uint32(payload[4:]), uint64(binary.BigEndian.Uint16(body)), t.numbers.Origin)
}

// repairKind says why a substream cannot loop, as its bodies depend on other packets. It is empty for most.
func (t *rtpTrack) repairKind() string {
	switch packets := t.numbers.Packets; {
	case t.fecPackets == packets:
		return "of FEC, which would not fit the advanced packets"
	case 2*t.repeatedPackets > min(packets, repairsTried):
		return "of retransmissions"
	}
	return ""
}

// retransmitted finds the source that s repeats in the manner of RIST: a few of its packets,
// with the lowest bit of the SSRC set. It is nil if there is none.
func (s *rtpSource) retransmitted(bySSRC map[uint64][]*rtpSource) *rtpSource {
	if s.ssrc()&1 == 0 {
		return nil
	}
	others := bySSRC[s.ssrc()-1]
	i := slices.IndexFunc(others, func(first *rtpSource) bool {
		few := 8*s.Distinct <= first.Distinct || s.Missing > first.Missing && 2*s.Missing >= s.Distinct && s.Distinct < first.Distinct
		last := stream.LowBits(s.times.Count(s.times.High)-first.times.Count(first.times.Low), 32)
		return few && last <= first.times.Span()+first.times.Span()/8 &&
			first.Substreams[0].Key.Dst == s.Substreams[0].Key.Dst && first.track.payloadType == s.track.payloadType
	})
	if i < 0 {
		return nil
	}
	return others[i]
}
