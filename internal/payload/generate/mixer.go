package generate

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/udpreplay/udpreplay/internal/base/splitmix"
)

// A mixer adds up the terms of a Data. What antennas share depends only on the series and the
// time, so nothing is kept for an antenna, and packets may come in any order.
type mixer struct {
	plan   *Plan
	length uint64 // of each series, in samples
	seed   uint64

	sky          *sky // nil if neither it nor a pulse is wanted
	skyDeviation float32
	tones        []tone
	pulses       []pulse
	file         *sampleFile // may be nil
	delays       []float64   // in samples: one for each antenna, or one step for all
	rate         float64     // of those samples, in Hz

	quantiser *quantiser
	values    []float32 // of a packet, in the order in which they are stored
	parts     []float32 // of one series in it: the real ones, and then any imaginary ones
}

func newMixer(plan *Plan, data *Data, file *sampleFile) (*mixer, error) {
	m := &mixer{plan: plan, length: plan.Steps * plan.Samples, seed: splitmix.Mix(^data.Seed), file: file}
	part, own, err := data.divide()
	if err != nil {
		return nil, err
	}
	for _, t := range data.tones {
		tone, err := newTone(plan, t.hertz, *cmp.Or(t.share, &part))
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(m.tones, tone.coincides); i >= 0 { // they would add in phase, to more than their shares
			return nil, fmt.Errorf("the tones at %.10g and %.10g Hz would both loop at %.10g Hz: move them apart, or give a longer --duration",
				data.tones[i].hertz, t.hertz, tone.hertz)
		}
		m.tones = append(m.tones, tone)
	}
	for _, t := range data.pulses {
		pulse, err := newPulse(plan, t, *cmp.Or(t.share, &part))
		if err != nil {
			return nil, err
		}
		m.pulses = append(m.pulses, pulse)
	}
	if err := m.setDelays(data.delays); err != nil {
		return nil, err
	}
	if data.sky != nil {
		m.skyDeviation = float32(math.Sqrt(*data.sky) * plan.Coding.deviation())
	}
	if data.sky != nil || len(m.pulses) > 0 {
		fractional := plan.Band == nil && slices.ContainsFunc(m.delays, func(d float64) bool { return d != math.Floor(d) })
		m.sky = newSky(m.seed, m.length, fractional)
	}
	m.quantiser = newQuantiser(plan.Coding, own, data.Seed)
	return m, nil
}

func (m *mixer) setDelays(delays []interval) error {
	if antennas := m.plan.Shape[0]; len(delays) > 1 && uint64(len(delays)) != antennas.Length {
		return fmt.Errorf("delay= has %d values, and there are %d %s: give one for each, or one step for all",
			len(delays), antennas.Length, antennas.Name)
	}
	m.rate, _ = m.plan.SampleRate.Float64()
	if m.plan.Band != nil {
		m.rate = m.plan.Band.SampleRate
	}
	for _, delay := range delays {
		if delay.inSeconds {
			delay.value *= m.rate
		}
		m.delays = append(m.delays, delay.value)
	}
	return nil
}

func (m *mixer) delayOf(antenna uint64) float64 {
	switch len(m.delays) {
	case 0:
		return 0
	case 1:
		return float64(antenna) * m.delays[0]
	}
	return m.delays[antenna]
}

func (m *mixer) fill(data []byte, at Place) {
	plan, c := m.plan, &m.plan.Coding
	perTime := c.Lanes * c.parts() // values
	m.values = resize(m.values, 8*uint64(len(data))/c.Bits)
	row := 8 * at.Offset / c.Bits / perTime // a row is one time of all lanes
	for values := m.values; len(values) > 0; {
		within := row % plan.Samples
		count := min(plan.Samples-within, uint64(len(values))/perTime)
		series, time := at.Series+row/plan.Samples*c.Lanes, (at.Step-plan.FirstStep)*plan.Samples+within
		m.mixLanes(values[:count*perTime], at.Antenna, series, time)
		values, row = values[count*perTime:], row+count
	}
	m.quantiser.pack(data, m.values)
}

func (m *mixer) mixLanes(values []float32, antenna, series, time uint64) {
	c := &m.plan.Coding
	perTime := c.Lanes * c.parts()
	if perTime == 1 {
		m.mix(values, nil, antenna, series, time)
		return
	}
	count := uint64(len(values)) / perTime
	m.parts = resize(m.parts, c.parts()*count)
	reals, imaginaries := m.parts[:count], []float32(nil)
	if c.Complex {
		imaginaries = m.parts[count:]
	}
	for lane := range c.Lanes {
		m.mix(reals, imaginaries, antenna, series+lane, time)
		spread(values[lane*c.parts():], reals, int(perTime))
		spread(values[lane*c.parts()+c.parts()-1:], imaginaries, int(perTime))
	}
}

// mix gives one series from a time on, without the antenna's own noise.
func (m *mixer) mix(reals, imaginaries []float32, antenna, series, time uint64) {
	clear(reals)
	clear(imaginaries)
	var (
		delay, turn float64 // in samples of the series, and in radians
		channel     uint64
	)
	if band := m.plan.Band; band != nil {
		channel = band.ChannelOf(series)
		turn = -math.Pi * float64(channel) * m.delayOf(antenna) / float64(band.Channels)
	} else {
		delay = m.delayOf(antenna)
	}
	if m.sky != nil {
		key, late := splitmix.At(m.seed, series<<24^channel), lagOf(delay, m.length)
		m.addNoise(reals, key, time, late)
		m.addNoise(imaginaries, ^key, time, late)
	}
	for i := range m.tones {
		if t := &m.tones[i]; !m.plan.hasSpectra() || t.channel == channel {
			t.add(reals, imaginaries, time, delay/m.rate)
		}
	}
	if turn != 0 {
		rotate(reals, imaginaries, turn)
	}
	if m.file != nil {
		m.file.add(reals, imaginaries, antenna*m.plan.series()+series, time)
	}
}

// addNoise adds the sky and the pulses to the real or the imaginary parts.
func (m *mixer) addNoise(values []float32, key, time uint64, late lag) {
	time = (time + m.length - late.whole) % m.length
	if m.skyDeviation > 0 {
		m.sky.add(values, splitmix.Mix(key), time, late.phase, m.skyDeviation)
	}
	for i := range m.pulses {
		m.pulses[i].add(values, m.sky, splitmix.At(key, uint64(i+1)), time, late.phase)
	}
}

func rotate(reals, imaginaries []float32, radians float64) {
	sine, cosine := math.Sincos(radians)
	s, c := float32(sine), float32(cosine)
	for i, re := range reals {
		im := imaginaries[i]
		reals[i], imaginaries[i] = re*c-im*s, re*s+im*c
	}
}

func spread(into, values []float32, stride int) {
	for i, value := range values {
		into[i*stride] = value
	}
}

// resize keeps a buffer's memory, but not its contents.
func resize[T any](buffer []T, length uint64) []T {
	return slices.Grow(buffer[:0], int(length))[:length]
}
