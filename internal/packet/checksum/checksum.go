// Package checksum computes the sums of IP and UDP.
package checksum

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
	return bits.ReverseBytes16(Fold(sum))
}

// Fold adds the halves of a sum twice. Each rotation brings the carry round.
func Fold(sum uint64) uint16 {
	half := uint32((sum + bits.RotateLeft64(sum, 32)) >> 32)
	return uint16((half + bits.RotateLeft32(half, 16)) >> 16)
}
