// Package pace decides when packets are due. All times are nanoseconds after
// the start of a run, and only the Clock reads a real one.
package pace

import (
	"math"
	"math/big"
	"math/bits"
)

// Never is later than any run. Adding a run's length to it does not overflow.
const Never = math.MaxInt64 / 2

// A Schedule turns a running total (of packets, of bytes, or of captured
// nanoseconds) into a due time. Each is worked out afresh, so no error adds up.
type Schedule struct {
	whole, fraction uint64 // nanoseconds a unit, as a 64.64 fixed-point number
}

// NewSchedule spreads units evenly over nanoseconds. Both are finite and above zero.
func NewSchedule(units, nanoseconds float64) Schedule {
	return NewExactSchedule(new(big.Rat).Quo(new(big.Rat).SetFloat64(nanoseconds), new(big.Rat).SetFloat64(units)))
}

// NewExactSchedule gives each unit that many nanoseconds.
func NewExactSchedule(period *big.Rat) Schedule {
	// Rounding up keeps a due time that is a whole number from falling just below it.
	fixed := new(big.Int).Lsh(period.Num(), 64)
	fixed.Add(fixed, period.Denom()).Sub(fixed, big.NewInt(1)).Quo(fixed, period.Denom())
	if fixed.BitLen() > 128 {
		return Schedule{whole: math.MaxUint64}
	}
	fraction := new(big.Int).And(fixed, new(big.Int).SetUint64(math.MaxUint64))
	return Schedule{whole: fixed.Rsh(fixed, 64).Uint64(), fraction: fraction.Uint64()}
}

// Wrapping is like Due, but wraps at 64 bits, so that only differences mean something.
func (s Schedule) Wrapping(total uint64) uint64 {
	part, _ := bits.Mul64(total, s.fraction)
	return total*s.whole + part
}

// Due is the time at which total units have passed, and at most Never.
func (s Schedule) Due(total uint64) int64 {
	overflow, due := bits.Mul64(total, s.whole)
	part, _ := bits.Mul64(total, s.fraction)
	due, carry := bits.Add64(due, part, 0)
	if overflow|carry != 0 || due > Never {
		return Never
	}
	return int64(due)
}
