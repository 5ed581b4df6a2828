package described

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"strings"
	"time"
)

func (b *builder) parseCounter(n *node) *dial {
	d := &dial{ticks: b.field(n, true, "bcd", "wrap", "step", "within", "repeat", "stride", "outside")}
	b.step = n.get("step").number(1, d.ticks.mask)
	if within := n.get("within"); within != nil {
		d.digits, d.wrap, d.framed = []digit{{d.ticks, 1}}, d.ticks.wrap, true
		d.ticks = b.field(within, true, "bcd")
	}
	return b.finishDial(n, d)
}

func (b *builder) finishDial(n *node, d *dial) *dial {
	n.require(!d.framed || d.ticks.bits() <= 32 && d.wrap < 1<<28 && b.step == 0, "frames have up to 32 bits and no step, and wrap within 2^28")
	d.repeat, d.stride, d.outside = int(max(n.get("repeat").number(1, mostRepeats), 1)), n.get("stride").size(1), n.get("outside").size(0)
	n.require((d.repeat > 1) == (n.get("stride") != nil || n.get("outside") != nil), "repeat goes with a stride, or with the bytes outside")
	for _, f := range d.fields() {
		n.require(d.repeat == 1 || f.Offset >= 0, "repeated fields cannot count from the end")
		if d.stride != 0 {
			b.offset(n, f.Offset-b.shift, f.at+window-f.Offset+(d.repeat-1)*d.stride)
		} else if d.repeat > 1 {
			n.require(b.blocks == 0 || b.blocks == d.repeat && b.outside == d.outside, "the time and the counter must have the same blocks")
			b.blocks, b.outside, b.blockReach = d.repeat, d.outside, max(b.blockReach, f.at+window)
		}
	}
	return d
}

func (b *builder) parseTime(n *node) *dial {
	n.allow("year", "month", "day", "days", "hours", "minutes", "seconds", "frame", "period", "ticks", "rate", "step", "jitter",
		"epoch", "half_years", "invalid", "repeat", "stride", "outside")
	d := &dial{ticks: b.field(n.get("ticks"), true, "bcd", "wrap")}
	b.parseSeconds(n, d)
	b.step, b.jitters = n.get("step").number(1, math.MaxInt64), n.get("jitter").isTrue()
	b.period, b.halfYears, b.invalid = b.stated(n.get("period")), b.field(n.get("half_years"), false), b.field(n.get("invalid"), false)
	for _, epoch := range n.get("epoch").items() {
		at, err := time.Parse(time.RFC3339, strings.Replace(epoch.text, " ", "T", 1))
		if err != nil {
			at, err = time.Parse(time.DateOnly, epoch.text)
		}
		epoch.require(err == nil && at.Nanosecond() == 0, "want a date or an instant, such as 1970-01-01 or 1999-12-31T23:59:28Z")
		b.epochs = append(b.epochs, at.Unix())
	}
	if d.year.exists() {
		n.require(b.epochs == nil, "a date has no epoch")
		b.epochs = []int64{0}
	}
	n.require(!b.halfYears.exists() || b.epochs != nil && d.hasSeconds() && b.halfYears.bits() <= 8,
		"half_years has up to 8 bits, and needs an epoch and seconds")
	if d.ticks.bcd && d.hasSeconds() && n.get("ticks").get("wrap") == nil {
		d.ticks.wrap = 0 // they start again with each second
	}
	b.parseRates(n, d)
	if frame := n.get("frame"); frame != nil {
		frame.require(d.hasSeconds() && !b.jitters, "it needs seconds, and has no jitter")
		if d.fraction = d.ticks; d.fraction.exists() {
			isWhole := len(b.cycles) == 1 && b.cycles[0].seconds == 1 && b.cycles[0].ticks <= 1e9 && !b.period.isKnown()
			if n.require(isWhole, "beside a frame, ticks need a whole rate of up to 1e9, and there is no period"); isWhole {
				d.fractionRate = b.cycles[0].ticks
			}
		}
		d.ticks, d.framed, b.rates, b.cycles = b.field(frame, true, "bcd"), true, nil, nil
	}
	n.require(d.ticks.exists(), "it needs ticks or a frame; a counter that runs beside the seconds is ticks, with a rate and any wrap")
	n.require(d.framed || !b.period.isKnown(), "only frames have a period")
	n.require(d.framed || !d.hasSeconds() || b.rates != nil, "ticks beside seconds need a rate")
	return b.finishDial(n, d)
}

