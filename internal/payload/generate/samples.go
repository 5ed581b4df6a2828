package generate

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"math/cmplx"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

// A Coding says how samples are stored.
type Coding struct {
	Bits         uint64 // of a real sample, or of each part of a complex one: 1, 2, 4, 8, 10, 12 or 16
	OffsetBinary bool   // and not two's complement
	MidRise      bool   // zero lies between two codes
	// BigEndian packs from the top of each byte down. It is needed for 10 and 12 bits.
	BigEndian bool
	Complex   bool
	Lanes     uint64 // channels and polarisations that take turns, sample by sample
}

// Data says what the samples are. The zero Data is noise.
type Data struct {
	Zeros bool
	Tone  float64 // in Hz
	Seed  uint64
}

// Parse reads noise, zeros or tone=HZ.
func (d *Data) Parse(text string) error {
	d.Zeros, d.Tone = text == "zeros", 0
	if hertz, isTone := strings.CutPrefix(text, "tone="); isTone {
		magnitude, negative := strings.CutPrefix(hertz, "-")
		if d.Tone, _ = units.ParseRate(magnitude); negative {
			d.Tone = -d.Tone
		}
	}
	if text != "noise" && !d.Zeros && (d.Tone == 0 || math.IsNaN(d.Tone)) {
		return errors.New("want noise, zeros or tone=HZ, such as tone=1.5M")
	}
	return nil
}

// Samples makes the data of one packet after another.
type Samples struct {
	coding Coding
	zeros  bool
	// A tone has so many cycles in so many samples.
	cycles, period uint64
	noise          *noise // nil for a tone
}

func newSamples(plan *Plan, data Data) (_ *Samples, tone float64, _ error) {
	s := &Samples{coding: plan.Coding, zeros: data.Zeros}
	if data.Tone == 0 {
		s.noise = newNoise(&s.coding, data.Seed)
		return s, 0, nil
	}
	if plan.SampleRate == nil {
		return nil, 0, errors.New("these samples are spectra, not a time series, so they cannot hold a tone: use noise or zeros")
	}
	rate, _ := plan.SampleRate.Float64()
	lowest := 0.0
	if s.coding.Complex {
		lowest = -rate / 2
	}
	if data.Tone <= lowest || data.Tone >= rate/2 {
		return nil, 0, fmt.Errorf("the tone must lie between %.10g and %.10g Hz, at this sample rate", lowest, rate/2)
	}
	cycles := math.Round(data.Tone * plan.Seconds())
	if cycles == 0 {
		return nil, 0, fmt.Errorf("the capture is too short for one cycle of the tone: give --duration %.3gs or more", 1/math.Abs(data.Tone))
	}
	if s.period, s.cycles = plan.Steps*plan.Samples, uint64(math.Abs(cycles)); cycles < 0 {
		s.cycles = s.period - s.cycles
	}
	return s, cycles / plan.Seconds(), nil
}

// deviation is that of the noise, in quantiser steps. For 2 and 4 bits it is the one that loses least.
func (c *Coding) deviation() float64 {
	switch c.Bits {
	case 1, 2:
		return 1 / 0.9816
	case 4:
		return 1 / 0.3352
	}
	return float64(uint64(1)<<c.Bits) / 16
}

// code quantises a value that is in quantiser steps.
func (c *Coding) code(value float64) uint64 {
	half := float64(uint64(1) << (c.Bits - 1))
	level := min(max(math.Round(value), 1-half), half-1)
	if c.MidRise {
		level = min(max(math.Floor(value), -half), half-1)
	}
	if c.OffsetBinary {
		level += half
	}
	return uint64(int64(level)) & (1<<c.Bits - 1)
}

// Append adds so many bytes of samples. A tone begins at the sample of time numbered first.
func (s *Samples) Append(buffer []byte, bytes, first uint64) []byte {
	buffer = slices.Grow(buffer, int(bytes))[:len(buffer)+int(bytes)]
	switch data := buffer[len(buffer)-int(bytes):]; {
	case s.zeros:
		clear(data)
	case s.noise != nil:
		s.noise.fill(data)
	default:
		s.fillTone(data, first)
	}
	return buffer
}

// fillTone gives the tone as much power as the noise has.
func (s *Samples) fillTone(data []byte, first uint64) {
	c := &s.coding
	high, low := bits.Mul64(first, s.cycles)
	radians := 2 * math.Pi / float64(s.period)
	// Half a sample on, so that no real sample of a round frequency lies on a threshold.
	value := cmplx.Rect(math.Sqrt2*c.deviation(), radians*(float64(bits.Rem64(high, low, s.period))+float64(s.cycles)/2))
	turn := cmplx.Rect(1, radians*float64(s.cycles))
	packer := bitPacker{data: data, bigEndian: c.BigEndian}
	for ; len(packer.data) > 0; value *= turn {
		realPart, imaginaryPart := c.code(real(value)), c.code(imag(value))
		for range c.Lanes {
			if packer.put(realPart, c.Bits); c.Complex {
				packer.put(imaginaryPart, c.Bits)
			}
		}
	}
}

// A bitPacker fills data with codes, and drops any that do not fit.
type bitPacker struct {
	data        []byte // what is still to be filled
	bigEndian   bool
	held, count uint64 // bits that make no whole byte yet
}

func (p *bitPacker) put(code, width uint64) {
	if p.bigEndian {
		p.held = p.held<<width | code
	} else {
		p.held |= code << p.count
	}
	for p.count += width; p.count >= 8 && len(p.data) > 0; p.data = p.data[1:] {
		if p.count -= 8; p.bigEndian {
			p.data[0] = byte(p.held >> p.count)
		} else {
			p.data[0], p.held = byte(p.held), p.held>>8
		}
	}
}
