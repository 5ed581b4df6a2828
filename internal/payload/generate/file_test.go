package generate_test

import (
	"bytes"
	"encoding/binary"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/generate"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// digitised gives the samples of one step of three antennas, with two polarisations of eight bytes.
func digitised(t *testing.T, data generate.Data) (samples []byte, _ error) {
	generators := format.Generators()
	digitiser := generators[slices.IndexFunc(generators, func(g generate.Generator) bool { return g.Name == "digitiser" })]
	description := generate.Description{Values: map[string]string{"antennas": "3", "samples": "8", "bits": "8", "sample-rate": "8"},
		Steps: 1}
	stream, err := generate.New(digitiser, description, data, []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:1")})
	if err != nil {
		return nil, err
	}
	err = stream.Read(t.Context(), func(d *pcap.Datagram) error {
		samples = append(samples, d.Payload[72:]...)
		return nil
	})
	return samples, err
}

func fromFile(t *testing.T, file []byte) ([]byte, error) {
	path := filepath.Join(t.TempDir(), "samples.npy")
	testenv.Must(t, os.WriteFile(path, file, 0o600))
	return digitised(t, generate.Data{File: path})
}

// saved has 48 values, from -24 up in the order of their indexes.
func saved[T int8 | int16 | int32 | int64 | float32 | float64](kind string, fortran bool) []byte {
	values := make([]T, 48)
	for i := range values {
		if antenna, polarisation, time := i/16, i/8%2, i%8; fortran {
			values[antenna+3*polarisation+6*time] = T(i - 24)
		} else {
			values[i] = T(i - 24)
		}
	}
	order := map[bool]binary.ByteOrder{true: binary.BigEndian, false: binary.LittleEndian}[kind[0] == '>']
	data, _ := binary.Append(nil, order, values)
	return streamgen.NumPy(kind, "3, 1, 2, 8", fortran, data)
}

func TestEveryTypeAndOrderGivesTheSameSamples(t *testing.T) {
	plain := saved[int8]("|i1", false)
	for i, file := range [][]byte{plain, saved[int16]("<i2", true), saved[int32](">i4", false), saved[int64]("<i8", false),
		saved[float32](">f4", true), saved[float64]("<f8", false)} {
		if got, err := fromFile(t, file); err != nil || !bytes.Equal(got, plain[128:]) {
			t.Errorf("file %d gives %x and %v", i, got, err)
		}
	}
}

func TestABadFileIsRefusedWithItsCause(t *testing.T) {
	good := saved[float32]("<f4", false)
	for cause, file := range map[string][]byte{
		"is empty":                          nil,
		"not an array":                      bytes.ReplaceAll(good, []byte("\n"), []byte(" ")),
		"cut short":                         good[:len(good)-1],
		`type "|u1"`:                        saved[int8]("|u1", false),
		"complex values of shape (3, 2, 8)": streamgen.NumPy("<c8", "3, 2, 8", false, make([]byte, 384)),
		"want real values of shape (3, 2, 8), for antennas": streamgen.NumPy("|i1", "2, 3, 8", false, make([]byte, 48)),
		"NaN": binary.LittleEndian.AppendUint32(slices.Clone(good[:len(good)-4]), math.Float32bits(float32(math.NaN()))),
	} {
		if _, err := fromFile(t, file); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func FuzzSampleFile(f *testing.F) {
	f.Add(saved[int16]("<i2", true))
	f.Fuzz(func(t *testing.T, file []byte) {
		if samples, err := fromFile(t, file); err == nil && len(samples) != 48 {
			t.Errorf("%d samples", len(samples))
		}
	})
}

func FuzzTerms(f *testing.F) {
	f.Add("sky=0.5,delay=-1,2s,1e11,tone=3,share=10%,pulse=0.5s,duty=1")
	f.Add("pulse=125ms,duty=100%,noise")
	f.Fuzz(func(t *testing.T, text string) {
		var data generate.Data
		if data.Parse(text) != nil || data.File != "" {
			return
		}
		if samples, err := digitised(t, data); err == nil && len(samples) != 48 {
			t.Errorf("%d samples", len(samples))
		}
	})
}
