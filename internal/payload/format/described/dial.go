package described

import (
	"cmp"
	"math/big"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
)

// A dial is the fields that show one rising number: a time or a counter. It has ticks, and perhaps
// whole seconds into which those carry. A counter's two parts go by the same names.
type dial struct {
	ticks  field
	framed bool    // the ticks number the frames of a period
	digits []digit // of the seconds, the highest first
	wrap   uint64  // of the seconds; 0 if they wrap at their width
	// If it has a date, that comes above the digits.
	year, month, day field
	firstYear        uint64
	// fraction repeats a frame's time within the second, at fractionRate.
	fraction     field
	fractionRate uint64
	// It lies in so many blocks. Their stride is given, or else they fill all but the bytes outside.
	repeat, stride, outside int
}

type digit struct {
	field
	seconds uint64
}

// A cycle is a rate: so many ticks last so many whole seconds. It is zero if that is not known.
type cycle struct{ ticks, seconds uint64 }

func (c cycle) hertz() *big.Rat { return loop.Fraction(c.ticks, c.seconds) }

// tickAt is the tick nearest to the start of one of the cycle's seconds, and secondAt its inverse.
func (c cycle) tickAt(second uint64) uint64 { return (second*c.ticks + c.seconds/2) / c.seconds }
func (c cycle) secondAt(tick uint64) uint64 { return ((tick+1)*c.seconds - c.seconds/2 - 1) / c.ticks }

// secondAt is the second of its cycle that the dial shows beside a tick. Ticks that run on
// through the seconds begin none of them, so they are not rounded to one.
func (d *dial) secondAt(tick uint64, c cycle) uint64 {
	if d.ticks.wrap != 0 {
		return tick * c.seconds / c.ticks
	}
	return c.secondAt(tick)
}

// A reading is the second at which a cycle began, and the ticks since.
type reading struct{ seconds, ticks uint64 }

func (d *dial) hasSeconds() bool { return len(d.digits) > 0 }

// isPlain reports whether it is ticks in binary, and at most one such field of seconds.
func (d *dial) isPlain() bool {
	return len(d.digits) <= 1 && d.wrap == 0 && !d.year.exists() && !d.fraction.exists() &&
		!slices.ContainsFunc(d.fields(), func(f *field) bool { return f.bcd })
}

// addPlainly is add for a plain dial that is not repeated, and whose seconds move by whole cycles.
func (d *dial) addPlainly(e *loop.Edit, change frame.Change, payload []byte, times uint64) frame.Change {
	ticks := d.ticks.get(payload)
	if e.Modulus == 0 {
		return d.ticks.put(payload, change, ticks+e.Step*times)
	}
	ticks, seconds := e.Carry(ticks, times)
	if seconds != 0 && len(d.digits) > 0 {
		change = d.digits[0].put(payload, change, d.digits[0].get(payload)+seconds)
	}
	return d.ticks.put(payload, change, ticks)
}

func (d *dial) secondsBits() uint8 {
	if len(d.digits) > 1 || d.wrap != 0 {
		return 64
	}
	return d.digits[0].bits()
}

func (d *dial) seconds(payload []byte) (seconds uint64) {
	for i := range d.digits {
		digit := &d.digits[i]
		seconds += digit.decode(digit.get(payload)) * digit.seconds
	}
	if d.year.exists() {
		part := func(f *field) int { return int(f.decode(f.get(payload))) }
		seconds += uint64(time.Date(int(d.firstYear)+part(&d.year), time.Month(part(&d.month)), part(&d.day), 0, 0, 0, 0, time.UTC).Unix())
	}
	return seconds
}

// spansSeconds reports whether the seconds move within a cycle.
func (d *dial) spansSeconds(c cycle) bool { return c.seconds > 1 && !d.framed && d.hasSeconds() }

func (d *dial) read(payload []byte, c cycle) reading {
	r := reading{d.seconds(payload), d.ticks.decode(d.ticks.get(payload))}
	switch {
	case !d.spansSeconds(c):
	case d.ticks.wrap != 0:
		r.seconds -= d.secondAt(r.ticks, c)
	default:
		r = reading{r.seconds - r.seconds%c.seconds, r.ticks + c.tickAt(r.seconds%c.seconds)}
	}
	return r
}

