package described

import (
	"math/bits"
	"slices"
)

// A crc is a check value over some bytes: a CRC, or with no polynomial their sum.
type crc struct {
	at             field
	from, to       int   // negative from the end; to is 0 for the end
	order          []int // if it is not nil, the offsets of the bytes instead
	initial, final uint64
	reflected      bool
	optional       bool // some senders leave it out
	isSum          bool
	table          [256]uint64
}

func (c *crc) setPolynomial(polynomial uint64) {
	width := c.at.bits()
	if c.reflected {
		polynomial, c.initial = bits.Reverse64(polynomial)>>(64-width), bits.Reverse64(c.initial)>>(64-width)
	}
	for i := range c.table {
		n := uint64(i)
		if !c.reflected {
			n <<= width - 8
		}
		for range 8 {
			if c.reflected {
				n = n>>1 ^ n&1*polynomial
			} else {
				n = (n<<1 ^ n>>(width-1)*polynomial) & c.at.mask
			}
		}
		c.table[i] = n
	}
}

func (c *crc) update(register uint64, b byte) uint64 {
	switch {
	case c.isSum:
		return register + uint64(b)
	case c.reflected:
		return register>>8 ^ c.table[byte(register)^b]
	}
	return register<<8&c.at.mask ^ c.table[byte(register>>(c.at.bits()-8))^b]
}

func (c *crc) rangeIn(size int) (from, to int) {
	if from, to = c.from, c.to; from < 0 {
		from += size
	}
	if to <= 0 {
		to += size
	}
	return min(from, to), to
}

func (c *crc) of(payload []byte) uint64 {
	register := c.initial
	for _, at := range c.order {
		register = c.update(register, payload[at])
	}
	if c.order == nil {
		from, to := c.rangeIn(len(payload))
		for _, b := range payload[from:to] {
			register = c.update(register, b)
		}
	}
	return (register ^ c.final) & c.at.mask
}

func (c *crc) isRight(payload []byte) bool { return c != nil && c.of(payload) == c.at.get(payload) }

func (c *crc) write(payload []byte) { c.at.in(len(payload)).Set(payload, c.of(payload)) }

// A crcAmender keeps a crc right in payloads of one size, at a cost for each byte that changes.
type crcAmender struct {
	*crc
	at       field
	from, to int
	weights  []weight // for bytes ever further from the end of its range
}

// A weight is what it does to a CRC to flip any bits in the low and in the high half of one byte.
type weight [2][16]uint64

// amender extends weights, which is shared by all sizes.
func (c *crc) amender(size int, weights *[]weight) *crcAmender {
	a := &crcAmender{crc: c, at: c.at.in(size), to: len(c.order)}
	if c.order == nil {
		a.from, a.to = c.rangeIn(size)
	}
	for n := len(*weights); n < a.to-a.from && !c.isSum; n++ {
		var next weight
		for half := range next {
			for flipped := range next[half] {
				if n == 0 {
					next[half][flipped] = c.update(0, byte(flipped<<(4*half)))
				} else {
					next[half][flipped] = c.update((*weights)[n-1][half][flipped], 0)
				}
			}
		}
		*weights = append(*weights, next)
	}
	a.weights = *weights
	return a
}

// note adds to change what it does to the crc that the window at an offset has changed.
func (a *crcAmender) note(change uint64, offset int, before, after uint64) uint64 {
	for at := offset + window - 1; before != after; at, before, after = at-1, before>>8, after>>8 {
		flipped, place := uint8(before^after), at
		if flipped == 0 {
			continue
		}
		if a.order != nil {
			place = slices.Index(a.order, at)
		}
		switch {
		case place < a.from || place >= a.to:
		case a.isSum:
			change += after&0xff - before&0xff
		default:
			weight := &a.weights[a.to-1-place]
			change ^= weight[0][flipped&15] ^ weight[1][flipped>>4]
		}
	}
	return change
}

func (a *crcAmender) amended(payload []byte, change uint64) uint64 {
	if a.isSum {
		return (a.at.get(payload) ^ a.final + change) ^ a.final
	}
	return a.at.get(payload) ^ change
}