func (b *builder) parseSeconds(n *node, d *dial) {
	if year := n.get("year"); year != nil || n.get("month") != nil || n.get("day") != nil {
		d.year, d.firstYear = b.field(n.need("year"), true, "bcd", "plus"), year.get("plus").number(0, 9999)
		d.month, d.day = b.field(n.need("month"), true, "bcd"), b.field(n.need("day"), true, "bcd")
		n.require(n.get("days") == nil, "a date has a day, and no days")
	}
	for _, unit := range []struct {
		key            string
		seconds, whole uint64
	}{{"days", secondsPerDay, 0}, {"hours", 3600, 24}, {"minutes", 60, 60}, {"seconds", 1, 0}} {
		f := b.field(n.get(unit.key), true, "bcd", "wrap")
		if !f.exists() {
			continue
		}
		if !d.hasSeconds() && !d.year.exists() {
			if unit.seconds > 1 && n.get(unit.key).get("wrap") == nil {
				f.wrap = cmp.Or(unit.whole, f.wrap, min(f.mask, 1<<32)+1)
			}
			n.require(f.wrap < 1<<44, "its %s wrap too late", unit.key)
			d.wrap = f.wrap * unit.seconds
		}
		d.digits = append(d.digits, digit{f, unit.seconds})
	}
	n.require(n.get("seconds") != nil || !d.hasSeconds() && !d.year.exists(), "it needs the key seconds")
}

func (b *builder) parseRates(n *node, d *dial) {
	rates := n.get("rate")
	if len(rates.entries()) > 0 {
		b.rateAt, rates = b.field(rates, false, "values"), rates.need("values")
	}
	for _, value := range rates.items() {
		value.require(b.rateAt.exists() || !rates.isList, "want one rate, or a field and its values")
		rate := value.hertz()
		c, err := d.cycleAt(rate)
		value.require(err == nil, "%v", err)
		b.rates, b.cycles = append(b.rates, rate), append(b.cycles, c)
	}
	if b.rateAt.exists() {
		b.constants = append(b.constants, constant{field: b.rateAt, ranges: [][2]uint64{{0, uint64(len(b.rates)) - 1}}}.prepared())
	}
}

// cycleAt gives the cycle in which the dial's ticks run at a rate.
func (d *dial) cycleAt(rate *big.Rat) (cycle, error) {
	ticks, seconds := rate.Num(), rate.Denom()
	if d.hasSeconds() && d.ticks.wrap != 0 {
		ticks = new(big.Int).SetUint64(d.ticks.wrap)
		lasts := new(big.Rat).Quo(new(big.Rat).SetInt(ticks), rate)
		if seconds = lasts.Num(); !lasts.IsInt() {
			return cycle{1, 1}, fmt.Errorf("the ticks wrap after %s s, which must be whole seconds", lasts.FloatString(6))
		}
	}
	switch {
	case new(big.Int).Mul(ticks, seconds).BitLen() > 62:
		return cycle{1, 1}, fmt.Errorf("%s Hz has too many digits: write it as a fraction", rate.FloatString(6))
	case d.hasSeconds() && (ticks.Cmp(seconds) < 0 || (ticks.Uint64()-1)/seconds.Uint64() > d.ticks.mask):
		return cycle{1, 1}, fmt.Errorf("a second has %s ticks, which must be at least 1 and fit their field", rate.RatString())
	}
	return cycle{ticks.Uint64(), seconds.Uint64()}, nil
}
