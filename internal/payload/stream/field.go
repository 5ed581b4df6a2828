package stream

import "math"

// A Field is an unsigned number in a payload.
type Field struct {
	Offset, Width int // in bytes
	LittleEndian  bool
	// Bits, if it is not 0, says that the number is only the lowest so many of those bytes.
	Bits uint8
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
func (f Field) Get(payload []byte) uint64 { return f.whole(payload) & f.Most() }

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
		n = f.whole(payload)&^f.Most() | n&f.Most()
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

// Edit is the edit that adds step to the field.
func (f Field) Edit(step uint64) Edit {
	e := Edit{Encoding: BigEndian, Offset: int32(f.Offset), Width: int32(f.Width), Step: step}
	partial := f.Bits != 0 && int(f.Bits) < 8*f.Width
	switch {
	case partial && f.LittleEndian:
		e.Encoding, e.Modulus = lowBitsLittleEndian, 1<<f.Bits
	case partial:
		e.Encoding, e.Modulus = lowBitsBigEndian, 1<<f.Bits
	case f.LittleEndian:
		e.Encoding = LittleEndian
	}
	return e
}
