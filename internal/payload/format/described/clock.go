package described

import (
	"cmp"
	"fmt"
	"math/big"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/pcap"
)

// setClock says how long a tick lasts, and adds the moves that stamp the stream. lead is nil if the threads have several clocks.
func (p *planner) setClock(clock *loop.Clock, threads []*thread, lead *thread) error {
	if p.WholePeriods {
		clock.Tick = nil // its periods are no seconds
	}
	for _, t := range threads {
		if p.Stamps() && (lead == nil || !p.Shared.Together || t.count.seconds != lead.count.seconds || p.Shared.Unit%t.Window.Stride != 0) {
			return loop.ErrClocksDiffer
		}
	}
	if lead == nil {
		return nil
	}
	l := p.layout
	switch {
	case l.time == nil && p.Rate != nil:
		clock.Tick = new(big.Rat).Inv(p.Rate)
	case lead.perTick != nil && lead.time.ticks != 0:
		clock.Tick = new(big.Rat).Quo(lead.perTick, lead.time.hertz())
	}
	if isPlain := !l.jitters && !l.count.hasSeconds() && l.countWrap() == 0 && (l.time == nil || l.time == l.count); isPlain {
		clock.Bits, clock.First = lead.Bits, lead.CountAt(p.Shared.First)
	}
	var once move
	switch clock.Stamped = p.Stamps(); {
	case p.Live():
		once = p.stampPresent(clock, lead)
	case p.HasStart:
		var err error
		if once, err = p.stampStart(clock, lead); err != nil {
			return err
		}
	}
	unitTime := p.countInTicksOfTime(clock, lead)
	for i := 0; i < len(threads) && p.Stamps(); i++ {
		t := threads[i]
		t.moves = append(t.moves, once)
		for _, m := range p.movesBy(t, p.Shared.Unit, loop.EachUnit) {
			if m.of == theTime && unitTime != nil {
				m.ticks = unitTime
			}
			t.moves = append(t.moves, m)
		}
	}
	return nil
}

// countInTicksOfTime is for a time that is rounded in each pass, and would drift from a clock that counts
// packets. It returns the ticks in a unit, or nil if it has left the clock as it is.
func (p *planner) countInTicksOfTime(clock *loop.Clock, lead *thread) *big.Int {
	if p.layout.timeIsCount() || lead.perTick == nil || clock.Tick == nil ||
		new(big.Rat).Mul(lead.perTick, loop.Fraction(lead.Window.Stride, 1)).Cmp(finelyTimed) > 0 {
		return nil
	}
	// Rounding down keeps a counter from falling back from one live run to the next.
	unit := max(floor(new(big.Rat).Mul(lead.perTick, loop.Fraction(clock.Unit, 1))).Uint64(), 1)
	clock.Tick = new(big.Rat).Inv(lead.time.hertz())
	clock.Ticks, clock.Step, clock.Unit = max(lead.timeIn(clock.Ticks).Uint64(), 1), max(lead.timeIn(clock.Step).Uint64(), 1), unit
	perTick, _ := lead.perTick.Float64()
	tickOf := clock.TickOf
	clock.TickOf = func(d *pcap.Datagram) (uint64, bool) {
		tick, ok := tickOf(d)
		return uint64(float64(tick)*perTick + 0.5), ok
	}
	return new(big.Int).SetUint64(unit)
}

// firstReading is the time at which a pass begins.
func (p *planner) firstReading(lead *thread) (seconds uint64, ticks *big.Rat) {
	low := loop.EndsOf(p.times, &lead.Series).Low
	ticks = new(big.Rat).Mul(lead.perTick, big.NewRat(p.Shared.First-lead.Tick(lead.Count(lead.Low)), 1))
	ticks.Add(ticks, loop.Fraction(low.ticks, 1))
	if !p.layout.time.hasSeconds() {
		return 0, ticks
	}
	cycles := floor(new(big.Rat).Quo(ticks, loop.Fraction(lead.time.ticks, 1)))
	ticks.Sub(ticks, new(big.Rat).Mul(new(big.Rat).SetInt(cycles), loop.Fraction(lead.time.ticks, 1)))
	return low.seconds + low64(cycles)*lead.time.seconds, ticks
}

