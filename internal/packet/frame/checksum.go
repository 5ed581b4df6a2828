package frame

import (
	"encoding/binary"
	"math/bits"
)

// Sum is the one's complement sum of data as big-endian 16-bit words (RFC 1071).
func Sum(data []byte) uint16 {
	// The sum is the same in either byte order, but for a swap at the end.
	le := binary.LittleEndian
	var sum, carry uint64
	for ; len(data) >= 64; data = data[64:] {
		sum, carry = bits.Add64(sum, le.Uint64(data), 0)
		sum, carry = bits.Add64(sum, le.Uint64(data[8:]), carry)
		sum, carry = bits.Add64(sum, le.Uint64(data[16:]), carry)
		sum, carry = bits.Add64(sum, le.Uint64(data[24:]), carry)
		sum, carry = bits.Add64(sum, le.Uint64(data[32:]), carry)
		sum, carry = bits.Add64(sum, le.Uint64(data[40:]), carry)
		sum, carry = bits.Add64(sum, le.Uint64(data[48:]), carry)
		sum, carry = bits.Add64(sum, le.Uint64(data[56:]), carry)
		sum, carry = bits.Add64(sum, 0, carry)
		sum += carry
	}
	sum = sum>>32 + sum&0xffffffff
	for ; len(data) >= 4; data = data[4:] {
		sum += uint64(le.Uint32(data))
	}
	for i, b := range data {
		sum += uint64(b) << (8 * i)
	}
	return bits.ReverseBytes16(fold(sum))
}

// fold adds the halves of a sum twice. Each rotation brings the carry round.
func fold(sum uint64) uint16 {
	half := uint32((sum + bits.RotateLeft64(sum, 32)) >> 32)
	return uint16((half + bits.RotateLeft32(half, 16)) >> 16)
}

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
	checksum := ^fold(sum)
	if checksum == 0 {
		checksum = 0xffff // zero means that there is none
	}
	binary.BigEndian.PutUint16(field, checksum)
}
