package stream

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// A Rule names a payload format, or a plain counter. ParseRule makes one.
type Rule struct {
	text   string
	format format
}

// String returns the rule as it was written.
func (r Rule) String() string { return r.text }

// ParseRule reads a rule: a format with options after a colon, such as
// spead:item=0x1601,step=4096, or a counter, such as u32le@12+100.
func ParseRule(text string) (Rule, error) {
	var (
		parsed format
		err    error
	)
	switch name, options, _ := strings.Cut(text, ":"); {
	case name == "spead":
		parsed, err = parseSPEAD(options)
	case name == "vdif":
		parsed, err = parseVDIF(options)
	case name == "codif":
		parsed, err = parseCODIF(options)
	case name == "psr":
		parsed, err = parsePSR(options)
	case name == "rtp":
		parsed, err = parseRTP(options)
	case strings.Contains(text, "@"):
		parsed, err = parseCounter(text)
	default:
		err = errors.New("want spead, vdif, codif, psr, rtp, or a counter such as u64be@0 or u32le@12+100")
	}
	if err != nil {
		return Rule{}, fmt.Errorf("rule %q: %w", text, err)
	}
	return Rule{text, parsed}, nil
}

// optionSet holds, for each option of a format, what takes its value.
type optionSet map[string]func(value string) error

func (set optionSet) parse(text string) error {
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

// positive takes a number from 1 to most.
func positive(into *uint64, most uint64) func(string) error {
	return func(text string) error {
		n, err := parseNumber(text)
		if err != nil || n == 0 || n > most {
			return fmt.Errorf("want a whole number from 1 to %d", most)
		}
		*into = n
		return nil
	}
}

// parseNumber reads decimal, or hexadecimal after 0x. A leading 0 is not octal.
func parseNumber(text string) (uint64, error) {
	if digits, isHex := strings.CutPrefix(strings.ToLower(text), "0x"); isHex {
		return strconv.ParseUint(digits, 16, 64)
	}
	return strconv.ParseUint(text, 10, 64)
}
