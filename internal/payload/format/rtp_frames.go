package format

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// An essence is a payload of ST 2110 that comes in frames.
type essence uint8

const (
	otherEssence essence = iota
	rawVideo             // ST 2110-20, RFC 4175
	ancillary            // ST 2110-40, RFC 8331
	jpegXS               // ST 2110-22, RFC 9134
)

// isRawVideo checks that the lengths in the row headers add up to the body.
func isRawVideo(body []byte) bool {
	const rowHeaderSize = 6
	size := 2
	for rows := body[min(size, len(body)):]; len(rows) >= rowHeaderSize; rows = rows[rowHeaderSize:] {
		length := int(binary.BigEndian.Uint16(rows))
		size += rowHeaderSize + length
		continues := rows[4]&0x80 != 0
		if !continues || size > len(body) {
			return length > 0 && size == len(body)
		}
	}
	return false
}

// isAncillary checks the length, the count of items, and the reserved bits.
func isAncillary(body []byte) bool {
	const headerSize = 8
	return len(body) >= headerSize && int(binary.BigEndian.Uint16(body[2:])) == len(body)-headerSize &&
		(body[4] == 0) == (len(body) == headerSize) && binary.BigEndian.Uint32(body[4:])&0x3fffff == 0
}

// beginsJPEGXS finds the video support box, or else the start of a codestream.
func beginsJPEGXS(body []byte) bool {
	return len(body) >= 12 && (string(body[8:12]) == "jpvs" || bytes.HasPrefix(body[4:], []byte{0xff, 0x10, 0xff, 0x50}))
}

// The frame counter of JPEG XS is five bits, in the first word of the body.
const xsCounterShift, xsCounterMask = 22, 31

var (
	xsCounter = &loop.Encoding{Add: func(e *loop.Edit, field []byte, passes uint64) {
		const mask = xsCounterMask << xsCounterShift
		word := binary.BigEndian.Uint32(field)
		binary.BigEndian.PutUint32(field, word&^mask|(word+uint32(e.Step*passes)<<xsCounterShift)&mask)
	}}
	// extendedNumber has its lower half in the field's first two bytes, and its upper half in the last two.
	extendedNumber = &loop.Encoding{Add: func(e *loop.Edit, field []byte, passes uint64) {
		upper := field[len(field)-2:]
		number := uint32(binary.BigEndian.Uint16(upper))<<16 | uint32(binary.BigEndian.Uint16(field))
		number += uint32(e.Step * passes)
		binary.BigEndian.PutUint16(upper, uint16(number>>16))
		binary.BigEndian.PutUint16(field, uint16(number))
	}}
)

// A picture is the packets of one frame, or of one field where there are two.
type picture struct {
	timestamp uint32
	low, high int64   // positions
	ended     bool    // the packet at high has the marker bit
	head      [8]byte // of the body at low
}

// field is 1 or 2 in interlaced video. A progressive frame is 0, or 1 where that looks the same.
func (p *picture) field(e essence) byte {
	var twoBits byte
	switch e {
	case rawVideo:
		return 1 + p.head[4]>>7
	case ancillary:
		twoBits = p.head[5] >> 6
	case jpegXS:
		twoBits = p.head[0] >> 3 & 3
	}
	return max(twoBits, 1) - 1
}

// showsItsStart reports whether the packet at low says that it is the picture's first.
func (p *picture) showsItsStart(e essence) bool {
	if e == rawVideo {
		return binary.BigEndian.Uint32(p.head[4:])&0x7fff7fff == 0 // line and offset
	}
	return e == jpegXS && binary.BigEndian.Uint32(p.head[:])&0x3fffff == 0 && p.head[0]&0x40 == 0 // both packet counters, unless in slices
}

func (p *picture) xsCount() uint32 { return binary.BigEndian.Uint32(p.head[:]) >> xsCounterShift }

// picturesKept at each end of a stream is how far it can be trimmed.
const picturesKept = 16

// rtpPictures follows the pictures at both ends of an RTP substream, and what its payloads look like.
type rtpPictures struct {
	first []picture
	last  [picturesKept]picture // a ring
	count int

	packets, videoPackets, ancillaryPackets, markers uint64
	showsJPEGXS                                      bool
	// A sender may leave the upper half of its extended sequence numbers as it is.
	firstUpper                uint16
	upperChanges, numberWraps bool
}