func (d *dial) write(w *writer, r reading, c cycle) {
	if d.spansSeconds(c) {
		second := d.secondAt(r.ticks, c)
		if r.seconds += second; d.ticks.wrap == 0 {
			r.ticks -= c.tickAt(second)
		}
	}
	d.writeTicks(w, r.ticks, c)
	d.writeSeconds(w, r.seconds)
}

func (d *dial) writeTicks(w *writer, ticks uint64, c cycle) {
	w.set(&d.ticks, ticks)
	if d.fraction.exists() {
		w.set(&d.fraction, ticks*d.fractionRate*c.seconds/c.ticks)
	}
}

func (d *dial) writeSeconds(w *writer, seconds uint64) {
	if wrap := int64(d.wrap); wrap != 0 {
		seconds = uint64((int64(seconds)%wrap + wrap) % wrap)
	}
	if d.year.exists() {
		year, month, day := time.Unix(int64(seconds), 0).UTC().Date()
		w.set(&d.year, uint64(year)-d.firstYear)
		w.set(&d.month, uint64(month))
		w.set(&d.day, uint64(day))
		seconds %= secondsPerDay
	}
	for i := range d.digits {
		if digit := &d.digits[i]; digit.seconds == 1 {
			w.set(&digit.field, seconds)
		} else {
			w.set(&digit.field, seconds/digit.seconds)
			seconds %= digit.seconds
		}
	}
}

// add takes a dial that is in a size.
func (d *dial) add(w *writer, e *loop.Edit, times uint64, c cycle) {
	for i := range d.repeat {
		w.base = i * d.stride
		block := w.payload[w.base:]
		switch ticks := d.ticks.decode(d.ticks.get(block)); {
		case e.Modulus == 0:
			w.set(&d.ticks, ticks+e.Step*times)
		case d.spansSeconds(c):
			r := d.read(block, c)
			ticks, seconds := e.Carry(r.ticks, times)
			d.write(w, reading{r.seconds + seconds, ticks}, c)
		default:
			ticks, seconds := e.Carry(ticks, times)
			d.writeTicks(w, ticks, c)
			if seconds != 0 && d.hasSeconds() {
				d.writeSeconds(w, d.seconds(block)+seconds)
			}
		}
	}
}

// edit is the one that adds so many ticks, which may be negative. It lacks an Encoding.
func (d *dial) edit(ticks *big.Int, c cycle) loop.Edit {
	modulus := d.ticks.wrap
	if d.hasSeconds() {
		modulus = c.ticks
	}
	if modulus == 0 {
		return loop.Edit{Step: low64(ticks)}
	}
	cycles, rest := new(big.Int).DivMod(ticks, new(big.Int).SetUint64(modulus), new(big.Int))
	return loop.Edit{Step: low64(cycles), Fraction: rest.Uint64(), Modulus: modulus, Period: c.seconds}
}

// low64 is in two's complement.
func low64(n *big.Int) uint64 { return new(big.Int).And(n, new(big.Int).SetUint64(1<<64-1)).Uint64() }

func (d *dial) fields() []*field {
	all := []*field{&d.ticks, &d.year, &d.month, &d.day, &d.fraction}
	for i := range d.digits {
		all = append(all, &d.digits[i].field)
	}
	return slices.DeleteFunc(all, func(f *field) bool { return !f.exists() })
}

func (d *dial) strideIn(size int) int { return cmp.Or(d.stride, (size-d.outside)/d.repeat) }

// in is the dial as it lies in a payload of that size. It also gives the end of its last field.
func (d dial) in(size int) (_ *dial, end int) {
	d.digits, d.stride = slices.Clone(d.digits), d.strideIn(size)
	for _, f := range d.fields() {
		*f = f.in(size)
		end = max(end, f.at+window+(d.repeat-1)*d.stride)
	}
	return &d, end
}
