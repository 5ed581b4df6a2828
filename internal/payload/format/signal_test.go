package format_test

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"math/cmplx"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/dsp/fourier"

	"github.com/udpreplay/udpreplay/internal/payload/generate"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// An array is a stream of three antennas, and a decoder that shares nothing with the generator.
type array struct {
	format, parameters string
	steps, series      int     // of each antenna
	shape              string  // without the time
	rate               float64 // of a series
	isComplex          bool
	// channels is 0 for a time series. Series 0 and 1 are then the polarisations of firstChannel.
	channels, firstChannel int
	bandRate               float64
	// decode calls put for each value in order of time, with a real part before its imaginary one.
	decode func(payload []byte, put func(antenna, series, value int))
}

var arrays = []array{
	{"digitiser", "antennas=3 samples=512 sample-rate=1e6", 32, 2, "3, 2", 1e6, false, 0, 0, 1e6, func(p []byte, put func(int, int, int)) {
		id := int(streamgen.Item(p, 0x3101))
		for bit := 0; bit < 8*len(p[72:]); bit += 10 {
			put(id/2, id%2, int(int16(binary.BigEndian.Uint16(p[72+bit/8:])<<(bit%8))>>6))
		}
	}},
	{"vdif", "antennas=3 data-threads=2 channels=2 bits=8 data-size=2000 sample-rate=1e6", 15, 4, "3, 2, 2", 1e6, false, 0, 0, 1e6,
		func(p []byte, put func(int, int, int)) {
			for i, b := range p[32:] {
				put(int(p[12])-1, 2*int(p[14])+i%2, int(b)-128)
			}
		}},
	{"codif", "antennas=3 data-threads=2 channels=2 data-size=4096 sample-rate=1e6", 32, 4, "3, 2, 2", 1e6, true, 0, 0, 1e6,
		func(p []byte, put func(int, int, int)) {
			for i := range len(p[64:]) / 2 {
				put(int(p[22])-1, 2*int(p[16])+i/2%2, int(int16(binary.LittleEndian.Uint16(p[64+2*i:]))))
			}
		}},
	{"feng", "antennas=3 channels=16 channels-per-group=2 first-channel=5 data-size=1400 sample-rate=32e6", 64, 8, "3, 4, 2", 1e6, true,
		16, 5, 32e6,
		func(p []byte, put func(int, int, int)) {
			for i, b := range p[72:] {
				at := i + int(streamgen.Item(p, 3))
				put(int(streamgen.Item(p, 0x4101)), 2*(int(streamgen.Item(p, 0x4103))-5+at/1024)+at/2%2, int(int8(b)))
			}
		}},
	{"station", "antennas=3 channels=2", 8, 4, "3, 2, 2", 1e9 / 1080, true, 512, 64, 800e6, func(p []byte, put func(int, int, int)) {
		for i, b := range p[56:] {
			put(int(streamgen.Item(p, 0x3001)>>16&0xffff)-1, 2*int(streamgen.Item(p, 0x3000)>>32)+i/2%2, int(int8(b)))
		}
	}},
	{"psr", "beams=3 channels=4 channels-per-group=2 samples=128 bits=8 sample-rate=1e6", 128, 8, "3, 4, 2", 1e6, true, 4, 0, 6e6,
		func(p []byte, put func(int, int, int)) {
			for i, b := range p[112:] {
				put(int(p[58])-1, 2*int(p[48])+i/256, int(int8(b)))
			}
		}},
}

// samples are by antenna, series and time.
func (a *array) samples(t *testing.T, terms string) (all [3][][]complex128) {
	t.Helper()
	sender := streamgen.Instrument{Format: a.format, Parameters: a.parameters, Groups: 2}
	testenv.Must(t, sender.Data.Parse(terms))
	values := make([][]float64, 3*a.series)
	for _, d := range sender.Datagrams(a.steps) {
		a.decode(d.Payload, func(antenna, series, value int) {
			values[antenna*a.series+series] = append(values[antenna*a.series+series], float64(value))
		})
	}
	for i, v := range values {
		var series []complex128
		for ; len(v) > 0 && a.isComplex; v = v[2:] {
			series = append(series, complex(v[0], v[1]))
		}
		for _, value := range v {
			series = append(series, complex(value, 0))
		}
		all[i/a.series] = append(all[i/a.series], series)
	}
	return all
}

