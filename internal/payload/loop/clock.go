package loop

import (
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Clock is the time that the payloads themselves count, in ticks.
type Clock struct {
	Ticks uint64   // in one pass
	Tick  *big.Rat // in seconds; nil unless the rule or the format states it
	// Measured is how many ns a pass takes by the captured times, or 0 if they do not show it.
	Measured float64
	// Ordinal says that the counts number packets or heaps, which need not come at a steady rate.
	Ordinal bool

	// The rest is set where sources tick together.

	// Step is the ticks from one timestamp to the next. Stamping moves the stream by
	// whole Units, so that each source keeps its turn.
	Step, Unit uint64
	// First is the first timestamp, after any edits that are made Once.
	First uint64
	// Bits is the width of a timestamp that is a plain number, and else 0.
	Bits uint8
	// TickOf gives the ticks from the first timestamp to a datagram's own. It may leave out some
	// sources, and count in the ticks of one. Steps begin where it rises.
	TickOf func(d *pcap.Datagram) (tick uint64, ok bool)
	// Stamped says that the rule sets the first timestamp.
	Stamped bool
	// Epoch is nil unless the stream is to be stamped with the present. It gives the
	// instant of tick 0, in Unix seconds, for a stream that starts at that time. It is
	// called before any edit is made Once.
	Epoch func(start time.Time) *big.Rat

	epoch *big.Rat
}

// ErrClocksDiffer says that a stream cannot be stamped with the present.
var ErrClocksDiffer = errors.New("the sources do not cover the same times, so they cannot all get live timestamps; " +
	"pick those that run together with --match")

// Fraction returns a/b.
func Fraction(a, b uint64) *big.Rat {
	return new(big.Rat).SetFrac(new(big.Int).SetUint64(a), new(big.Int).SetUint64(b))
}

// Ceiling returns the least whole number that is not below r.
func Ceiling(r *big.Rat) *big.Int {
	n := new(big.Int).Neg(r.Num())
	return n.Neg(n.Div(n, r.Denom()))
}

// Seconds is the time of so many ticks. The clock must have a Tick.
func (c *Clock) Seconds(ticks uint64) *big.Rat { return new(big.Rat).Mul(c.Tick, Fraction(ticks, 1)) }

// Live reports whether the stream is to be stamped with the present. The clock may be nil.
func (c *Clock) Live() bool { return c != nil && c.Epoch != nil }

// Present finds the fewest units, and no fewer than least, that make a pass begin at
// start or later. It returns them with the instant at which the pass then begins, in Unix seconds.
func (c *Clock) Present(start time.Time, pass, least uint64) (units uint64, instant *big.Rat, err error) {
	epoch := c.epoch
	if epoch == nil {
		epoch = c.Epoch(start)
	}
	since := new(big.Rat).Add(big.NewRat(start.Unix(), 1), big.NewRat(int64(start.Nanosecond()), 1e9))
	since.Sub(since, epoch)
	if since.Sign() < 0 {
		return 0, nil, fmt.Errorf("the stream's times count from %s, which is still to come", formatInstant(epoch))
	}
	ticks := new(big.Rat).Quo(since, c.Tick)
	if most := new(big.Rat).SetInt(new(big.Int).Lsh(big.NewInt(1), uint(c.Bits))); c.Bits != 0 && ticks.Cmp(most) >= 0 {
		lasts, _ := most.Mul(most, c.Tick).Float64()
		return 0, nil, fmt.Errorf("the sync time, %s, is too long ago: a timestamp of %d bits lasts %.1f hours",
			formatInstant(epoch), c.Bits, lasts/3600)
	}
	begins := new(big.Rat).Mul(Fraction(c.Ticks, 1), Fraction(pass, 1))
	begins.Add(begins, Fraction(c.First, 1))
	needed := Ceiling(ticks.Quo(ticks.Sub(ticks, begins), Fraction(c.Unit, 1)))
	units = least
	if needed.Sign() > 0 {
		units = max(units, needed.Uint64())
	}
	begins.Add(begins, new(big.Rat).Mul(Fraction(units, 1), Fraction(c.Unit, 1)))
	c.epoch = epoch
	return units, begins.Add(begins.Mul(begins, c.Tick), epoch), nil
}

// TimeToWrap is how long after an instant the timestamps of a stream that Present has
// stamped return to 0. It is at most a century.
func (c *Clock) TimeToWrap(after time.Time) time.Duration {
	const century = 100 * 365 * 24 * 3600
	if c.Bits == 0 || c.Bits == 64 || c.epoch == nil {
		return century * time.Second
	}
	wraps := c.Seconds(1 << c.Bits)
	seconds, _ := wraps.Add(wraps, c.epoch).Float64()
	return time.Duration(min(seconds-float64(after.Unix()), century)) * time.Second
}

func formatInstant(seconds *big.Rat) string {
	return time.Unix(Ceiling(seconds).Int64(), 0).UTC().Format(time.RFC3339)
}

// A SharedTime is the time that most of the aligned extents keep.
type SharedTime struct {
	First             int64 // the earliest tick that is kept
	Ticks, Step, Unit uint64
	// Together says that no extent keeps another time, unless it is brief.
	Together bool
	start    int64
}

// Share sums up extents that Align has been given. There must be at least one.
func Share(extents []*Extent) SharedTime {
	type window struct {
		start int64
		span  uint64
	}
	var (
		members = map[window][]*Extent{}
		best    []*Extent
	)
	for _, e := range extents {
		if w := (window{e.start, e.Span}); !e.Brief {
			members[w] = append(members[w], e)
			if len(members[w]) > len(best) {
				best = members[w]
			}
		}
	}
	lead := best[0]
	s := SharedTime{First: lead.firstKept(), Ticks: lead.Span, Unit: 1, Together: len(members) == 1, start: lead.start}
	shortest, common := lead.Stride, uint64(0)
	for _, e := range best {
		common = stream.GCD(stream.GCD(common, e.Stride), stream.Magnitude(e.firstKept()-lead.firstKept()))
		s.First, s.Unit, shortest = min(s.First, e.firstKept()), stream.LCM(s.Unit, e.Stride), min(shortest, e.Stride)
	}
	s.Step = dealtStep(shortest, common, uint64(len(best)))
	return s
}

// Since gives the ticks from First to one of an extent's own, if the extent keeps this time.
func (s *SharedTime) Since(e *Extent, tick int64) (uint64, bool) {
	return uint64(tick - s.First), !e.Brief && e.start == s.start && e.Span == s.Ticks && tick >= s.First && e.Keeps(tick)
}

func (e *Extent) firstKept() int64 {
	if e.start <= e.First {
		return e.First
	}
	return e.First + int64((uint64(e.start-e.First)+e.Stride-1)/e.Stride*e.Stride)
}

// rank orders clocks by how well they tell the time of a pass.
func (c *Clock) rank() int {
	switch {
	case c == nil:
		return 0
	case c.Stamped:
		return 5
	case c.Tick != nil:
		return 4
	case !c.Ordinal:
		return 3
	case c.Measured > 0:
		return 2
	}
	return 1
}
