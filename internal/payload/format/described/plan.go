package described

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"slices"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// checksumTries is how many of a source's first packets may have a wrong checksum.
const checksumTries = 8

type planner struct {
	loop.FramePlanner
	*Format
	layout    *layout // of the first packet
	epoch     int64   // the one of its epochs that the capture shows
	cycles    []cycle // of the time, by substream
	checksums []bool  // whether that has shown a right one
	times     []loop.Ends[reading]
	overflows bool // some ticks were too many for a second

	serials    *check.Table
	serialEnds []loop.Ends[uint64]
}

// A thread is a source, and how its dials run.
type thread struct {
	*loop.Thread
	time, count cycle
	// perTick is the ticks of the time in one of the window's. It is nil if the time stays.
	perTick     *big.Rat
	hasChecksum bool
	moves       []move
	latest      shape       // of its packets
	edits       []loop.Edit // for that
}

// NewPlanner implements loop.Loopable.
func (f *Format) NewPlanner() loop.RulePlanner {
	return &planner{FramePlanner: loop.NewFramePlanner(f), Format: f, serials: check.NewTable(stream.Numbering{Step: 1})}
}

func (p *planner) Observe(_ uint64, d *pcap.Datagram) bool {
	h, ok := p.Read(d.Payload)
	if !ok {
		return find(p.uncounted, d.Payload) != nil
	}
	l, s := find(p.layouts, d.Payload), p.Table.Observe(d, &h)
	if s == nil {
		return true
	}
	if s.Index == len(p.cycles) {
		p.cycles, p.checksums = append(p.cycles, p.timeCycle(l, d.Payload)), append(p.checksums, false)
	}
	if s.Packets <= checksumTries && !p.checksums[s.Index] {
		p.checksums[s.Index] = l.crc.isRight(d.Payload)
	}
	if p.layout == nil {
		p.layout, p.epoch = l, l.epochAt(d)
	}
	if c := p.cycles[s.Index]; !p.timeStays {
		at := l.time.read(d.Payload, c)
		p.times = loop.NoteEnds(p.times, s, h.Count, at)
		p.overflows = p.overflows || l.time.hasSeconds() && !l.time.framed && at.ticks >= c.ticks
	}
	serial := l.serial.get(d.Payload)
	if p.serialEnds = loop.NoteEnds(p.serialEnds, s, h.Count, serial); l.serial.exists() {
		p.serials.Observe(d, &stream.Header{Count: serial, Bits: l.serial.bits()})
	}
	return true
}

// epochAt takes a later epoch than the first only if that dates a packet within a year of its capture.
func (l *layout) epochAt(d *pcap.Datagram) int64 {
	for i := 1; i < len(l.epochs); i++ {
		named := halfYearsAfter(l.epochs[i], l.halfYears.get(d.Payload)) + int64(l.time.seconds(d.Payload))
		if stream.Magnitude(named-d.Time.Unix()) < secondsPerYear {
			return l.epochs[i]
		}
	}
	if l.epochs == nil {
		return 0
	}
	return l.epochs[0]
}

func (p *planner) Plan(meter *loop.Meter) (*loop.RulePlan, error) {
	switch {
	case p.layout == nil:
		return nil, fmt.Errorf("the capture has none of the packets by which %s counts", p.name)
	case p.overflows && p.timeOption != "":
		return nil, fmt.Errorf("the time's ticks are not %s, so this is another revision; pass %s, which advances only the %s",
			p.timeOption, p.rule, p.Table.CountName)
	case p.overflows:
		return nil, fmt.Errorf("a second has more ticks than the rate allows; check the time's fields, or pass %s:rate=HZ", p.rule)
	}
	p.WholePeriods = p.layout.count.framed && p.layout.count != p.layout.time
	aligned, err := p.Threads(meter)
	if err != nil {
		return nil, err
	}
	threads, lead, err := p.planThreads(aligned)
	if err == nil {
		err = p.planSerials(threads)
	}
	if err != nil {
		return nil, err
	}
	plan, err := p.Finish(aligned, meter)
	if err != nil {
		return nil, err
	}
	if err := p.setClock(plan.Clock, threads, lead); err != nil {
		return nil, err
	}
	editor := p.newEditor(threads)
	plan.Place = p.Placer(editor.edit)
	editor.followUncounted(plan, lead)
	return plan, nil
}

