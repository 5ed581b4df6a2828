package stream

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
)

// A Field is an unsigned number in a payload.
type Field struct {
	Offset, Width int // in bytes
	LittleEndian  bool
	// Bits, if it is not 0, says that the number is only so many bits of those bytes, from bit Shift up.
	Bits, Shift uint8
}

// MaxPayload is the longest that UDP's length field allows.
const MaxPayload = 65527

var fieldSyntax = regexp.MustCompile(`^u(8|16|24|32|40|48|56|64)(be|le)?@(-?)(\w+)(?::(\d\d?)(?:-(\d\d?))?)?$`)

// ParseField reads u32le@12, or u32le@12:0-23 for some of its bits. If fromEnd allows it, the offset may be negative.
func ParseField(text string, fromEnd bool) (Field, error) {
	parts := fieldSyntax.FindStringSubmatch(text)
	if parts == nil || parts[2] == "" && parts[1] != "8" || parts[3] != "" && !fromEnd {
		return Field{}, errors.New("a number is a width (u8 to u64, in whole bytes), be or le, @OFFSET and any :BITS, as in u32le@12:0-23")
	}
	width, _ := strconv.Atoi(parts[1])
	f := Field{Width: width / 8, LittleEndian: parts[2] == "le"}
	offset, err := ParseNumber(parts[4])
	if most := uint64(MaxPayload - f.Width); err != nil || offset > most {
		return Field{}, fmt.Errorf("offset: want a whole number from 0 to %d", most)
	}
	f.Offset = int(offset)
	if parts[3] != "" {
		f.Offset = -f.Offset
		if f.End() > 0 {
			return Field{}, fmt.Errorf("offset: from the end, it is at most -%d", f.Width)
		}
	}
	if parts[5] == "" {
		return f, nil
	}
	low, _ := strconv.Atoi(parts[5])
	high, _ := strconv.Atoi(cmp.Or(parts[6], parts[5]))
	if high < low || high >= width {
		return Field{}, fmt.Errorf("bits: want a rising range within 0-%d, where 0 is the lowest", width-1)
	}
	f.Bits, f.Shift = uint8(high-low+1), uint8(low)
	return f, nil
}

// End is the offset of the byte after the field.
func (f Field) End() int { return f.Offset + f.Width }

// Most is the highest number that fits.
func (f Field) Most() uint64 {
	if f.Bits != 0 {
		return LowBits(math.MaxUint64, f.Bits)
	}
	return LowBits(math.MaxUint64, uint8(8*f.Width))
}

// Get reads the number from a payload that is long enough.
func (f Field) Get(payload []byte) uint64 { return f.whole(payload) >> f.Shift & f.Most() }

func (f Field) whole(payload []byte) (n uint64) {
	for i, b := range payload[f.Offset:f.End()] {
		if f.LittleEndian {
			n |= uint64(b) << (8 * i)
		} else {
			n = n<<8 | uint64(b)
		}
	}
	return n
}

// Set stores as many of n's low bits as fit.
func (f Field) Set(payload []byte, n uint64) {
	if f.Bits != 0 {
		n = f.whole(payload)&^(f.Most()<<f.Shift) | n&f.Most()<<f.Shift
	}
	for i := range f.Width {
		at := f.End() - 1 - i
		if f.LittleEndian {
			at = f.Offset + i
		}
		payload[at] = byte(n >> (8 * i))
	}
}

// Add adds to the number, which wraps.
func (f Field) Add(payload []byte, n uint64) { f.Set(payload, f.Get(payload)+n) }

// A Range is the bytes [from, to) of a payload or a heap.
type Range struct{ From, To uint64 }
