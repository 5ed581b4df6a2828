package generate

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"
)

func TestTheQuantiserStoresWhatTheCodingSays(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, c := range codings {
		values, half := make([]float32, 4000), float64(uint64(1)<<(c.Bits-1))
		got, want := make([]byte, 500*c.Bits), make([]byte, 500*c.Bits)
		packer, clipped := bitPacker{data: want, bigEndian: c.BigEndian}, uint64(0)
		for i := range values {
			value := float64(random.IntN(int(16*half)))/4 - 2*half + 0.125
			values[i] = float32(value)
			packer.put(c.code(value), c.Bits)
			if c.Bits > 2 && (c.MidRise && math.Abs(value) > half || !c.MidRise && math.Abs(value) > half-0.5) {
				clipped++
			}
		}
		q := newQuantiser(c, 0, 0)
		q.pack(got, values)
		if !bytes.Equal(got, want) || q.clipped != clipped {
			t.Errorf("%+v: %d clipped, want %d, in %.16x, want %.16x", c, q.clipped, clipped, got, want)
		}
	}
}

func TestAnAntennasOwnNoiseIsLikePlainNoise(t *testing.T) {
	for _, c := range codings {
		plain, _ := packets(t, c, Data{})
		own, q := make([]byte, len(plain)), newQuantiser(c, 1, 0)
		for half := range 2 {
			q.pack(own[half*len(own)/2:][:len(own)/2], make([]float32, 24000))
		}
		var power, plainPower, neighbours, halves float64
		values := decode(c, own)
		for i, v := range decode(c, plain) {
			power, plainPower = power+values[i]*values[i], plainPower+v*v
			neighbours, halves = neighbours+values[i]*values[(i+1)%48000], halves+values[i]*values[(i+24000)%48000]
		}
		if math.Abs(power/plainPower-1) > 0.03 || math.Abs(neighbours/power) > 0.02 || math.Abs(halves/power) > 0.03 {
			t.Errorf("%+v: it has %.3f of the power, and correlates by %.3f and %.3f", c, power/plainPower, neighbours/power, halves/power)
		}
	}
}
