package pcap

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"time"
)

const (
	pcapHeaderSize   = 24
	recordHeaderSize = 16
)

var be, le = binary.BigEndian, binary.LittleEndian

// A byteOrder is true for big-endian. Unlike a binary.ByteOrder, it is inlined.
type byteOrder bool

func (big byteOrder) uint16(data []byte) uint16 {
	if big {
		return be.Uint16(data)
	}
	return le.Uint16(data)
}

func (big byteOrder) uint32(data []byte) uint32 {
	word := le.Uint32(data)
	if big {
		return bits.ReverseBytes32(word)
	}
	return word
}

func (big byteOrder) uint32Pair(data []byte) (first, second uint32) {
	words := le.Uint64(data)
	if big {
		words = bits.RotateLeft64(bits.ReverseBytes64(words), 32)
	}
	return uint32(words), uint32(words >> 32)
}

func (big byteOrder) uint64(data []byte) uint64 {
	if big {
		return be.Uint64(data)
	}
	return le.Uint64(data)
}

// A dialect is what the magic number of a classic pcap file says.
type dialect struct {
	name       string
	headerSize int   // of a record
	tickNanos  int64 // the unit of a timestamp's fraction
}

var dialects = map[uint32]dialect{
	0xa1b2c3d4: {"pcap", recordHeaderSize, 1000},
	0xa1b23c4d: {"pcap", recordHeaderSize, 1},
	0xa1b2cd34: {"modified pcap", recordHeaderSize + 8, 1000},
}

// dialectOf reads the magic number with which data begins.
func dialectOf(data []byte) (form dialect, order byteOrder, known bool) {
	_, isBig := dialects[be.Uint32(data)]
	order = byteOrder(isBig)
	form, known = dialects[order.uint32(data)]
	return form, order, known
}

// errNextFile says that another file's header stands in place of a record.
var errNextFile = errors.New("another file begins")

// readPcap reads the classic format, also several files that cat has joined.
func (r *fileReader) readPcap() error {
	for {
		form, order, _ := dialectOf(r.rest)
		r.file.Format = form.name
		if !r.need(pcapHeaderSize) {
			return r.endedInHeader()
		}
		// The snaplen means nothing: real files have 0 there, or records that are longer.
		link := linkType(order.uint32(r.rest[20:])) // the upper half tells of an FCS
		r.declareLink(link)
		r.record.link = link
		r.rest = r.rest[pcapHeaderSize:]
		if err := r.readRecords(form, order); !errors.Is(err, errNextFile) {
			return err
		}
	}
}

func (r *fileReader) readRecords(form dialect, order byteOrder) error {
	for r.need(form.headerSize) {
		header := r.rest[:recordHeaderSize]
		seconds, fraction := order.uint32Pair(header[:8])
		captured, original := order.uint32Pair(header[8:])
		if captured > maxRecord {
			return damagef(r.offset(), "a record claims %d bytes", captured)
		} else if captured|original == 0 { // as in a file's header, which has two unused words here
			if seconds|fraction == 0 {
				return r.zerosOr(0, false, "there are zeros in place of a record")
			} else if _, _, known := dialectOf(header); known {
				return errNextFile
			}
		}
		size := form.headerSize + int(captured)
		if !r.dataFollows(size) {
			if err := r.needRecord(size, int(captured)); err != nil {
				return err
			}
		}
		r.record.frame, r.rest = r.rest[form.headerSize:size], r.rest[size:]
		r.record.snapped = captured < original
		r.record.at = time.Unix(int64(seconds), int64(fraction)*form.tickNanos)
		if err := r.emit(); err != nil {
			return err
		}
	}
	return r.ended("inside a record's header", true)
}
