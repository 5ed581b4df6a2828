package described

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A Format is a description, with the options that a rule gave it.
type Format struct {
	*Description
	loop.Timing
	rule           string // its name in a rule
	frames, period uint64 // these overrule the header
	cycle          cycle  // of Timing.Rate
	step           uint64 // ticks of the time, from one packet to the next
	timeStays      bool
	hasMagic       bool
	shortest       int // payload
}

// With takes the name by which a rule calls the description, and the rule's options.
func (d *Description) With(rule, options string) (*Format, error) {
	f, l := &Format{Description: d, rule: rule, hasMagic: true, shortest: math.MaxInt32}, d.layouts[0]
	for _, l := range d.layouts {
		f.hasMagic, f.shortest = f.hasMagic && l.hasMagic(), min(f.shortest, l.least)
	}
	known, timeMoves := f.Options(), d.timeOption == ""
	if l.time == nil || l.time.framed {
		delete(known, "rate")
	} else {
		known["step"] = stream.Positive(&f.step, math.MaxUint64)
	}
	if l.time == nil {
		known = f.Options() // they are for the counter
	}
	if l.count.framed {
		known[d.framesOption] = stream.Positive(&f.frames, min(l.count.ticks.mask+1, 1<<30))
	}
	if l.period.isKnown() {
		known["period"] = stream.Positive(&f.period, math.MaxUint16)
	}
	if d.timeOption != "" {
		known[d.timeOption] = stream.Switch(&timeMoves)
	}
	err := cmp.Or(known.Parse(options), f.Check())
	if f.timeStays = l.time == nil || !timeMoves && !f.Live(); err == nil && f.Rate != nil && l.time != nil {
		f.cycle, err = l.time.cycleAt(f.Rate)
	}
	switch {
	case err != nil:
		return nil, err
	case f.timeStays && f.step != 0:
		return nil, fmt.Errorf("step is for the time fields: write %s:%s,step=N", rule, d.timeOption)
	case f.Sync != nil && l.halfYears.exists():
		return nil, errors.New("its packets state their epoch, so it takes now instead of sync=")
	case f.Now && l.epochs == nil, f.Live() && f.Rate == nil && l.rates == nil && (l.time == nil || !l.time.framed):
		return nil, fmt.Errorf("the description does not say what time the packets count: pass %s:rate=HZ,sync=UNIX", rule)
	}
	return f, nil
}

func (f *Format) String() string { return f.name }

// Recognises leaves out the uncounted layouts.
func (f *Format) Recognises(payload []byte) bool { return find(f.layouts, payload) != nil }

// timeCycle is that of a time in ticks.
func (f *Format) timeCycle(l *layout, payload []byte) cycle {
	switch {
	case f.cycle.ticks != 0 || l.cycles == nil:
		return f.cycle
	case l.rateAt.exists():
		return l.cycles[l.rateAt.get(payload)]
	}
	return l.cycles[0]
}

// Read implements stream.Format.
func (f *Format) Read(payload []byte) (h stream.Header, ok bool) {
	l := find(f.layouts, payload)
	if l == nil {
		return h, false
	}
	l.identify(payload, &h)
	d := l.count
	h.Start, h.Count, h.Bits = l.shift, d.ticks.decode(d.ticks.get(payload)), l.countBits
	switch {
	case d.framed:
		seconds := l.plainSeconds.get(payload)
		if !l.plainSeconds.exists() {
			seconds = d.seconds(payload)
		}
		h.Count |= seconds << (d.ticks.bits() & 63)
		h.Rate.Frames, h.Rate.Seconds = f.frames, f.period
		if f.period == 0 && l.period.isKnown() {
			h.Rate.Seconds = l.period.of(payload)
		}
		if f.frames == 0 && f.Frames != nil {
			h.Rate.Frames = f.Frames(payload[l.shift:])
		}
	case d.hasSeconds() && d.ticks.wrap == 0:
		c := f.timeCycle(l, payload)
		r := d.read(payload, c)
		h.Count = r.seconds/c.seconds*c.ticks + r.ticks
	}
	return h, true
}

// ReadTime gives none for a count that only its history makes even.
func (f *Format) ReadTime(payload []byte) (stream.Header, bool) {
	h, ok := f.Read(payload)
	l := f.layouts[0]
	return h, ok && !l.jitters && (l.count.framed || l.countWrap() == 0)
}

func (l *layout) frameBits() uint8 {
	if l.count.framed {
		return l.count.ticks.bits()
	}
	return 0
}

// countWrap is 0 if the count wraps at its width.
func (l *layout) countWrap() uint64 {
	switch d := l.count; {
	case d.framed:
		return d.wrap << l.frameBits()
	case d.ticks.wrap == 0 && d.wrap != 0:
		return d.wrap / l.cycles[0].seconds * l.cycles[0].ticks
	default:
		return d.ticks.wrap
	}
}

// Numbering implements stream.Format.
func (f *Format) Numbering() stream.Numbering {
	l := f.layouts[0]
	n := stream.Numbering{CountName: "sequence number", Step: l.step, FrameBits: l.frameBits(), Wrap: l.countWrap(), Jitters: l.jitters,
		SharesClock: l.time != nil && len(l.identities) > 0 && !l.jitters && (l.count == l.time || !l.count.framed),
		MustRunOn:   !f.hasMagic && !l.length.exists(), Label: l.label}
	switch {
	case l.count.framed:
		n.CountName, n.Step, n.RateOption = "frame number", 1, fmt.Sprintf("%s:%s=N", f.rule, f.framesOption)
		if l.period.exists() {
			n.RateOption += ",period=SECONDS"
		}
	case l.jitters:
		n.CountName, n.Step = "timestamp", 0
	case l.count == l.time:
		n.CountName, n.Step = "timestamp", cmp.Or(f.step, l.step)
	}
	return n
}

// label leaves out a group, since a source may have several.
func (l *layout) label(id stream.Identity) (text string) {
	for _, f := range l.identities {
		if f.word != groupWord {
			text += fmt.Sprintf(" %s %d", f.name, id[f.word]>>f.place&f.mask)
		}
	}
	return text
}

// AppendFields implements stream.Format.
func (f *Format) AppendFields(ranges []stream.Range, payload []byte) []stream.Range {
	l := cmp.Or(find(f.layouts, payload), find(f.uncounted, payload))
	if l == nil {
		return ranges
	}
	fields := append(l.count.fields(), &l.serial)
	if !f.timeStays && l.time != l.count {
		fields = append(fields, l.time.fields()...)
	}
	for _, field := range fields {
		if at := field.in(len(payload)); at.exists() {
			ranges = append(ranges, stream.Range{From: uint64(at.Offset), To: uint64(at.End())})
		}
	}
	return ranges
}

// NewChecker implements check.Checkable.
func (f *Format) NewChecker(arrivals *check.Arrivals) check.RuleChecker {
	return check.NewCountChecker(f, arrivals)
}