// planThreads also gives the thread that shows the time best. That is nil if there are several clocks.
func (p *planner) planThreads(aligned []*loop.Thread) (threads []*thread, lead *thread, err error) {
	longest := map[uint64]*thread{} // by clock
	for _, own := range aligned {
		t := &thread{Thread: own, time: p.cycles[own.Substreams[0].Index], count: cycle{own.Rate.Frames, own.Rate.Seconds}}
		if p.layout.count == p.layout.time && p.layout.count.framed {
			t.time = t.count
		} else if p.layout.count == p.layout.time {
			t.count = t.time
		}
		t.hasChecksum = slices.ContainsFunc(t.Substreams, func(s *check.Substream) bool { return p.checksums[s.Index] })
		if best := longest[t.Window.Clock]; best == nil || t.Span() > best.Span() {
			longest[t.Window.Clock] = t
		}
		threads = append(threads, t)
	}
	for _, t := range threads {
		if err := p.planThread(t, longest[t.Window.Clock]); err != nil {
			return nil, nil, fmt.Errorf("%s: %w", p.Table.Name(&t.Series), err)
		}
	}
	if len(longest) == 1 {
		lead = longest[threads[0].Window.Clock]
	}
	return threads, lead, nil
}

func (p *planner) planThread(t, longest *thread) (err error) {
	l := p.layout
	switch {
	case l.crc != nil && !l.crc.optional && !t.hasChecksum:
		return fmt.Errorf("the checksum is wrong in its first packets; if %s has one, check its description", p.name)
	case t.Stride == 0 && !l.jitters:
		return fmt.Errorf("one %s shows no step; take a longer capture, or state the step", p.Table.CountName)
	case p.Table.Step == 0 && t.Distinct > 1 && !t.Even():
		return fmt.Errorf("the %s moves in uneven steps; check its field, or give the time jitter = true", p.Table.CountName)
	case p.Table.Step != 0 && t.Stride != p.Table.Step:
		return fmt.Errorf("the %s does not move in steps of %d; check its field and its step", p.Table.CountName, p.Table.Step)
	case p.Table.MustRunOn && t.Distinct > 1 && !t.RunsOn():
		return fmt.Errorf("the %s skips most of its steps; check its field, its byte order and its step", p.Table.CountName)
	}
	if !p.timeStays {
		if t.perTick, err = p.ticksPerTick(t, longest); err != nil {
			return err
		}
	}
	t.moves = append(p.movesBy(t, t.Window.Span, loop.EachPass), p.movesBy(t, t.Window.Stride, loop.EachStep)...)
	switch {
	case p.WholePeriods:
		t.Step = fmt.Sprintf("each pass adds %s of %d packets", units.Count(t.Frames()/t.Rate.Frames, "frame"), t.Rate.Frames)
	case l.period.isKnown():
		t.Step = fmt.Sprintf("each pass adds %s, at %d in %d s", units.Count(t.Frames(), "frame"), t.Rate.Frames, t.Rate.Seconds)
	case l.count.framed:
		t.Step = fmt.Sprintf("each pass adds %s, at %d a second", units.Count(t.Frames(), "frame"), t.Rate.Frames)
	case l.jitters:
		t.Step = fmt.Sprintf("each pass adds %v to the timestamp", t.timeIn(t.Window.Span))
	default:
		t.Step = fmt.Sprintf("each pass adds %d to the %s", t.Window.Span, p.Table.CountName)
	}
	switch {
	case l.time == nil || l.time == l.count:
	case p.timeStays:
		t.Step += fmt.Sprintf("; the time stays (see %s:%s)", p.rule, p.timeOption)
	case t.time.ticks == 0:
		t.Step += fmt.Sprintf(" and %v to the timestamp", t.timeIn(t.Window.Span))
	default:
		seconds := new(big.Rat).Quo(new(big.Rat).SetInt(t.timeIn(t.Window.Span)), t.time.hertz())
		t.Step += fmt.Sprintf(" and %s s to the time", seconds.FloatString(len(fmt.Sprint(t.time.ticks-1))))
	}
	return nil
}

