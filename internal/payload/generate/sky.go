package generate

import (
	"math"
	"math/cmplx"

	"gonum.org/v1/gonum/dsp/fourier"

	"github.com/udpreplay/udpreplay/internal/base/splitmix"
)

const (
	skySamples = 1 << 15
	// A longer segment would make the sky resemble itself at some lags. A shorter one would
	// lose more of a fractional delay's correlation at the joints, which is now about 0.3%.
	skySegment = 512
	skyPhases  = 128  // delays are rounded to so many in a sample
	skyScale   = 4096 // the deviation of the table's values
)

// A sky is white noise that can be read at any time, and between samples. Filtering for each
// antenna would be too slow. So it is made of segments of one table, each from a random place
// and with a random sign, and the table is kept at every fractional delay.
type sky struct {
	// phases[p] is late by p/skyPhases samples. It ends with a copy of its first segment.
	phases [][skySamples + skySegment]int16
	length uint64 // samples, after which it repeats
}

// newSky gives the table a flat spectrum, with random phases.
func newSky(seed, length uint64, fractional bool) *sky {
	phases := 1
	if fractional {
		phases = skyPhases
	}
	s := &sky{phases: make([][skySamples + skySegment]int16, phases), length: length}
	spectrum, turns := make([]complex128, skySamples/2+1), make([]complex128, skySamples/2+1)
	for k := 1; k < skySamples/2; k++ {
		angle := 2 * math.Pi * float64(splitmix.At(seed, uint64(k))>>11) / (1 << 53)
		spectrum[k] = cmplx.Rect(skyScale/math.Sqrt(skySamples), angle)
		turns[k] = cmplx.Rect(1, -2*math.Pi*float64(k)/skySamples/skyPhases)
	}
	transform, series := fourier.NewFFT(skySamples), make([]float64, skySamples)
	for p := range s.phases {
		transform.Sequence(series, spectrum)
		for i := range s.phases[p] {
			s.phases[p][i] = int16(math.Round(series[i%skySamples]))
		}
		for k := range spectrum {
			spectrum[k] *= turns[k]
		}
	}
	return s
}

// A lag is a delay, in whole samples modulo the capture's length and in phases of a sample.
type lag struct {
	whole uint64
	phase int
}

func lagOf(samples float64, length uint64) lag {
	samples = math.Round(samples*skyPhases) / skyPhases
	whole := math.Floor(samples)
	wrapped := int64(math.Mod(whole, float64(length)))
	return lag{uint64(wrapped+int64(length)) % length, int((samples - whole) * skyPhases)}
}

// addScaled takes most of the time of a sky, and is quicker for being unrolled.
func addScaled(sums []float32, values []int16, gain float32) {
	i := 0
	for ; i <= len(values)-8; i += 8 {
		s, v := (*[8]float32)(sums[i:i+8]), (*[8]int16)(values[i:i+8])
		s[0], s[1] = s[0]+gain*float32(v[0]), s[1]+gain*float32(v[1])
		s[2], s[3] = s[2]+gain*float32(v[2]), s[3]+gain*float32(v[3])
		s[4], s[5] = s[4]+gain*float32(v[4]), s[5]+gain*float32(v[5])
		s[6], s[7] = s[6]+gain*float32(v[6]), s[7]+gain*float32(v[7])
	}
	for ; i < len(values); i++ {
		sums[i] += gain * float32(values[i])
	}
}

// add adds the noise that key selects, from a time on, late by a phase, and with a deviation.
func (s *sky) add(values []float32, key, time uint64, phase int, deviation float32) {
	for len(values) > 0 {
		random, within := splitmix.At(key, time/skySegment), time%skySegment
		count := min(uint64(len(values)), skySegment-within, s.length-time)
		gain := deviation / skyScale
		if random>>63 != 0 {
			gain = -gain
		}
		segment := s.phases[phase][random%skySamples+within:][:count]
		addScaled(values[:count], segment, gain)
		values, time = values[count:], (time+count)%s.length
	}
}
