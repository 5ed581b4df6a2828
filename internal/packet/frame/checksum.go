package frame

import (
	"encoding/binary"
	"math/bits"

	"github.com/udpreplay/udpreplay/internal/packet/checksum"
)

// Sum is checksum.Sum.
func Sum(data []byte) uint16 { return checksum.Sum(data) }

// A Change is what some changes to a payload add to its one's complement sum (RFC 1624).
type Change uint64

// With adds that the bytes at an offset changed. It takes their Sums, or the bytes
// themselves as big-endian numbers of 16, 32 or 64 bits.
func (c Change) With(offset int, before, after uint64) Change {
	difference, borrow := bits.Sub64(after, before, 0)
	sum, carry := bits.Add64(uint64(c), bits.RotateLeft64(difference-borrow, offset&1*8), 0)
	return Change(sum + carry)
}

// Amend corrects a UDP checksum.
func (c Change) Amend(field *[2]byte) {
	sum, carry := bits.Add64(uint64(c), uint64(^binary.BigEndian.Uint16(field[:])), 0)
	putUDPChecksum(field[:], sum+carry)
}

func putUDPChecksum(field []byte, sum uint64) {
	value := ^checksum.Fold(sum)
	if value == 0 {
		value = 0xffff // zero means that there is none
	}
	binary.BigEndian.PutUint16(field, value)
}
