package pcap

import (
	"fmt"
	"math/bits"
	"time"
)

// Block types.
const (
	sectionBlock   = 0x0a0d0d0a // the same in both byte orders
	interfaceBlock = 1
	obsoleteBlock  = 2
	simpleBlock    = 3
	enhancedBlock  = 6
)

const (
	byteOrderMagic = 0x1a2b3c4d
	blockOverhead  = 12 // the type, and the length before and after the body
	maxInterfaces  = 1 << 16
	// maxSeconds, in the year 2242, keeps UnixNano and Sub of all times exact.
	maxSeconds = 1 << 33
)

// A section is what the blocks so far say about those that follow.
type section struct {
	order      byteOrder
	interfaces []capturePort
	lostTimes  bool // a warning has been given
}

// A capturePort is an interface on which packets were captured.
type capturePort struct {
	link           linkType
	snaplen        uint32
	ticksPerSecond uint64 // 0 if that is too many to hold
	offsetSeconds  int64
}

func (r *fileReader) readPcapng() error {
	r.file.Format = "pcapng"
	var s section
	for {
		if err := r.readPlainPackets(&s); err != nil {
			return err
		}
		if !r.need(blockOverhead) {
			return r.endedInBlock(s.order)
		}
		kind := s.order.uint32(r.rest)
		if kind == sectionBlock {
			s.order, s.interfaces = be.Uint32(r.rest[8:]) == byteOrderMagic, s.interfaces[:0]
			if s.order.uint32(r.rest[8:]) != byteOrderMagic {
				return r.zerosOr(11, false, "a section has no byte-order mark")
			}
		}
		length := s.order.uint32(r.rest[4:])
		switch {
		case length == 0:
			return r.zerosOr(4, holdsPacket(kind), "a block claims 0 bytes")
		case length < blockOverhead || length > maxRecord || length%4 != 0:
			return damagef(r.offset(), "a block claims %d bytes", length)
		case !r.need(int(length)):
			return r.endedInBlock(s.order)
		}
		if trailer := s.order.uint32(r.rest[length-4:]); trailer != length {
			cause := fmt.Sprintf("a block begins with length %d and ends with %d", length, trailer)
			return r.zerosOr(int(length-4), holdsPacket(kind), cause)
		}
		if err := r.readBlock(&s, kind, r.rest[8:length-4]); err != nil {
			return err
		}
		r.rest = r.rest[length:]
	}
}

// readPlainPackets is the direct path for sound, little-endian packet blocks that are at hand. It stops at any other.
func (r *fileReader) readPlainPackets(s *section) error {
	const headerSize, trailerSize = 28, 4
	for !s.order && len(r.rest) >= headerSize {
		rest := r.rest
		kind, length, id, captured := le.Uint32(rest), int(le.Uint32(rest[4:8])), le.Uint32(rest[8:12]), int(le.Uint32(rest[20:24]))
		if kind != enhancedBlock || length > min(len(rest), maxRecord) || length%4 != 0 || headerSize+captured+trailerSize > length ||
			int(id) >= len(s.interfaces) || int(le.Uint32(rest[length-trailerSize:length])) != length {
			return nil
		}
		port, record := &s.interfaces[id], &r.record
		record.port, record.link, record.snapped = id, port.link, captured < int(le.Uint32(rest[24:28]))
		record.frame = rest[headerSize : headerSize+captured]
		record.at = port.time(bits.RotateLeft64(le.Uint64(rest[12:20]), 32))
		if record.at.IsZero() && !s.lostTimes {
			return nil
		}
		r.rest = rest[length:]
		if err := r.emit(); err != nil {
			return err
		}
	}
	return nil
}

func holdsPacket(kind uint32) bool {
	return kind == enhancedBlock || kind == simpleBlock || kind == obsoleteBlock
}

func (r *fileReader) endedInBlock(order byteOrder) error {
	if r.offset() == 0 {
		return r.endedInHeader()
	}
	return r.ended("inside a block", len(r.rest) >= 4 && holdsPacket(order.uint32(r.rest)))
}

// fixedSizes has the length of the fields with which a block's body begins.
var fixedSizes = [...]int{interfaceBlock: 8, obsoleteBlock: 20, simpleBlock: 4, enhancedBlock: 20}

