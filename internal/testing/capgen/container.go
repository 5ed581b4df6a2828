package capgen

import (
	"encoding/binary"
	"math/big"
	"slices"
	"time"
)

// A Record is one captured frame.
type Record struct {
	Time  time.Time
	Frame []byte
	Lost  int // bytes that the snaplen cut from the frame's end
}

// Pcap is a form of the classic format.
type Pcap struct {
	BigEndian, Nano, Modified bool
	Snaplen                   uint32
	Link                      uint32
}

func byteOrder(bigEndian bool) binary.AppendByteOrder {
	if bigEndian {
		return binary.BigEndian
	}
	return binary.LittleEndian
}

func appendWords(to []byte, order binary.AppendByteOrder, words ...uint32) []byte {
	for _, word := range words {
		to = order.AppendUint32(to, word)
	}
	return to
}

// Header returns what comes before the records. A Snaplen of 0 is written as such.
func (p Pcap) Header() []byte {
	magic, order := uint32(0xa1b2c3d4), byteOrder(p.BigEndian)
	if p.Nano {
		magic = 0xa1b23c4d
	} else if p.Modified {
		magic = 0xa1b2cd34
	}
	header := order.AppendUint16(order.AppendUint16(order.AppendUint32(nil, magic), 2), 4)
	return appendWords(header, order, 0, 0, p.Snaplen, p.Link)
}

// Append adds a record to file.
func (p Pcap) Append(file []byte, r Record) []byte {
	fraction := uint32(r.Time.Nanosecond())
	if !p.Nano {
		fraction /= 1000
	}
	seconds := uint32(max(r.Time.Unix(), 0))
	file = appendWords(file, byteOrder(p.BigEndian), seconds, fraction, uint32(len(r.Frame)), uint32(len(r.Frame)+r.Lost))
	if p.Modified && !p.Nano {
		file = append(file, make([]byte, 8)...)
	}
	return append(file, r.Frame...)
}

// Bytes returns a whole file.
func (p Pcap) Bytes(records ...Record) []byte {
	file := p.Header()
	for _, record := range records {
		file = p.Append(file, record)
	}
	return file
}

// Pcapng makes the blocks of one section. A file is blocks joined together.
type Pcapng struct{ BigEndian bool }

// An Interface is what a pcapng file says of a capturing port.
type Interface struct {
	Link       uint16
	Snaplen    uint32
	Resolution *uint8 // if_tsresol
	Offset     int64  // if_tsoffset, in seconds
}

func padded(data []byte) []byte { return slices.Concat(data, make([]byte, -len(data)&3)) }

// Block returns a block of any type.
func (n Pcapng) Block(blockType uint32, body []byte) []byte {
	order, body := byteOrder(n.BigEndian), padded(body)
	length := uint32(len(body) + 12)
	return appendWords(append(appendWords(nil, order, blockType, length), body...), order, length)
}

// Section returns a section header block.
func (n Pcapng) Section() []byte {
	order := byteOrder(n.BigEndian)
	body := order.AppendUint16(order.AppendUint16(order.AppendUint32(nil, 0x1a2b3c4d), 1), 0)
	return n.Block(0x0a0d0d0a, order.AppendUint64(body, 1<<64-1))
}

func (n Pcapng) option(code uint16, value []byte) []byte {
	order := byteOrder(n.BigEndian)
	return append(order.AppendUint16(order.AppendUint16(nil, code), uint16(len(value))), padded(value)...)
}

// Interface returns an interface description block.
func (n Pcapng) Interface(port Interface) []byte {
	order := byteOrder(n.BigEndian)
	body := order.AppendUint32(order.AppendUint16(order.AppendUint16(nil, port.Link), 0), port.Snaplen)
	body = append(body, n.option(2, []byte("port0"))...)
	if port.Resolution != nil {
		body = append(body, n.option(9, []byte{*port.Resolution})...)
	}
	if port.Offset != 0 {
		body = append(body, n.option(14, order.AppendUint64(nil, uint64(port.Offset)))...)
	}
	return n.Block(1, append(body, n.option(0, nil)...))
}