// timeIn is the ticks of the time in so many of the window's, rounded.
func (t *thread) timeIn(ticks uint64) *big.Int {
	exact := new(big.Rat).Mul(t.perTick, loop.Fraction(ticks, 1))
	return floor(exact.Add(exact, big.NewRat(1, 2)))
}

func floor(r *big.Rat) *big.Int { return new(big.Int).Div(r.Num(), r.Denom()) }

// movesBy moves a thread's counter and time by so many of its window's ticks.
func (p *planner) movesBy(t *thread, ticks uint64, when loop.Occasion) (moves []move) {
	if l := p.layout; l.count != l.time {
		count := ticks
		if l.count.framed {
			count /= t.Window.Stride
		}
		if when != loop.EachStep || !l.count.framed {
			moves = append(moves, move{of: theCounter, when: when, ticks: new(big.Int).SetUint64(count)})
		}
	}
	if t.perTick != nil {
		moves = append(moves, move{of: theTime, when: when, ticks: t.timeIn(ticks)})
	}
	return moves
}

// finelyTimed is so many ticks a packet that rounding them does not matter.
var finelyTimed = big.NewRat(1e9, 1)

func (p *planner) ticksPerTick(t, longest *thread) (*big.Rat, error) {
	switch {
	case p.layout.timeIsCount() && p.layout.time.framed:
		return loop.Fraction(1, t.Window.Stride), nil
	case p.layout.timeIsCount():
		return big.NewRat(1, 1), nil
	case p.step != 0:
		return loop.Fraction(p.step, t.Window.Stride), nil
	}
	interval := p.interval(longest)
	if interval.Sign() <= 0 {
		option := cmp.Or(p.timeOption, "ticks")
		return nil, fmt.Errorf("the time does not move in the capture; pass %s:%sstep=N, the %s between packets",
			p.rule, map[bool]string{true: option + ","}[p.timeOption != ""], option)
	}
	if ratio, _ := new(big.Rat).Quo(p.interval(t), interval).Float64(); !p.Table.SharesClock && t.Distinct > 8 && math.Abs(ratio-1) > 0.01 {
		return nil, fmt.Errorf("its packets come at another rate than those of %s; give each a rule of its own with src= or dst=",
			p.Table.Name(&longest.Series))
	}
	if p.Live() && interval.Cmp(finelyTimed) > 0 { // a fraction would be rounded in each of very many units
		interval.SetInt(loop.Ceiling(interval))
	}
	return interval.Quo(interval, loop.Fraction(t.Window.Stride, 1)), nil
}

// interval is the mean ticks of the time from one of a thread's packets to the next, or 0.
func (p *planner) interval(t *thread) *big.Rat {
	d, ends := p.layout.time, loop.EndsOf(p.times, &t.Series)
	elapsed := big.NewInt(d.ticksBetween(ends.Low, ends.High))
	if d.hasSeconds() {
		seconds := stream.Difference(ends.High.seconds, ends.Low.seconds, d.secondsBits())
		if seconds < 0 {
			seconds += int64(d.wrap)
		}
		elapsed.Add(elapsed, new(big.Int).Mul(big.NewInt(seconds/int64(t.time.seconds)), new(big.Int).SetUint64(t.time.ticks)))
	}
	steps := p.Table.StepsBetween(&t.Series, t.Low, t.High)
	if steps == 0 {
		return new(big.Rat)
	}
	return new(big.Rat).SetFrac(elapsed, new(big.Int).SetUint64(steps))
}

// ticksBetween leaves out any seconds. Without those, it counts forwards through a wrap.
func (d *dial) ticksBetween(from, to reading) int64 {
	switch {
	case d.hasSeconds():
		return int64(to.ticks - from.ticks)
	case d.ticks.wrap != 0:
		return int64((to.ticks + d.ticks.wrap - from.ticks) % d.ticks.wrap)
	}
	return int64((to.ticks - from.ticks) & d.ticks.mask)
}