// stampPresent gives the clock its epoch, and returns the move that takes the stream back to that.
func (p *planner) stampPresent(clock *loop.Clock, lead *thread) move {
	l, zero := p.layout, cmp.Or(p.Sync, big.NewRat(p.epoch, 1))
	once := move{of: theTime, when: loop.Once, ticks: new(big.Int)}
	if l.time == nil || clock.Bits != 0 {
		first := lead.CountAt(p.Shared.First)
		clock.First, clock.Epoch = first%clock.Unit, func(time.Time) *big.Rat { return zero }
		return move{of: theCount, when: loop.Once, ticks: new(big.Int).Neg(new(big.Int).SetUint64(first - clock.First))}
	}
	seconds, ticks := p.firstReading(lead)
	switch rewinds := p.Sync != nil || l.halfYears.exists(); {
	case rewinds && l.time.hasSeconds():
		once.seconds, seconds = -int64(seconds), 0
	case rewinds:
		once.ticks.Neg(floor(ticks))
		ticks.Add(ticks, new(big.Rat).SetInt(once.ticks))
	}
	if l.timeIsCount() {
		clock.First, ticks = floor(ticks.Quo(ticks, lead.perTick)).Uint64(), new(big.Rat)
	}
	since := ticks.Add(ticks.Quo(ticks, lead.time.hertz()), loop.Fraction(seconds, 1))
	if l.halfYears.exists() {
		once.halfYears = new(uint64)
	}
	clock.Epoch = func(start time.Time) *big.Rat {
		if once.halfYears == nil {
			return new(big.Rat).Add(zero, since)
		}
		// No leap second can lie between the latest half-year's start and the present.
		*once.halfYears = 0
		for *once.halfYears < l.halfYears.mask && halfYearsAfter(p.epoch, *once.halfYears+1) <= start.Unix() {
			*once.halfYears++
		}
		return new(big.Rat).Add(big.NewRat(halfYearsAfter(p.epoch, *once.halfYears), 1), since)
	}
	return once
}

// stampStart returns the move that gives the highest part of the count the rule's start.
func (p *planner) stampStart(clock *loop.Clock, lead *thread) (move, error) {
	d, once := p.layout.count, move{of: theCount, when: loop.Once, ticks: new(big.Int)}
	most, start := cmp.Or(d.ticks.wrap, d.ticks.mask+1)-1, new(big.Int).SetUint64(p.Start)
	if d.hasSeconds() {
		most = min(cmp.Or(d.wrap, 1<<d.secondsBits())-1, 1<<40)
	}
	switch {
	case p.Start > most:
		return once, fmt.Errorf("start=%d does not fit: the field holds up to %d", p.Start, most)
	case d != p.layout.time && d.framed:
		period := int64(lead.Rate.Frames * lead.Window.Stride)
		fromLow := floor(big.NewRat(p.Shared.First, period)).Int64() - floor(big.NewRat(lead.Tick(lead.Count(lead.Low)), period)).Int64()
		once.seconds = int64(p.Start-lead.Count(lead.Low)>>p.Table.FrameBits) - fromLow
	case d != p.layout.time:
		once.ticks.Sub(start, new(big.Int).SetUint64(lead.CountAt(p.Shared.First)))
	default:
		seconds, ticks := p.firstReading(lead)
		if !d.hasSeconds() {
			once.ticks.Sub(start, floor(ticks))
			break
		}
		if d.spansSeconds(lead.time) {
			seconds += d.secondAt(floor(ticks).Uint64(), lead.time)
		}
		if once.seconds = int64(p.Start - seconds); d.spansSeconds(lead.time) && d.ticks.wrap == 0 {
			once.ticks, once.seconds = loop.Ceiling(new(big.Rat).Mul(big.NewRat(once.seconds, 1), lead.time.hertz())), 0
		}
	}
	if clock.Bits != 0 {
		clock.First = p.Start
	}
	return once, nil
}
