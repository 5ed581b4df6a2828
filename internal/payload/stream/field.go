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

// A Range is the bytes [from, to) of a payload or a heap.
type Range struct{ From, To uint64 }
