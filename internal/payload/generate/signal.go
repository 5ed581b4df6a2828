package generate

import (
	"fmt"
	"math"
	"math/bits"
	"math/cmplx"
)

// A Band says that a stream's series are the channels of a filter bank, whose input is real.
type Band struct {
	Channels   uint64  // in the whole band
	SampleRate float64 // of the input, in Hz
	ChannelOf  func(series uint64) uint64
	// Spectra says that a tone's frequency is one in the whole band. Otherwise every channel has the tone.
	Spectra bool
}

// A cycle is something that repeats so many times in a capture, and so loops without a jump.
type cycle struct {
	count, length uint64 // count is modulo length, which is in samples
	hertz         float64
}

// newCycle finds the nearest to a frequency.
func newCycle(plan *Plan, hertz float64, noun string) (cycle, error) {
	count, length := math.Round(hertz*plan.Seconds()), plan.Steps*plan.Samples
	if count == 0 {
		return cycle{}, fmt.Errorf("the capture is too short for one cycle of the %s: give --duration %.3gs or more", noun,
			1/math.Abs(hertz))
	}
	c := cycle{uint64(math.Abs(count)) % length, length, plan.looping(hertz)}
	if count < 0 {
		c.count = length - c.count
	}
	return c, nil
}

// position is how far a sample lies into its cycle, from 0 to length.
func (c *cycle) position(time uint64) uint64 {
	high, low := bits.Mul64(time, c.count)
	return bits.Rem64(high, low, c.length)
}

// radians is the angle of a position.
func (c *cycle) radians(position float64) float64 { return 2 * math.Pi / float64(c.length) * position }

type tone struct {
	cycle
	amplitude float64 // in quantiser steps
	channel   uint64  // of spectra
}

func newTone(plan *Plan, hertz, share float64) (tone, error) {
	rate, _ := plan.SampleRate.Float64()
	lowest, highest := 0.0, rate/2
	if plan.hasSpectra() {
		lowest = max(float64(plan.Band.ChannelOf(0))-0.5, 0) * rate
		highest = (float64(plan.Band.ChannelOf(plan.series()-1)) + 0.5) * rate
	} else if plan.Coding.Complex {
		lowest = -highest
	}
	if hertz <= lowest || hertz >= highest {
		return tone{}, fmt.Errorf("the tone must lie between %.10g and %.10g Hz, which is what this stream covers", lowest, highest)
	}
	c, err := newCycle(plan, hertz, "tone")
	if err == nil && !plan.Coding.Complex && 2*c.count == c.length { // a sine's samples would all be 0
		err = fmt.Errorf("the tone at %.10g Hz would loop at the edge of the band: give a lower one, or a longer --duration",
			hertz)
	}
	return tone{c, math.Sqrt(2*share) * plan.Coding.deviation(), uint64(math.Round(math.Abs(hertz) / rate))}, err
}

func (t *tone) coincides(other tone) bool {
	return t.count == other.count && t.channel == other.channel
}

// add adds the tone from a time on, late by so many seconds. A real series has no imaginary parts.
func (t *tone) add(reals, imaginaries []float32, time uint64, late float64) {
	value := cmplx.Rect(t.amplitude, t.radians(float64(t.position(time)))-2*math.Pi*t.hertz*late)
	turn := cmplx.Rect(1, t.radians(float64(t.count)))
	for i := range reals {
		reals[i] += float32(real(value))
		if imaginaries != nil {
			imaginaries[i] += float32(imag(value))
		}
		value *= turn
	}
}

// A pulse is shared noise that is on at the start of each cycle.
type pulse struct {
	cycle
	width     uint64 // as a position
	deviation float32
}

func newPulse(plan *Plan, t *term, share float64) (pulse, error) {
	if rate, _ := plan.SampleRate.Float64(); t.duty/t.hertz*rate < 1-1e-9 {
		return pulse{}, fmt.Errorf("the pulse would be shorter than a sample, of %.3gs: raise its period or its duty=", 1/rate)
	}
	c, err := newCycle(plan, t.hertz, "pulse")
	return pulse{c, uint64(math.Round(t.duty * float64(c.length))), float32(math.Sqrt(share) * plan.Coding.deviation())}, err
}

// add is like that of the sky.
func (p *pulse) add(values []float32, noise *sky, key, time uint64, phase int) {
	for len(values) > 0 {
		position, edge := p.position(time), p.length
		isOn := position < p.width
		if isOn {
			edge = p.width
		}
		count := min(uint64(len(values)), (edge-position-1)/max(p.count, 1)+1)
		if isOn {
			noise.add(values[:count], key, time, phase, p.deviation)
		}
		values, time = values[count:], (time+count)%p.length
	}
}
