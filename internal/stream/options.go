package stream

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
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
			return fmt.Errorf("no option %q; it takes %s", name, strings.Join(slices.Sorted(maps.Keys(set)), " and "))
		}
		if err := take(value); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// Positive returns a parser of an option whose value is from 1 to most.
func Positive(into *uint64, most uint64) func(string) error {
	return func(text string) error {
		n, err := ParseNumber(text)
		if err != nil || n == 0 || n > most {
			return fmt.Errorf("want a whole number from 1 to %d", most)
		}
		*into = n
		return nil
	}
}

// ParseNumber reads decimal, or hexadecimal after 0x. A leading 0 is not octal.
func ParseNumber(text string) (uint64, error) {
	if digits, isHex := strings.CutPrefix(strings.ToLower(text), "0x"); isHex {
		return strconv.ParseUint(digits, 16, 64)
	}
	return strconv.ParseUint(text, 10, 64)
}
