// Package units reads and writes rates, sizes and shares as people type them.
package units

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

type suffix struct {
	text   string
	factor float64
}

var (
	decimal = []suffix{{"T", 1e12}, {"G", 1e9}, {"M", 1e6}, {"k", 1e3}, {"K", 1e3}}
	binary  = []suffix{{"TiB", 1 << 40}, {"GiB", 1 << 30}, {"MiB", 1 << 20}, {"KiB", 1 << 10}}
	// A bare letter is binary, as in the flags of dd and most other tools.
	sizes = append(binary[:len(binary):len(binary)],
		suffix{"TB", 1e12}, suffix{"GB", 1e9}, suffix{"MB", 1e6}, suffix{"kB", 1e3}, suffix{"KB", 1e3},
		suffix{"T", 1 << 40}, suffix{"G", 1 << 30}, suffix{"M", 1 << 20}, suffix{"k", 1 << 10}, suffix{"K", 1 << 10},
		suffix{"B", 1})
)

// parse reads a finite number that is not negative, with one optional suffix.
func parse(text string, suffixes []suffix) (float64, bool) {
	factor := 1.0
	for _, s := range suffixes {
		if number, ok := strings.CutSuffix(text, s.text); ok {
			text, factor = number, s.factor
			break
		}
	}
	value, err := strconv.ParseFloat(text, 64)
	value *= factor
	return value, err == nil && value >= 0 && !math.IsInf(value, 0)
}

// ParseRate reads 1e6, 2.5M or 100k.
func ParseRate(text string) (float64, error) {
	value, ok := parse(text, decimal)
	if !ok {
		return 0, errors.New("want a number of 0 or more, such as 1e6, 2.5M or 100k")
	}
	return value, nil
}

var exactNumber = regexp.MustCompile(`^(\d{1,30}(\.\d{0,30})?|\.\d{1,30})([eE][-+]?\d{1,2})?$`)

// ParseExact reads a number that is not negative, as for ParseRate but with no rounding.
func ParseExact(text string) (*big.Rat, bool) {
	factor := big.NewRat(1, 1)
	for _, s := range decimal {
		if number, ok := strings.CutSuffix(text, s.text); ok {
			text, factor = number, new(big.Rat).SetFloat64(s.factor)
			break
		}
	}
	if !exactNumber.MatchString(text) {
		return nil, false
	}
	value, _ := new(big.Rat).SetString(text)
	return value.Mul(value, factor), true
}

// ParseFrequency reads an exact number of Hz, which may be a fraction: 1712e6, 1.712G or 32e6/27.
func ParseFrequency(text string) (*big.Rat, error) {
	above, below, isFraction := strings.Cut(text, "/")
	if !isFraction {
		below = "1"
	}
	value, aboveOK := ParseExact(above)
	divisor, belowOK := ParseExact(below)
	if aboveOK && belowOK && divisor.Sign() > 0 {
		if hertz, _ := value.Quo(value, divisor).Float64(); hertz >= 1e-3 && hertz <= 1e15 {
			return value, nil
		}
	}
	return nil, errors.New("want a frequency from 0.001 to 1e15 Hz, such as 1712e6, 1.712G or 32e6/27")
}

// ParseCount reads a whole number, written as for ParseRate.
func ParseCount(text string) (uint64, error) {
	if exact, err := strconv.ParseUint(text, 10, 63); err == nil {
		return exact, nil
	}
	value, ok := parse(text, decimal)
	whole := math.Round(value) // 1.1k is not exactly 1100 in binary
	if !ok || math.Abs(value-whole) > whole*1e-15 || whole >= 1<<63 {
		return 0, errors.New("want a whole number of 0 or more, such as 500, 1e6 or 100k")
	}
	return uint64(whole), nil
}

// ParseSize reads a number of bytes: 4096, 64MiB or 1.5GB.
func ParseSize(text string) (int64, error) {
	value, ok := parse(text, sizes)
	if !ok || value >= 1<<62 || value > 0 && value < 1 {
		return 0, errors.New("want a size, such as 65536, 64MiB or 2GB")
	}
	return int64(value), nil
}

// ParseShare reads a part of a whole: 0.1% or 0.001.
func ParseShare(text string) (float64, error) {
	value, ok := parse(text, []suffix{{"%", 0.01}})
	if !ok || value > 1 {
		return 0, errors.New("want a share from 0 to 100%, such as 0.1% or 0.001")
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
		return 0, errors.New("want a duration, such as 10ms, 5s or 1m30s")
	}
	return duration, nil
}

// Rate writes a value with a decimal prefix before its unit: "2.5 Mpps".
func Rate(value float64, unit string) string {
	for _, s := range decimal {
		if value >= s.factor*0.99995 {
			return significant(value/s.factor) + " " + s.text + unit
		}
	}
	return significant(value) + " " + unit
}

// Size writes a number of bytes: "64 MiB".
func Size(bytes int64) string {
	for _, s := range binary {
		if float64(bytes) >= s.factor {
			return significant(float64(bytes)/s.factor) + " " + s.text
		}
	}
	return fmt.Sprintf("%d B", bytes)
}

// Count writes a number with its noun, which takes a plain s: "1 packet", "2 packets".
func Count[N int | int64 | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func significant(value float64) string {
	return strconv.FormatFloat(value, 'g', 4, 64)
}