func forArrays(t *testing.T, test func(*testing.T, *array)) {
	for _, a := range arrays {
		t.Run(a.format, func(t *testing.T) {
			t.Parallel()
			test(t, &a)
		})
	}
}

func spectrum(series []complex128) []complex128 {
	return fourier.NewCmplxFFT(len(series)).Coefficients(nil, series)
}

func power(value complex128) float64 { return real(value)*real(value) + imag(value)*imag(value) }

// correlation is that of a series with an earlier one, once a delay in samples is undone all round the loop.
func correlation(late, early []complex128, delay float64) complex128 {
	var (
		x, y           = spectrum(late), spectrum(early)
		sum            complex128
		xPower, yPower float64
	)
	for k := range x {
		frequency := math.Remainder(float64(k)/float64(len(x)), 1)
		sum += x[k] * cmplx.Conj(y[k]) * cmplx.Rect(1, 2*math.Pi*frequency*delay)
		xPower, yPower = xPower+power(x[k]), yPower+power(y[k])
	}
	return sum / complex(math.Sqrt(xPower*yPower), 0)
}

// expectDelayed holds each series of the later antennas against that of the first.
func (a *array) expectDelayed(t *testing.T, all [3][][]complex128, delays [3]float64, share float64) {
	t.Helper()
	for antenna := 1; antenna < 3; antenna++ {
		delay := delays[antenna] - delays[0]
		for series, late := range all[antenna] {
			early := all[0][series]
			got := correlation(late, early, delay)
			if a.channels != 0 {
				got = correlation(late, early, 0) * cmplx.Rect(1, math.Pi*float64(a.firstChannel+series/2)*delay/float64(a.channels))
			} else if real(got) < max(real(correlation(late, early, delay-0.1)), real(correlation(late, early, delay+0.1))) {
				t.Errorf("series %d of antenna %d is not late by %g", series, antenna, delay)
			}
			if cmplx.Abs(got-complex(share, 0)) > 0.025 {
				t.Errorf("series %d of antenna %d correlates by %.3f, want %g", series, antenna, got, share)
			}
		}
	}
}

func TestAntennasShareADelayedSky(t *testing.T) {
	forArrays(t, func(t *testing.T, a *array) {
		all := a.samples(t, "sky=0.5,delay=3.3")
		a.expectDelayed(t, all, [3]float64{0, 3.3, 6.6}, 0.5)
		for series, other := range all[0][1:] {
			if got := cmplx.Abs(correlation(all[0][0], other, 0)); got > 0.03 {
				t.Errorf("series %d resembles the first by %.3f", series+1, got)
			}
		}
		if again := a.samples(t, "delay=3.3,sky=50%"); !slices.Equal(again[2][1], all[2][1]) {
			t.Error("the same terms give other samples")
		}
		// Most of the last antenna's samples come round the loop.
		terms := fmt.Sprintf("sky=0.9,delay=2,%gns,-9001", 7e9/a.bandRate)
		a.expectDelayed(t, a.samples(t, terms), [3]float64{2, 7, -9001}, 0.9)
	})
}

