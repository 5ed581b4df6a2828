package format

import (
	"bytes"
	"encoding/binary"
)

// A long cell has a trailer, which may end with Reed-Solomon parity of all before it: 16
// bytes in DVB (EN 300 421), or 8 in ISDB-T (ARIB STD-B31).
var dvbParity, isdbParity = newParityCode(16), newParityCode(8)

// A parityCode divides by the polynomial whose roots are the first powers of 2 in GF(256).
type parityCode struct {
	size int
	// multiples has each multiple of that polynomial, without its leading term, from the top byte down.
	multiples [256][2]uint64
}

func newParityCode(size int) *parityCode {
	generator, root := []byte{1}, byte(1)
	for range size {
		generator = append(generator, 0)
		for i := len(generator) - 1; i > 0; i-- {
			generator[i] ^= galoisProduct(generator[i-1], root)
		}
		root = galoisProduct(root, 2)
	}
	code := &parityCode{size: size}
	for factor := range code.multiples {
		for i, term := range generator[1:] {
			code.multiples[factor][i/8] |= uint64(galoisProduct(byte(factor), term)) << (56 - i%8*8)
		}
	}
	return code
}

// galoisProduct is modulo x^8 + x^4 + x^3 + x^2 + 1.
func galoisProduct(a, b byte) (product byte) {
	for ; b != 0; b >>= 1 {
		product ^= a * (b & 1)
		a = a<<1 ^ a>>7*0x1d
	}
	return product
}

// of gives a long cell's parity in its first bytes.
func (c *parityCode) of(long []byte) (parity [16]byte) {
	var high, low uint64
	for _, b := range long[:longCellSize-c.size] {
		multiple := &c.multiples[b^byte(high>>56)]
		high, low = (high<<8|low>>56)^multiple[0], low<<8^multiple[1]
	}
	binary.BigEndian.PutUint64(parity[:], high)
	binary.BigEndian.PutUint64(parity[8:], low)
	return parity
}

func (c *parityCode) set(long []byte) {
	parity := c.of(long)
	copy(long[longCellSize-c.size:longCellSize], parity[:])
}

// parityCodeOf is nil if the trailer holds something else.
func parityCodeOf(long []byte) *parityCode {
	for _, code := range []*parityCode{dvbParity, isdbParity} {
		if parity := code.of(long); bytes.Equal(parity[:code.size], long[longCellSize-code.size:longCellSize]) {
			return code
		}
	}
	return nil
}
