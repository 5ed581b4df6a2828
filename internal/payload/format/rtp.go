package format

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

const rtpHeaderSize = 12

// The fields of RTP, and of the RTCP sender report that begins a compound packet.
var (
	rtpNumber    = stream.Field{Offset: 2, Width: 2}
	rtpTimestamp = stream.Field{Offset: 4, Width: 4}
	rtpSSRC      = stream.Field{Offset: 8, Width: 4}

	rtcpSSRC                    = stream.Field{Offset: 4, Width: 4}
	reportTime, reportTimestamp = stream.Field{Offset: 8, Width: 8}, stream.Field{Offset: 16, Width: 4}
	reportPackets, reportOctets = stream.Field{Offset: 20, Width: 4}, stream.Field{Offset: 24, Width: 4}
)

// rtp is the Real-time Transport Protocol.
type rtp struct {
	step uint64 // from one timestamp to the next; 0 to infer it
	rate uint64 // of the timestamps' clock, in Hz; 0 to infer it
	now  bool   // stamp it with the present
}

func parseRTP(options string) (loop.Loopable, error) {
	var r rtp
	err := stream.Options{"step": stream.Positive(&r.step, math.MaxInt32),
		"rate": stream.WholeFrequency(&r.rate, math.MaxInt32), "now": stream.Switch(&r.now)}.Parse(options)
	return r, err
}

// rtcpLength is the length of the RTCP packet that payload begins with, or 0 if it does not.
func rtcpLength(payload []byte) int {
	if len(payload) < 8 || payload[0]>>6 != 2 || payload[1] < 200 || payload[1] > 207 {
		return 0
	}
	if length := 4 + 4*int(binary.BigEndian.Uint16(payload[2:])); length >= 8 && length <= len(payload) {
		return length
	}
	return 0
}

func isSenderReport(payload []byte) bool {
	return rtcpLength(payload) >= reportOctets.End() && payload[1] == 200
}

func (rtp) String() string { return "RTP" }

// Recognises lets a quarter of random payloads pass. Only a source's sequence
// numbers show that it is RTP.
func (rtp) Recognises(payload []byte) bool {
	if len(payload) < rtpHeaderSize || payload[0]>>6 != 2 {
		return false
	}
	isRTCP := payload[1] >= 192 && payload[1] <= 223
	return !isRTCP && len(payload) >= rtpHeaderSize+4*int(payload[0]&15)
}

// rtpBody leaves out the header, its extension and any padding. In a malformed packet, end is before start.
func rtpBody(payload []byte) (start, end int) {
	start, end = rtpHeaderSize+4*int(payload[0]&15), len(payload)
	if extended := payload[0]&0x10 != 0; extended && len(payload) >= start+4 {
		start += 4 + 4*int(binary.BigEndian.Uint16(payload[start+2:]))
	}
	if padded := payload[0]&0x20 != 0; padded {
		end -= int(payload[len(payload)-1])
	}
	return start, end
}

func (r rtp) Read(payload []byte) (stream.Header, bool) {
	if !r.Recognises(payload) {
		return stream.Header{}, false
	}
	ssrc := binary.BigEndian.Uint32(payload[8:])
	return stream.Header{
		ID: stream.Identity{uint64(ssrc)}, Count: uint64(binary.BigEndian.Uint16(payload[2:])), Bits: 16,
		Time: stream.Timestamp{Ticks: uint64(binary.BigEndian.Uint32(payload[4:])), Bits: 32, Paces: true},
	}, true
}

func (r rtp) ReadTime(payload []byte) (stream.Header, bool) {
	h, ok := r.Read(payload)
	if ok {
		h.Count, h.Bits, h.Time = h.Time.Ticks, h.Time.Bits, stream.Timestamp{}
	}
	return h, ok
}

func (r rtp) headerSize(payload []byte) int {
	if r.Recognises(payload) {
		return rtpHeaderSize
	}
	return 0
}

func (r rtp) Traits() stream.Traits {
	return stream.Traits{
		SourceFields: []stream.SourceField{{Name: "ssrc", NamesHost: true, Find: r.findSSRC, Follow: followSSRC}},
		HeaderSize:   r.headerSize,
		Describe:     func(_ []byte, details *stream.Details) { details.SamplesPerCount = 1 },
		Follows:      r.follows, SearchFirstLength: r.searchFirstLength,
	}
}

func (r rtp) findSSRC(payload []byte) (stream.Field, bool) {
	if isSenderReport(payload) {
		return rtcpSSRC, true
	}
	return rtpSSRC, r.Recognises(payload)
}

// followSSRC renames the sender in the rest of a compound RTCP packet.
func followSSRC(payload []byte, change uint64) {
	if !isSenderReport(payload) {
		return
	}
	old := stream.LowBits(rtcpSSRC.Get(payload)-change, 32)
	for rest := payload[rtcpLength(payload):]; rtcpLength(rest) > 0; rest = rest[rtcpLength(rest):] {
		if rtcpSSRC.Get(rest) == old {
			rtcpSSRC.Add(rest, change)
		}
	}
}

func (rtp) AppendFields(fields []stream.Range, payload []byte) []stream.Range {
	if isSenderReport(payload) {
		return append(fields, stream.Range{From: uint64(reportTime.Offset), To: uint64(reportOctets.End())})
	}
	return append(fields, stream.Range{From: 2, To: 8})
}

// searchFirstLength looks for the source's next packet within the payload.
func (r rtp) searchFirstLength(payload []byte) int {
	h, ok := r.Read(payload)
	if !ok {
		return len(payload)
	}
	if at := bytes.Index(payload[rtpHeaderSize:], payload[8:rtpHeaderSize]); at >= 8 {
		size := rtpHeaderSize + at - 8
		if next, ok := r.Read(payload[size:]); ok && stream.Difference(next.Count, h.Count, 16) == 1 {
			return size
		}
	}
	return len(payload)
}

func (rtp) Numbering() stream.Numbering {
	return stream.Numbering{
		CountName: "sequence number", Step: 1, MustRunOn: true,
		Label: func(id stream.Identity) string { return fmt.Sprintf(" SSRC 0x%08x", id[0]) },
		// RIST sends a packet again with the lowest bit of its SSRC set.
		OriginalOf: func(id stream.Identity) stream.Identity { return stream.Identity{id[0] &^ 1} },
	}
}

func (r rtp) NewChecker(arrivals *check.Arrivals) check.RuleChecker {
	return check.NewCountChecker(r, arrivals)
}
