package main

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

// A value is a flag that checks its text as it is read. Help shows its default
// only if the usage text names it, and its placeholder between back quotes.
type value struct {
	text  string
	set   func(text string) error
	words []string // that a shell may offer
}

func (v *value) String() string { return v.text }
func (v *value) Type() string   { return "value" }
func (v *value) Set(text string) error {
	v.text = text
	return v.set(text)
}

// parsed stores in target what parse makes of the flag's text.
func parsed[T any](target *T, parse func(string) (T, error)) pflag.Value {
	return &value{set: func(text string) (err error) {
		*target, err = parse(text)
		return err
	}}
}

// repeated is like parsed, for a flag that may be given many times.
func repeated[T any](target *[]T, parse func(string) (T, error)) pflag.Value {
	return &value{set: func(text string) error {
		item, err := parse(text)
		*target = append(*target, item)
		return err
	}}
}

// checked is like repeated, but keeps the texts.
func checked[T any](target *[]string, parse func(string) (T, error)) pflag.Value {
	return repeated(target, func(text string) (string, error) {
		_, err := parse(text)
		return text, err
	})
}

// wordValue takes one of a few words, and stores its meaning.
func wordValue[T any](target *T, meanings map[string]T) pflag.Value {
	words := slices.Sorted(maps.Keys(meanings))
	return &value{words: words, set: func(text string) error {
		meaning, known := meanings[text]
		if !known {
			return errors.New("want " + strings.Join(words, " or "))
		}
		*target = meaning
		return nil
	}}
}

func rateValue(target *float64) pflag.Value  { return parsed(target, units.ParseRate) }
func ppsValue(target *float64) pflag.Value   { return parsed(target, units.ParsePPS) }
func mbpsValue(target *float64) pflag.Value  { return parsed(target, units.ParseMbps) }
func shareValue(target *float64) pflag.Value { return parsed(target, units.ParseShare) }
func countValue(target *uint64) pflag.Value  { return parsed(target, units.ParseCount) }

// intValue takes a decimal or 0x number from least to most.
func intValue(target *int, least, most int) pflag.Value {
	return parsed(target, func(text string) (int, error) {
		digits, base := text, 10 // a leading zero is not octal
		if hex, ok := strings.CutPrefix(text, "0x"); ok {
			digits, base = hex, 16
		}
		n, err := strconv.ParseInt(digits, base, 0)
		if err != nil || int(n) < least || int(n) > most {
			return 0, fmt.Errorf("want a whole number from %d to %d", least, most)
		}
		return int(n), nil
	})
}

// sizeValue takes a number of bytes up to most.
func sizeValue[N int | int64](target *N, most N) pflag.Value {
	return parsed(target, func(text string) (N, error) {
		size, err := units.ParseSize(text)
		if err == nil && size > int64(most) {
			err = fmt.Errorf("want at most %s", units.Size(int64(most)))
		}
		return N(size), err
	})
}

func durationValue(target *time.Duration) pflag.Value { return parsed(target, units.ParseDuration) }

// lengthValue takes a time of at least least, which is above 0.
func lengthValue(target *time.Duration, least time.Duration) pflag.Value {
	return parsed(target, func(text string) (time.Duration, error) {
		length, err := units.ParseDuration(text)
		if err == nil && length < least {
			err = fmt.Errorf("want a time of at least %v", least)
		}
		return length, err
	})
}

// addressValue takes an IP address.
func addressValue(target *netip.Addr) pflag.Value {
	return parsed(target, func(text string) (netip.Addr, error) {
		addr, err := netip.ParseAddr(strings.Trim(text, "[]"))
		if err != nil {
			return addr, errors.New("want an IPv4 or IPv6 address")
		}
		return addr.Unmap(), nil
	})
}
