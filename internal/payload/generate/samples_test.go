package generate

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"math/cmplx"
	"testing"
)

var codings = []Coding{
	{Bits: 1, OffsetBinary: true, MidRise: true}, {Bits: 2, OffsetBinary: true, MidRise: true}, {Bits: 4, OffsetBinary: true},
	{Bits: 16, OffsetBinary: true, MidRise: true}, {Bits: 1, MidRise: true}, {Bits: 2, MidRise: true},
	{Bits: 4, BigEndian: true}, {Bits: 8}, {Bits: 10, BigEndian: true}, {Bits: 12, BigEndian: true}, {Bits: 16},
	{Bits: 16, BigEndian: true},
}

// decode reads bit by bit, into quantiser steps.
func decode(c Coding, data []byte) (values []float64) {
	width := int(c.Bits)
	for at := 0; at+width <= 8*len(data); at += width {
		code := 0
		for i := range width {
			if bit := at + i; c.BigEndian {
				code = code<<1 | int(data[bit/8]>>(7-bit%8)&1)
			} else {
				code |= int(data[bit/8]>>(bit%8)&1) << i
			}
		}
		value := float64(code - code>>(width-1)<<width)
		if c.OffsetBinary {
			value = float64(code - 1<<(width-1))
		}
		if c.MidRise {
			value += 0.5
		}
		values = append(values, value)
	}
	return values
}

// packets makes 100 steps of 480 samples, at 48 kHz.
func packets(t *testing.T, c Coding, data Data) (all []byte, tone float64) {
	t.Helper()
	plan := &Plan{Step: big.NewRat(1, 100), Steps: 100, Coding: c, SampleRate: big.NewRat(48000, 1), Samples: 480}
	plan.Coding.Lanes = max(c.Lanes, 1)
	samples, err := newSamples(plan, &data, nil)
	if err != nil {
		t.Fatal(err)
	}
	size := 480 * c.Bits * max(c.Lanes, 1) / 8
	if c.Complex {
		size *= 2
	}
	for step := range plan.Steps {
		all = samples.Append(all, size, Place{Step: step})
	}
	if samples.tone != nil {
		tone = samples.tone.hertz
	}
	return all, tone
}

func TestNoiseIsWhiteAndGaussian(t *testing.T) {
	for _, c := range codings {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			data, _ := packets(t, c, Data{})
			values, deviation := decode(c, data), c.deviation()
			n, edge := float64(len(values)), math.Floor(deviation)
			if c.Bits == 1 {
				edge = 0
			} else if !c.MidRise {
				edge += 0.5
			}
			var sum, power, beyond float64
			var lagged [8]float64
			for i, v := range values {
				sum, power = sum+v, power+v*v
				if v > edge {
					beyond++
				}
				for lag := range lagged {
					lagged[lag] += v * values[(i+lag+1)%len(values)]
				}
			}
			if want := math.Erfc(edge/deviation/math.Sqrt2) / 2; math.Abs(beyond/n-want) > 0.01 || math.Abs(sum/n) > 0.02*deviation {
				t.Errorf("the mean is %g, and %g lie above %g, want %g", sum/n, beyond/n, edge, want)
			}
			for lag, product := range lagged {
				if math.Abs(product/power) > 0.02 {
					t.Errorf("samples %d apart correlate by %g", lag+1, product/power)
				}
			}
			again, _ := packets(t, c, Data{})
			if other, _ := packets(t, c, Data{Seed: 1}); !bytes.Equal(data, again) || bytes.Equal(data[:64], other[:64]) {
				t.Error("the noise does not depend on the seed alone")
			}
		})
	}
}

func TestAToneHasItsPowerAtItsFrequency(t *testing.T) {
	for _, c := range codings {
		for _, hertz := range []float64{1234, -7001} {
			c.Lanes, c.Complex = 2, hertz < 0
			data, tone := packets(t, c, Data{tones: []*term{{hertz: hertz + 0.2}}})
			values, stride := decode(c, data), 2
			if c.Complex {
				stride = 4
			}
			var (
				amplitude complex128
				power     float64
			)
			for i := range 48000 { // the second lane
				sample := complex(values[i*stride+stride/2], 0)
				if c.Complex {
					sample += complex(0, values[i*stride+3])
				}
				amplitude += sample * cmplx.Rect(1, -2*math.Pi*hertz*float64(i)/48000)
				power += real(sample * cmplx.Conj(sample))
			}
			least := map[uint64]float64{1: 0.8, 2: 0.9, 4: 0.99}[c.Bits]
			share := math.Pow(cmplx.Abs(amplitude), 2) / 48000 / power * 4 / float64(stride)
			if tone != hertz || share < least || least == 0 && share < 0.999 {
				t.Errorf("%+v: the tone of %g Hz has %g of the power at %g Hz", c, tone, share, hertz)
			}
		}
	}
}
