package generate

import (
	"math"
	"math/cmplx"
	"slices"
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

// parts is how many values make a sample.
func (c *Coding) parts() uint64 {
	if c.Complex {
		return 2
	}
	return 1
}

// A Place says which samples some bytes hold. A step has Plan.Samples of each lane, and then as
// many of the next Coding.Lanes series, and so on.
type Place struct {
	Antenna, Series uint64 // Series is that of the first lane, in the order of Plan.Shape
	Step            uint64
	Offset          uint64 // bytes into the step
}

// Samples makes the data of one packet after another. Plain noise and a lone tone have
// quicker ways than the mixer, and with none of the three it makes zeros.
type Samples struct {
	plan  *Plan
	noise *noise
	tone  *tone
	mixer *mixer
}

func newSamples(plan *Plan, data *Data, file *sampleFile) (*Samples, error) {
	s := &Samples{plan: plan}
	switch {
	case data.Zeros:
		return s, nil
	case !data.isShared() && file == nil:
		s.noise = newNoise(&plan.Coding, data.Seed)
		return s, nil
	case len(data.tones) == 1 && data.tones[0].share == nil && !data.HasNoise() && data.delays == nil && file == nil && !plan.hasSpectra():
		tone, err := newTone(plan, data.tones[0].hertz, 1)
		s.tone = &tone
		return s, err
	}
	var err error
	s.mixer, err = newMixer(plan, data, file)
	return s, err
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

// Append adds so many bytes of samples.
func (s *Samples) Append(buffer []byte, bytes uint64, at Place) []byte {
	buffer = slices.Grow(buffer, int(bytes))[:len(buffer)+int(bytes)]
	switch data := buffer[len(buffer)-int(bytes):]; {
	case s.noise != nil:
		s.noise.fill(data)
	case s.mixer != nil:
		s.mixer.fill(data, at)
	case s.tone != nil:
		s.tone.fill(data, &s.plan.Coding, at.Step*s.plan.Samples)
	default:
		clear(data)
	}
	return buffer
}

// fill stores the tone in every lane, from a time on.
func (t *tone) fill(data []byte, c *Coding, time uint64) {
	// Half a sample on, so that no real sample of a round frequency lies on a threshold.
	value := cmplx.Rect(t.amplitude, t.radians(float64(t.position(time))+float64(t.count)/2))
	turn := cmplx.Rect(1, t.radians(float64(t.count)))
	packer := bitPacker{data: data, bigEndian: c.BigEndian}
	for ; len(packer.data) > 0; value *= turn {
		realPart, imaginaryPart := c.code(real(value)), c.code(imag(value))
		for range c.Lanes {
			packer.put(realPart, c.Bits)
			if c.Complex {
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
		p.count -= 8
		if p.bigEndian {
			p.data[0] = byte(p.held >> p.count)
		} else {
			p.data[0], p.held = byte(p.held), p.held>>8
		}
	}
}