// ticks is a time in the interface's units, rounded down.
func (i Interface) ticks(at time.Time) uint64 {
	base, exponent := int64(10), int64(6)
	if i.Resolution != nil {
		exponent = int64(*i.Resolution & 0x7f)
		if *i.Resolution&0x80 != 0 {
			base = 2
		}
	}
	ticks := new(big.Int).Exp(big.NewInt(base), big.NewInt(exponent), nil)
	ticks.Mul(ticks, big.NewInt(int64(at.Sub(time.Unix(i.Offset, 0)))))
	return ticks.Div(ticks, big.NewInt(1e9)).Uint64()
}

func (n Pcapng) packetBody(start []byte, port Interface, r Record) []byte {
	ticks := port.ticks(r.Time)
	body := appendWords(start, byteOrder(n.BigEndian), uint32(ticks>>32), uint32(ticks), uint32(len(r.Frame)), uint32(len(r.Frame)+r.Lost))
	return slices.Concat(body, padded(r.Frame), n.option(1, []byte("a comment")), n.option(0, nil))
}

// Enhanced returns an enhanced packet block on the section's interface id.
func (n Pcapng) Enhanced(id int, port Interface, r Record) []byte {
	return n.Block(6, n.packetBody(byteOrder(n.BigEndian).AppendUint32(nil, uint32(id)), port, r))
}

// Obsolete returns a packet block of the kind that Enhanced replaced.
func (n Pcapng) Obsolete(id int, port Interface, r Record) []byte {
	order := byteOrder(n.BigEndian)
	const drops = 7
	return n.Block(2, n.packetBody(order.AppendUint16(order.AppendUint16(nil, uint16(id)), drops), port, r))
}

// Simple returns a simple packet block, which has no time and is on interface 0.
func (n Pcapng) Simple(r Record) []byte {
	return n.Block(3, append(byteOrder(n.BigEndian).AppendUint32(nil, uint32(len(r.Frame)+r.Lost)), r.Frame...))
}

// ERF is Endace's format, for Ethernet frames. A file is records joined together.
type ERF struct{ Extensions int }

// Append adds a record to file.
func (e ERF) Append(file []byte, r Record) []byte {
	const ethernet, more, varyingLength = 2, 0x80, 4
	file = appendWords(file, le, uint32(uint64(r.Time.Nanosecond())<<32/1e9), uint32(r.Time.Unix()))
	file = append(file, ethernet|byte(bitIf(e.Extensions > 0, more)), varyingLength)
	file = be.AppendUint16(file, uint16(16+8*e.Extensions+2+len(r.Frame)))
	file = be.AppendUint32(file, uint32(len(r.Frame)+r.Lost))
	for left := e.Extensions - 1; left >= 0; left-- {
		file = append(file, 16|byte(bitIf(left > 0, more)), 0, 0, 0, 0, 0, 0, 0)
	}
	return append(append(file, 0, 0), r.Frame...)
}

// Bytes returns a whole file.
func (e ERF) Bytes(records ...Record) (file []byte) {
	for _, record := range records {
		file = e.Append(file, record)
	}
	return file
}

// Snoop is Solaris's format, for Ethernet frames.
type Snoop struct{}

// Append adds a record to file.
func (Snoop) Append(file []byte, r Record) []byte {
	frame := padded(r.Frame)
	return append(appendWords(file, be, uint32(len(r.Frame)+r.Lost), uint32(len(r.Frame)), uint32(24+len(frame)), 0,
		uint32(r.Time.Unix()), uint32(r.Time.Nanosecond()/1000)), frame...)
}

// Bytes returns a whole file.
func (s Snoop) Bytes(records ...Record) []byte {
	file := appendWords([]byte("snoop\x00\x00\x00"), be, 2, 4)
	for _, record := range records {
		file = s.Append(file, record)
	}
	return file
}