func (r *rtpPictures) recent(age int) *picture { return &r.last[(r.count-1-age)%picturesKept] }

func (r *rtpPictures) observe(position int64, payload, body []byte) {
	const reorderedPictures = 3
	timestamp, marked := binary.BigEndian.Uint32(payload[4:]), payload[1]&0x80 != 0
	r.classify(body, marked)
	r.numberWraps = r.numberWraps || position > 0 && int64(binary.BigEndian.Uint16(payload[2:])) < position
	age, found := 0, false
	for ; age < min(r.count, reorderedPictures) && !found; age++ {
		p := r.recent(age)
		found = p.timestamp == timestamp && (!p.ended || position <= p.high)
	}
	if !found {
		if r.count > 0 && position < r.recent(0).high {
			return
		}
		r.count, age = r.count+1, 1
		*r.recent(0) = picture{timestamp: timestamp, low: position, high: position}
	}
	p := r.recent(age - 1)
	if position <= p.low {
		p.low = position
		copy(p.head[:], body)
	}
	if position >= p.high {
		p.high, p.ended = position, marked
	}
	if number := r.count - age; number == len(r.first) && number < picturesKept {
		r.first = append(r.first, *p)
	} else if number < len(r.first) {
		r.first[number] = *p
	}
}

func (r *rtpPictures) classify(body []byte, marked bool) {
	r.packets++
	if marked {
		r.markers++
	}
	if isAncillary(body) {
		r.ancillaryPackets++
	}
	if isRawVideo(body) {
		r.videoPackets++
	}
	r.showsJPEGXS = r.showsJPEGXS || beginsJPEGXS(body)
	if len(body) < 2 {
		return
	}
	upper := binary.BigEndian.Uint16(body)
	if r.packets == 1 {
		r.firstUpper = upper
	}
	r.upperChanges = r.upperChanges || upper != r.firstUpper
}

// essence allows for a few packets that are damaged, or padded at the end of a frame.
func (r *rtpPictures) essence() essence {
	switch most := r.packets - r.packets/4; {
	case r.markers == 0:
	case r.ancillaryPackets >= most: // these pass for video too
		return ancillary
	case r.videoPackets >= most:
		return rawVideo
	case r.showsJPEGXS:
		return jpegXS
	}
	return otherEssence
}

func (r *rtpPictures) extendsNumbers() bool {
	e := r.essence()
	return (e == rawVideo || e == ancillary) && (r.upperChanges || !r.numberWraps)
}

// firstWholeFrame gives its first picture, or nil. The capture may have begun within its
// very first, so that must show its start, or be as long as the next of its kind.
func (r *rtpPictures) firstWholeFrame() *picture {
	e := r.essence()
	for i := range r.first {
		p := &r.first[i]
		if p.field(e) == 2 {
			continue
		}
		next := slices.IndexFunc(r.first[1:], func(other picture) bool { return other.ended && other.field(e) == p.field(e) })
		if i > 0 || p.showsItsStart(e) || next >= 0 && p.high-p.low >= r.first[1+next].high-r.first[1+next].low {
			return p
		}
	}
	return nil
}

// frameEnds gives the last pictures of the latest whole frames, the latest first.
func (r *rtpPictures) frameEnds() (ends []*picture) {
	e := r.essence()
	interlaced := slices.ContainsFunc(r.first, func(p picture) bool { return p.field(e) == 2 })
	for age := range min(r.count, picturesKept) {
		if p := r.recent(age); (p.ended || age > 0) && (!interlaced || p.field(e) == 2) {
			ends = append(ends, p)
		}
	}
	return ends
}

// has reports whether one of the latest pictures has that timestamp and sequence number.
func (r *rtpPictures) has(timestamp uint32, number, origin uint64) bool {
	return slices.ContainsFunc(r.last[:min(r.count, picturesKept)], func(p picture) bool {
		after := stream.Difference(number, origin+uint64(p.low), 16)
		return p.timestamp == timestamp && after >= -1 && after <= p.high-p.low+1 // a packet at either end may be the lost one
	})
}

// countsFrames is false for a sender of JPEG XS that is seen to leave its frame counter as it is.
func (r *rtpPictures) countsFrames() bool {
	return len(r.first) < 3 || (r.first[0].xsCount()^r.first[2].xsCount())&xsCounterMask != 0
}