func (r *fileReader) readBlock(s *section, kind uint32, body []byte) error {
	if int(kind) < len(fixedSizes) && len(body) < fixedSizes[kind] || kind == sectionBlock && len(body) < 16 {
		return damagef(r.offset(), "a block of type %#x has only %d bytes", kind, len(body)+blockOverhead)
	}
	switch kind {
	case enhancedBlock:
		return r.readPacket(s, s.order.uint32(body), body)
	case obsoleteBlock:
		return r.readPacket(s, uint32(s.order.uint16(body)), body)
	case simpleBlock:
		return r.readSimplePacket(s, body)
	case interfaceBlock:
		if len(s.interfaces) == maxInterfaces {
			return damagef(r.offset(), "a section has over %d interfaces", maxInterfaces)
		}
		port := parseInterface(s.order, body)
		s.interfaces = append(s.interfaces, port)
		r.declareLink(port.link)
		r.record.manyInterfaces = r.record.manyInterfaces || len(s.interfaces) > 1
	case sectionBlock:
		if major := s.order.uint16(body[4:]); major != 1 {
			return damagef(r.offset(), "a section has version %d, and only 1 is known", major)
		}
	}
	return nil
}

func (r *fileReader) readPacket(s *section, id uint32, body []byte) error {
	frame := body[20:]
	highTicks, lowTicks := s.order.uint32Pair(body[4:12])
	captured, original := s.order.uint32Pair(body[12:20])
	if int(id) >= len(s.interfaces) {
		return r.unknownInterface(id)
	} else if int(captured) > len(frame) {
		return damagef(r.offset(), "a packet claims %d bytes in a block that holds %d", captured, len(frame))
	}
	port := &s.interfaces[id]
	r.record.port = id
	r.record.at = port.time(uint64(highTicks)<<32 | uint64(lowTicks))
	if !s.lostTimes && r.record.at.IsZero() {
		s.lostTimes = true
		r.warnf("has timestamps that make no sense, the first in record %d; they count as missing", r.file.Records+1)
	}
	r.record.link, r.record.frame, r.record.snapped = port.link, frame[:captured], captured < original
	return r.emit()
}

func (r *fileReader) readSimplePacket(s *section, body []byte) error {
	if len(s.interfaces) == 0 {
		return r.unknownInterface(0)
	}
	port, original, frame := &s.interfaces[0], s.order.uint32(body), body[4:]
	captured := min(original, uint32(len(frame)))
	if port.snaplen != 0 {
		captured = min(captured, port.snaplen) // the rest is the block's padding
	}
	r.record.at, r.record.port = time.Time{}, 0
	r.record.link, r.record.frame, r.record.snapped = port.link, frame[:captured], captured < original
	return r.emit()
}

func (r *fileReader) unknownInterface(id uint32) error {
	return damagef(r.offset(), "a packet is on interface %d, which its section does not describe", id)
}

func parseInterface(order byteOrder, body []byte) capturePort {
	const endOfOptions, tsresol, tsoffset = 0, 9, 14
	port := capturePort{link: linkType(order.uint16(body)), snaplen: order.uint32(body[4:]), ticksPerSecond: 1e6}
	for options := body[8:]; len(options) >= 4; {
		code, length, value := order.uint16(options), int(order.uint16(options[2:])), options[4:]
		switch {
		case code == endOfOptions || length > len(value):
			return port
		case code == tsresol && length == 1:
			port.ticksPerSecond = ticksPerSecond(value[0])
		case code == tsoffset && length == 8:
			port.offsetSeconds = int64(order.uint64(value))
		}
		options = value[(length+3)&^3:] // a body is a whole number of words
	}
	return port
}

func ticksPerSecond(resolution uint8) uint64 {
	const isBinary = 0x80
	if resolution&isBinary != 0 {
		return 1 << (resolution &^ isBinary)
	} else if resolution > 19 {
		return 0
	}
	ticks := uint64(1)
	for range resolution {
		ticks *= 10
	}
	return ticks
}

// time returns the zero Time for one that lies outside 1970 to 2242.
func (p *capturePort) time(ticks uint64) time.Time {
	var seconds, nanos uint64
	switch p.ticksPerSecond {
	case 1e6: // a division by a constant is much faster
		seconds, nanos = ticks/1e6, ticks%1e6*1e3
	case 1e9:
		seconds, nanos = ticks/1e9, ticks%1e9
	case 0:
		return time.Time{}
	default:
		high, low := bits.Mul64(ticks%p.ticksPerSecond, 1e9)
		nanos, _ = bits.Div64(high, low, p.ticksPerSecond)
		seconds = ticks / p.ticksPerSecond
	}
	seconds += uint64(p.offsetSeconds)
	if seconds >= maxSeconds {
		return time.Time{}
	}
	return time.Unix(int64(seconds), int64(nanos))
}
