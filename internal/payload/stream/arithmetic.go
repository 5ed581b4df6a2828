package stream

import (
	"math"
	"math/bits"
)

// Difference is a-b for a count that wraps at width bits, the shorter way round.
func Difference(a, b uint64, width uint8) int64 {
	return int64((a-b)<<(64-width)) >> (64 - width)
}

func LowBits(value uint64, width uint8) uint64 { return value & (math.MaxUint64 >> (64 - width)) }

func Magnitude(n int64) uint64 { return uint64(max(n, -n)) }

// SaturatingSub is a-b, or 0 if b is greater.
func SaturatingSub(a, b uint64) uint64 { return a - min(a, b) }

func GCD(a, b uint64) uint64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// LCM takes numbers above 0, and stops at the largest uint64.
func LCM(a, b uint64) uint64 {
	high, low := bits.Mul64(a/GCD(a, b), b)
	if high != 0 {
		return math.MaxUint64
	}
	return low
}

func RoundedQuotient(a, b uint64) uint64 { return (a + b/2) / b }
