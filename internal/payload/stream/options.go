package stream

import (
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

// Options maps each option of a format to the function that parses its value.
type Options map[string]func(value string) error

func (set Options) Parse(text string) error {
	if text == "" {
		return nil
	}
	for option := range strings.SplitSeq(text, ",") {
		name, value, _ := strings.Cut(option, "=")
		take, known := set[name]
		if !known {
			names := append(slices.Sorted(maps.Keys(set)), "src")
			return fmt.Errorf("no option %q; it takes %s and dst", name, strings.Join(names, ", "))
		}
		if err := take(value); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// Positive returns a parser of an option whose value is from 1 to most: 4096, 0x1000 or 90k.
func Positive(into *uint64, most uint64) func(string) error {
	return func(text string) error {
		n, err := ParseNumber(text)
		if err != nil {
			n, err = units.ParseCount(text)
		}
		if err != nil || n == 0 || n > most {
			return fmt.Errorf("want a whole number from 1 to %d", most)
		}
		*into = n
		return nil
	}
}

// Switch returns a parser of an option that has no value.
func Switch(into *bool) func(string) error {
	return func(text string) error {
		*into = true
		if text != "" {
			return errors.New("takes no value")
		}
		return nil
	}
}

// Frequency returns a parser of an option whose value is in Hz.
func Frequency(into **big.Rat) func(string) error {
	return func(text string) (err error) {
		*into, err = units.ParseFrequency(text)
		return err
	}
}

// WholeFrequency is like Frequency, for a whole number of Hz up to most.
func WholeFrequency(into *uint64, most uint64) func(string) error {
	return func(text string) error {
		if hertz, err := units.ParseFrequency(text); err == nil {
			text = hertz.RatString()
		}
		return Positive(into, most)(text)
	}
}

// ParseNumber reads decimal, or hexadecimal after 0x. A leading 0 is not octal.
func ParseNumber(text string) (uint64, error) {
	if digits, isHex := strings.CutPrefix(strings.ToLower(text), "0x"); isHex {
		return strconv.ParseUint(digits, 16, 64)
	}
	return strconv.ParseUint(text, 10, 64)
}