func TestTonesHaveTheirSharesAndLoop(t *testing.T) {
	forArrays(t, func(t *testing.T, a *array) {
		offset, series := 0.0, 1
		if a.format == "feng" {
			offset, series = 7e6, 5
		}
		all := a.samples(t, fmt.Sprintf("tone=%g,share=0.5,tone=%g,noise,delay=0.7", offset+100e3, offset+37e3))
		early, late, total := spectrum(all[0][series]), spectrum(all[1][series]), 0.0
		for _, value := range early {
			total += power(value)
		}
		for hertz, share := range map[float64]float64{100e3: 0.5, 37e3: 0.25} {
			if !a.isComplex { // the other half is at the negative frequency
				share /= 2
			}
			bin := int(math.Round(hertz / a.rate * float64(len(early))))
			turn := -2 * math.Pi * hertz / a.rate * 0.7
			if a.channels != 0 {
				turn = -math.Pi * float64(a.firstChannel+series/2) * 0.7 / float64(a.channels)
			}
			if got := power(early[bin]) / total; math.Abs(got-share) > 0.015 || cmplx.Abs(late[bin]/early[bin]-cmplx.Rect(1, turn)) > 0.06 {
				t.Errorf("the tone at %g Hz has %.3f of the power, and turns by %.3f", hertz, got, cmplx.Phase(late[bin]/early[bin]))
			}
		}
		if other := cmplx.Abs(correlation(all[0][series], all[0][0], 0)); a.format == "feng" && other > 0.03 {
			t.Errorf("another channel has the tones too: %.3f", other)
		}
	})
}

func TestFoldingFindsThePulse(t *testing.T) {
	forArrays(t, func(t *testing.T, a *array) {
		all := a.samples(t, "pulse=1ms,duty=20%,share=0.75")
		length := len(all[0][0])
		pulses := int(math.Round(float64(length) / a.rate * 1000))
		var profile [5]float64
		for _, series := range slices.Concat(all[:]...) {
			for i, value := range series {
				profile[i*pulses%length*5/length] += power(value)
			}
		}
		for _, off := range profile[1:] {
			if math.Abs(profile[0]/off-4) > 0.25 {
				t.Fatalf("the profile is %.4g", profile)
			}
		}
	})
}

func TestAFilesSamplesArriveInTheirPlaces(t *testing.T) {
	forArrays(t, func(t *testing.T, a *array) {
		want, random := a.samples(t, "zeros"), rand.New(rand.NewPCG(1, 1))
		rows := slices.Concat(want[:]...)
		kind, data := "<f4", []byte(nil)
		for _, row := range rows {
			for i := range row {
				row[i] = complex(float64(random.IntN(255)-127), 0)
				data = binary.LittleEndian.AppendUint32(data, math.Float32bits(float32(real(row[i]))))
				if a.isComplex {
					kind, row[i] = "<c8", row[i]+complex(0, float64(random.IntN(255)-127))
					data = binary.LittleEndian.AppendUint32(data, math.Float32bits(float32(imag(row[i]))))
				}
			}
		}
		path := filepath.Join(t.TempDir(), "a,b.npy")
		testenv.Must(t, os.WriteFile(path, streamgen.NumPy(kind, fmt.Sprintf("%s, %d", a.shape, len(rows[0])), false, data), 0o600))
		got := a.samples(t, "file="+path)
		if !slices.EqualFunc(slices.Concat(got[:]...), rows, slices.Equal) {
			t.Error("the packets have other samples than the file")
		}
	})
}

// The sums are those of the first release's payloads.
func TestPlainDataKeepsItsBytes(t *testing.T) {
	for words, want := range map[string]uint32{
		"feng noise":        0xe75550a9,
		"digitiser noise":   0xb2c008c2,
		"digitiser tone=8M": 0x94b13600,
		"vdif noise":        0x98e9b694,
		"vdif zeros":        0xc044cd3f,
		"vdif tone=8M":      0x2be7fc81,
	} {
		format, terms, _ := strings.Cut(words, " ")
		sender, sum := streamgen.Instrument{Format: format, Data: generate.Data{Seed: 3}}, crc32.NewIEEE()
		testenv.Must(t, sender.Data.Parse(terms))
		for _, d := range sender.Datagrams(2) {
			sum.Write(d.Payload)
		}
		if sum.Sum32() != want {
			t.Errorf("%s has the sum %#x", words, sum.Sum32())
		}
	}
}
