package generate

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/udpreplay/udpreplay/internal/base/splitmix"
)

// noiseLevels is the size of a table of noise: 16 random bits pick an entry.
const noiseLevels = 1 << 16

// noise draws from a table that holds each value as often as a Gaussian gives it.
type noise struct {
	state uint64 // of the random numbers
	width uint64 // of an entry, in bits
	// An entry is one sample of 10 or 12 bits, or else two bytes in the order in which they are stored.
	table [noiseLevels]uint16
}

func newNoise(c *Coding, seed uint64) *noise {
	n := &noise{state: splitmix.Mix(seed), width: c.Bits}
	for i := range n.table {
		n.table[i] = uint16(c.code(c.deviation() * gaussian(i)))
		if c.Bits == 16 && c.BigEndian {
			n.table[i] = bits.ReverseBytes16(n.table[i])
		}
	}
	if c.Bits <= 8 {
		// Steps of the golden ratio spread the pairs evenly, so that neither byte tells of the other.
		const golden = 40503
		bytes := bytesOf(&n.table, c.Bits)
		for i := range n.table {
			n.table[i] = uint16(bytes[i])<<8 | uint16(bytes[uint16(i*golden)])
		}
		n.width = 16
	}
	return n
}

// gaussian is an entry of a table of noise whose deviation is 1.
func gaussian(entry int) float64 {
	return math.Sqrt2 * math.Erfinv(2*(float64(entry)+0.5)/noiseLevels-1)
}

// bytesOf gives each byte as many entries as its samples together would have.
func bytesOf(samples *[noiseLevels]uint16, width uint64) *[noiseLevels]uint8 {
	var share [256]float64 // of each sample's code
	for _, code := range samples {
		share[code] += 1.0 / noiseLevels
	}
	table, filled, sum := new([noiseLevels]uint8), 0, 0.0
	for value := range 256 {
		probability := 1.0
		for shift := uint64(0); shift < 8; shift += width {
			probability *= share[value>>shift&(1<<width-1)]
		}
		sum += probability
		for ; filled < min(int(math.Round(sum*noiseLevels)), noiseLevels); filled++ {
			table[filled] = uint8(value)
		}
	}
	return table
}

// fill makes four entries from each random number. Its loops store 8 bytes at a time, of
// which the next store overwrites any that are spare.
func (n *noise) fill(data []byte) {
	for rest := n.fillMost(data); len(rest) > 0; {
		var last [8]byte
		rest = rest[copy(rest, last[:8-len(n.fillMost(last[:]))]):]
	}
}

// fillMost returns the part that it has left, of under 8 bytes.
func (n *noise) fillMost(data []byte) []byte {
	state, width, words := n.state, n.width, &n.table
	if width == 16 {
		for ; len(data) >= 8; data, state = data[8:], state+1 {
			r := splitmix.At(0, state)
			binary.LittleEndian.PutUint64(data, uint64(words[uint16(r)])|uint64(words[uint16(r>>16)])<<16|
				uint64(words[uint16(r>>32)])<<32|uint64(words[r>>48])<<48)
		}
	} else { // multiplying is quicker than shifting by a variable
		next, spare := uint64(1)<<width, uint64(1)<<(64-4*width)
		for ; len(data) >= 8; data, state = data[width/2:], state+1 {
			r := splitmix.At(0, state)
			packed := ((uint64(words[uint16(r)])*next+uint64(words[uint16(r>>16)]))*next+uint64(words[uint16(r>>32)]))*next +
				uint64(words[r>>48])
			binary.BigEndian.PutUint64(data, packed*spare)
		}
	}
	n.state = state
	return data
}
