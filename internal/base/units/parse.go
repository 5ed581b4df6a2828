package units

import (
	"errors"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A bare letter is binary, as in the flags of dd and most other tools.
var sizes = slices.Concat(binary, []suffix{
	{"TB", 1e12}, {"GB", 1e9}, {"MB", 1e6}, {"kB", 1e3}, {"KB", 1e3},
	{"T", 1 << 40}, {"G", 1 << 30}, {"M", 1 << 20}, {"k", 1 << 10}, {"K", 1 << 10}, {"B", 1},
})

var (
	// The lengths are bounded, so that no text makes a huge exact number.
	plainNumber = regexp.MustCompile(`^\+?(\d{1,30}(\.\d{0,30})?|\.\d{1,30})([eE][-+]?\d{1,3})?$`)
	bitsUnit    = regexp.MustCompile(`(bps|b/s|bits?(/s)?)$`)
	bytesUnit   = regexp.MustCompile(`(Bps|B/s)$`)
)

// parse reads a number that is not negative, exactly. One suffix may follow it, perhaps after a space.
func parse(text string, suffixes []suffix) (*big.Rat, bool) {
	text, factor := strings.TrimSpace(text), 1.0
	for _, s := range suffixes {
		if number, ok := strings.CutSuffix(text, s.text); ok {
			text, factor = strings.TrimSpace(number), s.factor
			break
		}
	}
	if !plainNumber.MatchString(text) {
		return nil, false
	}
	value, _ := new(big.Rat).SetString(text)
	return value.Mul(value, new(big.Rat).SetFloat64(factor)), true
}

// parseFloat is like parse, and refuses what a float64 cannot hold.
func parseFloat(text string, suffixes []suffix) (float64, bool) {
	exact, ok := parse(text, suffixes)
	if !ok {
		return 0, false
	}
	value, _ := exact.Float64()
	return value, !math.IsInf(value, 0)
}

// refuse is the error for a text that is not what is wanted. A comma is never guessed at:
// 1,500 means two different numbers in different countries.
func refuse(text, wanted string) error {
	if strings.Contains(text, ",") {
		return errors.New("write the number with no commas, and with a point before any decimals")
	}
	return errors.New("want " + wanted)
}

// ParseRate reads a number with no unit: 1e6, 2.5M or 100k.
func ParseRate(text string) (float64, error) {
	value, ok := parseFloat(text, decimal)
	if !ok {
		return 0, refuse(text, "a number of 0 or more, such as 1e6, 2.5M or 100k")
	}
	return value, nil
}

// ParsePPS reads packets a second, with or without the unit: 2.5M or 100kpps.
func ParsePPS(text string) (float64, error) {
	return ParseRate(strings.TrimSuffix(strings.TrimSpace(text), "pps"))
}

// ParseMbps reads a bit rate, and returns it in Mb/s. That is the unit if the text has none: 100, 17.1k, 100Gb/s or 100Gbps.
func ParseMbps(text string) (float64, error) {
	text = strings.TrimSpace(text)
	number, unitsPerMbps := bitsUnit.ReplaceAllString(text, ""), 1.0
	if number != text {
		number, unitsPerMbps = strings.ToUpper(number), 1e6 // 100mbps never means millibits
	}
	value, ok := parseFloat(number, decimal)
	switch {
	case bytesUnit.MatchString(text):
		return 0, errors.New("a capital B means bytes: give the rate in bits, such as 800Mb/s")
	case !ok:
		return 0, refuse(text, "a number of Mb/s, or a rate with its unit, such as 800 or 100Gb/s")
	case number == text && strings.ContainsAny(text, "MGT"):
		return 0, errors.New("a bare number counts Mb/s, so " + text + " is a million times too fast: write " + text + "b/s")
	}
	return value / unitsPerMbps, nil
}

// ParseExact is like ParseRate, with no rounding.
func ParseExact(text string) (*big.Rat, bool) { return parse(text, decimal) }

// ParseFrequency reads an exact number of Hz, which may be a fraction: 1712e6, 1.712G, 90kHz or 32e6/27.
func ParseFrequency(text string) (*big.Rat, error) {
	above, below, isFraction := strings.Cut(text, "/")
	if !isFraction {
		below = "1"
	}
	value, aboveOK := ParseExact(strings.TrimSuffix(strings.TrimSpace(above), "Hz"))
	divisor, belowOK := ParseExact(below)
	if aboveOK && belowOK && divisor.Sign() > 0 {
		value.Quo(value, divisor)
		if hertz, _ := value.Float64(); hertz >= 1e-3 && hertz <= 1e15 {
			return value, nil
		}
	}
	return nil, refuse(text, "a frequency from 0.001 to 1e15 Hz, such as 1712e6, 1.712G or 32e6/27")
}

// ParseCount reads a whole number below 2^63, written as for ParseRate.
func ParseCount(text string) (uint64, error) {
	value, ok := ParseExact(text)
	if !ok || !value.IsInt() || !value.Num().IsInt64() {
		return 0, refuse(text, "a whole number of 0 or more, such as 500, 1e6 or 100k")
	}
	return value.Num().Uint64(), nil
}

// ParseSize reads a number of bytes: 4096, 64MiB or 1.5GB.
func ParseSize(text string) (int64, error) {
	value, ok := parseFloat(text, sizes)
	if !ok || value >= 1<<62 || value > 0 && value < 1 {
		return 0, refuse(text, "a size, such as 65536, 64MiB or 2GB")
	}
	return int64(value), nil
}

// ParseShare reads a part of a whole: 0.1% or 0.001.
func ParseShare(text string) (float64, error) {
	value, ok := parseFloat(text, []suffix{{"%", 0.01}})
	if !ok || value > 1 {
		return 0, refuse(text, "a share from 0 to 100%, such as 0.1% or 0.001")
	}
	return value, nil
}

// ParseDuration reads 10ms or 1m30s, or a bare number of seconds.
func ParseDuration(text string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return 0, refuse(text, "a duration, such as 10ms, 5s or 1m30s")
	}
	return duration, nil
}
