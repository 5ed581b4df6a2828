package loop

import (
	"encoding/binary"
	"math/bits"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// An Encoding is a way to store a number in a field.
type Encoding struct {
	// Add adds that many of the edit's steps to the field.
	Add func(e *Edit, field []byte, passes uint64)
	// Apply, if it is set, is called instead. It is for several fields far apart, and adds what it does to change.
	Apply func(e *Edit, change frame.Change, payload []byte, passes uint64) frame.Change
}

// These are the encodings of plain numbers, which wrap.
var (
	BigEndian    = &Encoding{Add: func(e *Edit, field []byte, passes uint64) { addBigEndian(field, e.Step*passes) }}
	LittleEndian = &Encoding{Add: func(e *Edit, field []byte, passes uint64) { AddLittleEndian(field, e.Step*passes) }}
)

// These are for a number that has only the bits of the edit's Mask.
var someBitsBigEndian, someBitsLittleEndian = someBitsEncoding(false), someBitsEncoding(true)

func someBitsEncoding(littleEndian bool) *Encoding {
	return &Encoding{Add: func(e *Edit, field []byte, passes uint64) {
		number := stream.Field{Width: len(field), LittleEndian: littleEndian, Bits: uint8(bits.OnesCount64(e.Mask)),
			Shift: uint8(bits.TrailingZeros64(e.Mask))}
		number.Add(field, e.Step*passes)
	}}
}

// An Occasion says when an edit is made.
type Occasion uint8

const (
	EachPass Occasion = iota
	Once              // when the stream is first stamped
	EachUnit          // for each Clock.Unit by which stamping moves the stream
	EachStep          // for each step by which a fault sets its source's clock wrong
)

// An Edit is what is added to one field on each occasion.
type Edit struct {
	When          Occasion
	Encoding      *Encoding
	Offset, Width int32  // in bytes
	Step          uint64 // for a time: the whole periods
	// A time also has a fraction, which carries at modulus.
	Fraction, Modulus uint64
	Period            uint64 // in seconds
	Mask              uint64
}

// On returns the same edit for another occasion.
func (e Edit) On(when Occasion) Edit {
	e.When = when
	return e
}

func (e *Edit) End() int { return int(e.Offset + e.Width) }

// Carry advances the fraction of a time, and says by how many seconds the rest
// grows. Those wrap, as every seconds field does.
func (e *Edit) Carry(fraction, passes uint64) (newFraction, seconds uint64) {
	high, low := bits.Mul64(e.Fraction, passes)
	low, overflow := bits.Add64(low, fraction, 0)
	high += overflow
	periods := e.Step * passes
	if high != 0 || low >= e.Modulus {
		var carried uint64
		carried, low = bits.Div64(high%e.Modulus, low, e.Modulus)
		periods += carried
	}
	return low, periods * e.Period
}

func addBigEndian(field []byte, n uint64) {
	for i := len(field) - 1; i >= 0 && n != 0; i-- {
		n += uint64(field[i])
		field[i] = byte(n)
		n >>= 8
	}
}

func AddLittleEndian(field []byte, n uint64) {
	if len(field) == 8 {
		binary.LittleEndian.PutUint64(field, binary.LittleEndian.Uint64(field)+n)
		return
	}
	for i := 0; i < len(field) && n != 0; i++ {
		n += uint64(field[i])
		field[i] = byte(n)
		n >>= 8
	}
}

// EditOf is the edit that adds step to a field.
func EditOf(f stream.Field, step uint64) Edit {
	e := Edit{Encoding: BigEndian, Offset: int32(f.Offset), Width: int32(f.Width), Step: step}
	partial := f.Bits != 0 && int(f.Bits) < 8*f.Width
	switch {
	case partial && f.LittleEndian:
		e.Encoding, e.Mask = someBitsLittleEndian, f.Most()<<f.Shift
	case partial:
		e.Encoding, e.Mask = someBitsBigEndian, f.Most()<<f.Shift
	case f.LittleEndian:
		e.Encoding = LittleEndian
	}
	return e
}
