package stream

import (
	"encoding/binary"
	"math/bits"

	"github.com/udpreplay/udpreplay/internal/frame"
)

type editKind uint8

const (
	noEdit editKind = iota
	bigEndianEdit
	littleEndianEdit
	vdifTimeEdit
	codifTimeEdit
	psrTimeEdit
)

// An edit is what one pass adds to one field.
type edit struct {
	kind          editKind
	offset, width int32  // in bytes
	step          uint64 // for a time: the whole periods
	// A time also has a fraction, which carries at modulus.
	fraction, modulus uint64
	period            uint64 // in seconds
}

func (e *edit) end() int { return int(e.offset + e.width) }

// applySummed is apply, and gives the checksum of the bytes around the field before and after.
func (e *edit) applySummed(payload []byte, passes uint64) (before, after uint16) {
	changing := payload[e.offset&^1 : e.end()]
	before = frame.Sum(changing)
	e.apply(payload, passes)
	return before, frame.Sum(changing)
}

func (e *edit) apply(payload []byte, passes uint64) {
	field := payload[e.offset:e.end()]
	switch e.kind {
	case bigEndianEdit:
		addBigEndian(field, e.step*passes)
	case littleEndianEdit:
		addLittleEndian(field, e.step*passes)
	case vdifTimeEdit:
		advanceVDIFTime(e, field, passes)
	case codifTimeEdit:
		advanceCODIFTime(e, field, passes)
	case psrTimeEdit:
		advancePSRTime(e, field, passes)
	}
}

// carry advances the fraction of a time, and says by how many seconds the rest
// grows. Those wrap, as every seconds field does.
func (e *edit) carry(fraction, passes uint64) (newFraction, seconds uint64) {
	high, low := bits.Mul64(e.fraction, passes)
	low, overflow := bits.Add64(low, fraction, 0)
	high += overflow
	periods := e.step * passes
	if high != 0 || low >= e.modulus {
		var carried uint64
		carried, low = bits.Div64(high%e.modulus, low, e.modulus)
		periods += carried
	}
	return low, periods * e.period
}

func addBigEndian(field []byte, n uint64) {
	if len(field) == 8 {
		binary.BigEndian.PutUint64(field, binary.BigEndian.Uint64(field)+n)
		return
	}
	for i := len(field) - 1; i >= 0 && n != 0; i-- {
		n += uint64(field[i])
		field[i] = byte(n)
		n >>= 8
	}
}

func addLittleEndian(field []byte, n uint64) {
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
