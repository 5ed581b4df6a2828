// Package units reads and writes rates, sizes and shares as people type them.
package units

import (
	"fmt"
	"strconv"
	"time"
)

// A suffix multiplies the number before it.
type suffix struct {
	text   string
	factor float64
}

var (
	decimal = []suffix{{"T", 1e12}, {"G", 1e9}, {"M", 1e6}, {"k", 1e3}, {"K", 1e3}}
	binary  = []suffix{{"TiB", 1 << 40}, {"GiB", 1 << 30}, {"MiB", 1 << 20}, {"KiB", 1 << 10}}
)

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

// Instant writes a time in UTC, with all its digits.
func Instant(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

func significant(value float64) string {
	return strconv.FormatFloat(value, 'g', 4, 64)
}
