package generate

import (
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A Parameter is a property of an interface that a user can set.
type Parameter struct {
	Name  string
	Usage string // as for a flag; without a `PLACEHOLDER` it is a switch
}

// Parameters lists those of all formats. Each format takes the ones that it has defaults for.
var Parameters = []Parameter{
	{"antennas", "`N` antennas or stations"},
	{"polarisations", "`N` polarisations"},
	{"data-threads", "`N` threads per station"},
	{"beams", "`N` beams"},
	{"channels", "`N` channels in the band"},
	{"channels-per-group", "`N` channels per heap or packet"},
	{"first-channel", "start at channel `N`"},
	{"spectra", "`N` spectra per heap"},
	{"samples", "`N` time samples per packet"},
	{"sample-rate", "sample rate in `HZ`, which may be a fraction"},
	{"frame-rate", "packets a second from each source, in `HZ`, which may be a fraction"},
	{"bits", "`N` bits per sample, or per part of a complex one"},
	{"data-size", "at most `N` bytes of samples per packet"},
	{"layout", "header `LAYOUT`: newer or older for station; real, complex, legacy or vtp for vdif"},
	{"scan", "scan `ID`"},
	{"descriptors", "start with SPEAD descriptors"},
}

// IsSwitch reports whether the parameter takes no value.
func (p Parameter) IsSwitch() bool { return !strings.Contains(p.Usage, "`") }

// A Description is what a user asks for. A Generator reads it through its methods, which
// note the first mistake and go on with a harmless value.
type Description struct {
	Values map[string]string // by the names of parameters
	Groups uint64            // how many destinations there are
	// Steps and Duration set the length, unless both are 0.
	Steps    uint64
	Duration time.Duration

	err error
}

// Require notes a mistake unless the condition holds.
func (d *Description) Require(holds bool, format string, args ...any) {
	if !holds && d.err == nil {
		d.err = fmt.Errorf(format, args...)
	}
}

// Number reads a whole number from least to most.
func (d *Description) Number(name string, least, most uint64) uint64 {
	n, err := units.ParseCount(d.Values[name])
	d.Require(err == nil && least <= n && n <= most, "--%s takes a whole number from %d to %d, not %q", name, least, most, d.Values[name])
	return min(max(n, least), most)
}

// Choice reads one of some words.
func (d *Description) Choice(name string, choices ...string) string {
	if slices.Contains(choices, d.Values[name]) {
		return d.Values[name]
	}
	d.Require(false, "--%s takes one of %s for this format, not %q", name, strings.Join(choices, ", "), d.Values[name])
	return choices[0]
}

// Bits reads the width of a sample.
func (d *Description) Bits(choices ...string) uint64 {
	bits, _ := stream.ParseNumber(d.Choice("bits", choices...))
	return bits
}

// Switch reads a parameter that is on or off.
func (d *Description) Switch(name string) bool { return d.Values[name] == "true" }

// SampleRate is in Hz.
func (d *Description) SampleRate() *big.Rat {
	rate, err := units.ParseFrequency(d.Values["sample-rate"])
	d.Require(err == nil, "--sample-rate: %w", err)
	if err != nil {
		return big.NewRat(1, 1)
	}
	return rate
}

// Length gives the number of steps, if each lasts so many seconds. It is a multiple of round.
func (d *Description) Length(step *big.Rat, usual, round uint64) uint64 {
	const most = 1 << 40
	steps := new(big.Int).SetUint64(usual)
	if d.Steps > 0 {
		steps.SetUint64(d.Steps)
	} else if d.Duration > 0 {
		steps = loop.Ceiling(new(big.Rat).Quo(big.NewRat(int64(d.Duration), 1e9), step))
	}
	if !steps.IsUint64() || steps.Uint64() > most {
		d.Require(false, "that is more than 2^40 steps: ask for a shorter capture, and loop it")
		return round
	}
	return (steps.Uint64() + round - 1) / round * round
}

// SecondsOf is the time that so many samples take.
func SecondsOf(samples uint64, rate *big.Rat) *big.Rat {
	return new(big.Rat).Quo(loop.Fraction(samples, 1), rate)
}
