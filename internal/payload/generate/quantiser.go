package generate

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/udpreplay/udpreplay/internal/base/splitmix"
)

// A level is a code in offset binary plus levelBias, so that values just out of range are positive too.
const levelBias = 126

// A quantiser adds each antenna's own noise to values, and stores them as Coding.code does, but faster.
type quantiser struct {
	coding          Coding
	state           uint64               // of the random numbers
	noise           [noiseLevels]float32 // it also raises a value, so that its whole part is a level
	lowest, highest int32                // levels
	clipped         uint64

	// Four codes make a word: each is multiplied by its place, and the signs are flipped.
	places      [4]uint64
	signs       uint64
	coarse      [4][256]uint8 // for 1 or 2 bits: each level's part of a word
	coarseNoise [256]float32

	packed []byte
}

func newQuantiser(c Coding, share float64, seed uint64) *quantiser {
	q := &quantiser{coding: c, state: splitmix.Mix(seed), lowest: levelBias, highest: levelBias + 1<<c.Bits - 1,
		places: [4]uint64{1, 1 << c.Bits, 1 << (2 * c.Bits), 1 << (3 * c.Bits)}}
	zero := float64(levelBias + uint64(1)<<(c.Bits-1))
	if !c.MidRise {
		zero, q.lowest = zero+0.5, q.lowest+1
	}
	for i := range q.noise {
		q.noise[i] = float32(zero + math.Sqrt(share)*c.deviation()*gaussian(i))
	}
	for i := range q.coarseNoise {
		q.coarseNoise[i] = q.noise[i<<8+128]
	}
	if c.BigEndian {
		slices.Reverse(q.places[:])
	}
	for i, place := range q.places {
		if !c.OffsetBinary {
			q.signs |= place << (c.Bits - 1)
		}
		for level := range q.coarse[i] {
			q.coarse[i][level] = uint8(uint64(min(max(int32(level), q.lowest), q.highest)-levelBias)*place ^ q.signs&(place<<(c.Bits-1)))
		}
	}
	return q
}

func (q *quantiser) pack(data []byte, values []float32) {
	const group = 8 // values, which fill whole bytes at any width
	values = append(values, make([]float32, -len(values)&(group-1))...)
	q.packed = resize(q.packed, uint64(len(values))*2+8)
	if q.coding.Bits <= 2 {
		q.packCoarse(q.packed[:len(values)/4], values)
	} else {
		q.packFine(q.packed, values)
	}
	q.state += uint64(len(values) / 4)
	copy(data, q.packed)
}

// packCoarse needs only a byte of randomness for each value. It counts no clipping, since 1
// and 2 bits are meant to saturate.
func (q *quantiser) packCoarse(words []byte, values []float32) {
	state, noise, part := q.state, &q.coarseNoise, &q.coarse
	for i := 0; i < len(words)-1; i, state = i+2, state+1 {
		v, r := (*[8]float32)(values[4*i:]), splitmix.At(0, state)
		words[i] = part[0][uint8(int32(v[0]+noise[uint8(r)]))] | part[1][uint8(int32(v[1]+noise[uint8(r>>8)]))] |
			part[2][uint8(int32(v[2]+noise[uint8(r>>16)]))] | part[3][uint8(int32(v[3]+noise[uint8(r>>24)]))]
		words[i+1] = part[0][uint8(int32(v[4]+noise[uint8(r>>32)]))] | part[1][uint8(int32(v[5]+noise[uint8(r>>40)]))] |
			part[2][uint8(int32(v[6]+noise[uint8(r>>48)]))] | part[3][uint8(int32(v[7]+noise[r>>56]))]
	}
	for i := 0; q.coding.Bits == 1 && i < len(words)/2; i++ {
		words[i] = words[2*i] | words[2*i+1]<<4
	}
}

// packFine stores 8 bytes at a time, of which the next store overwrites any that are spare.
func (q *quantiser) packFine(data []byte, values []float32) {
	for state := q.state; len(values) >= 4; state, values, data = state+1, values[4:], data[q.coding.Bits/2:] {
		r := splitmix.At(0, state)
		a, b := int32(values[0]+q.noise[uint16(r)]), int32(values[1]+q.noise[uint16(r>>16)])
		c, d := int32(values[2]+q.noise[uint16(r>>32)]), int32(values[3]+q.noise[r>>48])
		if min(a, b, c, d) < q.lowest || max(a, b, c, d) > q.highest {
			a, b, c, d = q.clip(a), q.clip(b), q.clip(c), q.clip(d)
		}
		word := q.signs ^ (uint64(a-levelBias)*q.places[0] + uint64(b-levelBias)*q.places[1] +
			uint64(c-levelBias)*q.places[2] + uint64(d-levelBias)*q.places[3])
		if q.coding.BigEndian {
			binary.BigEndian.PutUint64(data, word<<((64-4*q.coding.Bits)&63))
		} else {
			binary.LittleEndian.PutUint64(data, word)
		}
	}
}

func (q *quantiser) clip(level int32) int32 {
	clipped := min(max(level, q.lowest), q.highest)
	if clipped != level {
		q.clipped++
	}
	return clipped
}
