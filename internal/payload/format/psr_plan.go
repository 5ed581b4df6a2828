package format

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

func (p psr) NewPlanner() loop.RulePlanner {
	return &psrPlanner{FramePlanner: loop.NewFramePlanner(p), rule: p}
}

type psrTime struct{ seconds, attoseconds uint64 }

type psrPlanner struct {
	loop.FramePlanner
	rule     psr
	times    []loop.Ends[psrTime]
	notATime bool
}

func (p *psrPlanner) Observe(_ uint64, d *pcap.Datagram) bool {
	h, ok := p.Format.Read(d.Payload)
	if !ok {
		return false
	}
	if f := p.Table.Observe(d, &h); f != nil {
		field := d.Payload[psrTimeOffset:]
		at := psrTime{uint64(binary.LittleEndian.Uint32(field[8:])), binary.LittleEndian.Uint64(field)}
		p.times = loop.NoteEnds(p.times, f, h.Count, at)
		p.notATime = p.notATime || at.attoseconds >= attosecondsPerSecond
	}
	return true
}

func (p *psrPlanner) Plan(meter *loop.Meter) (*loop.RulePlan, error) {
	if p.rule.attoseconds && p.notATime {
		return nil, errors.New("bytes 8 to 15 are not attoseconds, so this is another revision; " +
			"pass psr, which advances only the sequence number")
	}
	threads, err := p.Threads(meter)
	if err != nil {
		return nil, err
	}
	longest := map[uint64]*loop.Thread{} // by clock: it measures the packet interval best
	for _, t := range threads {
		if best := longest[t.Window.Clock]; best == nil || t.Span() > best.Span() {
			longest[t.Window.Clock] = t
		}
	}
	for _, t := range threads {
		number := stream.Field{Width: 8, LittleEndian: true}
		t.Edits = []loop.Edit{loop.EditOf(number, t.Frames()), loop.EditOf(number, 1).On(loop.EachStep)}
		t.Step = fmt.Sprintf("each pass adds %d to the sequence number", t.Frames())
		if !p.rule.attoseconds {
			t.Step += "; the time stays (see psr:attoseconds)"
			continue
		}
		interval, err := p.interval(longest[t.Window.Clock])
		if err != nil {
			return nil, err
		}
		e := psrTimeEdit(interval, t.Frames())
		t.Edits = append(t.Edits, e, psrTimeEdit(interval, 1).On(loop.EachStep))
		t.Step += fmt.Sprintf(" and %d.%018d s to the time", e.Step, e.Fraction)
	}
	plan, err := p.Finish(threads, meter)
	if err != nil {
		return nil, err
	}
	switch {
	case p.rule.now && (len(longest) > 1 || !p.Shared.Together):
		return nil, loop.ErrClocksDiffer
	case p.rule.attoseconds && len(longest) == 1:
		lead := longest[threads[0].Window.Clock]
		interval, _ := p.interval(lead) // it has passed above
		plan.Clock.Tick = new(big.Rat).Quo(interval, big.NewRat(attosecondsPerSecond, 1))
		if p.rule.now {
			p.stampPresent(plan.Clock, threads, lead, interval)
		}
	}
	return plan, nil
}

// interval is the attoseconds from one of the thread's packets to the next.
func (p *psrPlanner) interval(t *loop.Thread) (*big.Rat, error) {
	if p.rule.step != 0 {
		return loop.Fraction(p.rule.step, 1), nil
	}
	times := loop.EndsOf(p.times, &t.Series)
	elapsed := big.NewInt(stream.Difference(times.High.seconds, times.Low.seconds, 32))
	elapsed.Mul(elapsed, big.NewInt(attosecondsPerSecond)).Add(elapsed, big.NewInt(int64(times.High.attoseconds-times.Low.attoseconds)))
	if t.Span() == 0 || elapsed.Sign() <= 0 {
		return nil, fmt.Errorf("%s: the time does not move in the capture; pass psr:attoseconds,step=N, the attoseconds between packets",
			p.Table.Name(&t.Series))
	}
	interval := new(big.Rat).SetFrac(elapsed, new(big.Int).SetUint64(t.Span()))
	if p.rule.now { // a fraction would be rounded in each of very many units
		interval.SetInt(loop.Ceiling(interval))
	}
	return interval, nil
}

// psrTimeEdit adds the time that so many packets take.
func psrTimeEdit(interval *big.Rat, packets uint64) loop.Edit {
	exact := new(big.Rat).Mul(interval, loop.Fraction(packets, 1))
	exact.Add(exact, big.NewRat(1, 2))
	seconds, fraction := new(big.Int).DivMod(new(big.Int).Div(exact.Num(), exact.Denom()), big.NewInt(attosecondsPerSecond), new(big.Int))
	return loop.Edit{Encoding: psrTimeFields, Offset: psrTimeOffset, Width: 12, Period: 1,
		Step: seconds.Uint64(), Fraction: fraction.Uint64(), Modulus: attosecondsPerSecond}
}

// stampPresent moves the stream on by whole packets, as if its scan had lasted until now.
// The seconds are taken to be Unix time.
func (p *psrPlanner) stampPresent(clock *loop.Clock, threads []*loop.Thread, lead *loop.Thread, interval *big.Rat) {
	low, packets := loop.EndsOf(p.times, &lead.Series).Low, stream.Difference(lead.CountAt(p.Shared.First), lead.Count(lead.Low), 64)
	first := new(big.Rat).Mul(clock.Tick, big.NewRat(packets, 1))
	first.Add(first, loop.Fraction(low.seconds, 1)).Add(first, loop.Fraction(low.attoseconds, attosecondsPerSecond))
	clock.Stamped, clock.Epoch = true, func(time.Time) *big.Rat { return first }
	for _, t := range threads {
		t.Edits = append(t.Edits, loop.Edit{When: loop.EachUnit, Encoding: loop.LittleEndian, Width: 8, Step: 1},
			psrTimeEdit(interval, 1).On(loop.EachUnit))
	}
}
