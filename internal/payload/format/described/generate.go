package described

import (
	"cmp"
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/generate"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// An example is what gen makes unless it is told otherwise.
type example struct {
	dataSize  int
	frameRate string
	values    []constant
}

func parseExample(n *node) example {
	n.allow("data_size", "frame_rate", "set")
	e := example{dataSize: cmp.Or(n.get("data_size").size(1), 1024)}
	if rate := n.get("frame_rate"); rate != nil {
		e.frameRate = rate.hertz().RatString()
	}
	for _, entry := range n.get("set").table() {
		b := builder{owners: map[int]owner{}}
		b.parseConstant(entry)
		e.values = append(e.values, b.constants...)
	}
	return e
}

// Generator makes packets of the first layout.
func (f *Format) Generator() generate.Generator {
	l, rate := f.layouts[0], cmp.Or(f.example.frameRate, "1000")
	if step := cmp.Or(f.step, l.step); f.example.frameRate == "" && step != 0 && l.time == l.count && (f.Rate != nil || l.rates != nil) {
		rate = new(big.Rat).Quo(cmp.Or(append([]*big.Rat{f.Rate}, l.rates...)...), loop.Fraction(step, 1)).RatString()
	}
	defaults := map[string]string{"antennas": "1", "frame-rate": rate}
	if !l.length.isKnown() || l.length.exists() {
		defaults["data-size"] = strconv.Itoa(f.example.dataSize)
	}
	return generate.Generator{Name: f.rule, Defaults: defaults, Plan: f.planStream}
}

// blank is a packet with all that does not change. It also gives the size of the header.
func (f *Format) blank(d *generate.Description) (packet []byte, header int) {
	l := f.layouts[0]
	packet = make([]byte, stream.MaxPayload)
	f.writeConstants(packet)
	header = l.shift + int(l.header.of(packet))
	size := l.shift + int(l.length.plus)
	if _, varies := d.Values["data-size"]; varies {
		size = header + int(d.Number("data-size", 1, stream.MaxPayload))
	}
	d.Require(size > header, "%s has no room for data: give it a header of less than %d bytes", f.name, size)
	packet = make([]byte, max(size, l.least, header+1))
	if l.length.exists() {
		l.length.Set(packet, (uint64(len(packet)-l.shift)-l.length.plus)/l.length.times)
	}
	f.writeConstants(packet)
	d.Require(l.fits(packet), "%s has no packets of %d bytes: change --data-size", f.name, len(packet))
	return packet, header
}

func (f *Format) writeConstants(packet []byte) {
	for _, constants := range [...][]constant{f.layouts[0].constants, f.example.values} {
		for i := range constants {
			if at := constants[i].in(len(packet)); at.Offset >= 0 && at.End() <= len(packet) {
				at.Set(packet, constants[i].ranges[0][0])
			}
		}
	}
}

func (f *Format) planStream(d *generate.Description) generate.Plan {
	const packetsPerFrame = 64 // of a counter in two parts
	l, sources := f.layouts[0], d.Number("antennas", 1, 1<<14)
	rate, err := units.ParseFrequency(d.Values["frame-rate"])
	if d.Require(err == nil, "--frame-rate: %w", err); err != nil {
		rate = big.NewRat(1, 1)
	}
	blank, header := f.blank(d)
	size, samples := uint64(len(blank)), uint64(len(blank)-header)
	plan := generate.Plan{Step: new(big.Rat).Inv(rate), Packets: sources, Sources: sources, Bytes: sources * size, Largest: size,
		Coding: generate.Coding{Bits: 8, Lanes: 1}, SampleRate: new(big.Rat).Mul(rate, loop.Fraction(samples, 1)), Samples: samples,
		Shape: []generate.Axis{{Name: "antennas", Length: sources}}, Rule: quoted(f.rule)}
	if !l.fits(blank) {
		return plan
	}
	hands := []hand{{l.count, cycle{cmp.Or(f.frames, packetsPerFrame), 1}, loop.Fraction(max(l.step, 1), 1), reading{}}}
	if plan.Steps = d.Length(plan.Step, 1024, 1); l.count.framed && l.count != l.time {
		plan.Steps = d.Length(plan.Step, 1024, 2*hands[0].cycle.ticks) // two frames show their length
	}
	if l.time != nil {
		if l.time == l.count {
			hands = nil
		}
		hands = append(hands, f.timeHand(d, blank, rate, &plan))
	}
	if l.serial.exists() {
		hands = append(hands, hand{dial: &dial{ticks: l.serial, repeat: 1}, perStep: big.NewRat(1, 1)})
	}
	for i := range hands {
		hands[i].dial, _ = hands[i].in(len(blank))
	}
	d.Require(len(l.identities) == 0 || sources-1 <= l.identities[0].mask, "its first identity cannot tell %d sources apart", sources)
	d.Require(d.Groups <= sources, "%d destinations need as many antennas", d.Groups)
	plan.Append = func(buffer []byte, n, source uint64, data *generate.Samples) ([]byte, uint64, uint64) {
		packet := data.Append(append(buffer, blank[:header]...), samples, generate.Place{Antenna: source, Step: n})
		f.writeConstants(packet)
		for i := range l.identities {
			id := l.identities[i].in(len(packet))
			if id.Set(packet, id.Get(blank)); i == 0 {
				id.Add(packet, source)
			}
		}
		for _, h := range hands {
			h.show(packet, n)
		}
		if l.crc != nil {
			l.crc.write(packet)
		}
		return packet, source, source * d.Groups / sources
	}
	return plan
}

// quoted is the rule's name as a shell must have it.
func quoted(rule string) string {
	if strings.Trim(strings.ToLower(rule), "abcdefghijklmnopqrstuvwxyz0123456789_-+./=") == "" {
		return rule
	}
	return "'" + strings.ReplaceAll(rule, "'", `'\''`) + "'"
}

// A hand says what a dial shows at each step.
type hand struct {
	*dial
	cycle   cycle
	perStep *big.Rat // ticks
	first   reading
}

func (h *hand) show(packet []byte, step uint64) {
	ticks := new(big.Int).Mul(h.perStep.Num(), new(big.Int).SetUint64(step))
	w, edit := writer{payload: packet}, h.edit(ticks.Div(ticks, h.perStep.Denom()), h.cycle)
	for i := range h.repeat {
		w.base = i * h.stride
		h.write(&w, h.first, h.cycle)
	}
	h.add(&w, &edit, 1, h.cycle)
}

// timeHand also completes the plan's rule and first step.
func (f *Format) timeHand(d *generate.Description, blank []byte, rate *big.Rat, plan *generate.Plan) hand {
	l := f.layouts[0]
	h := hand{dial: l.time, cycle: f.timeCycle(l, blank), perStep: loop.Fraction(max(f.step, l.step, 1), 1)}
	options := ""
	switch {
	case l.time.framed:
		period := max(cmp.Or(f.period, l.period.of(blank)), 1)
		frames := new(big.Rat).Mul(rate, loop.Fraction(period, 1))
		d.Require(frames.IsInt() && frames.Cmp(loop.Fraction(l.time.ticks.mask+1, 1)) <= 0,
			"a period would have %s frames, and needs a whole number up to %d: change --frame-rate", frames.FloatString(3), l.time.ticks.mask+1)
		h.cycle, options = cycle{max(floor(frames).Uint64(), 1), period}, fmt.Sprintf("%s=%v,", f.framesOption, floor(frames))
		plan.FirstStep = stream.SaturatingSub(h.cycle.ticks, plan.Steps/2) // so that a new period begins, and shows the rate
	case h.cycle.ticks == 0:
		options = fmt.Sprintf("rate=%s,", new(big.Rat).Mul(rate, h.perStep).RatString())
	default:
		h.perStep = new(big.Rat).Quo(h.cycle.hertz(), rate)
		d.Require(h.perStep.IsInt() || !l.timeIsCount(),
			"at --frame-rate %s a packet would last %s ticks: change that, or give the description's time a step",
			rate.RatString(), h.perStep.FloatString(3))
		if f.Rate != nil {
			options = fmt.Sprintf("rate=%s,", f.Rate.RatString())
		}
	}
	if l.epochs == nil || h.cycle.ticks == 0 {
		plan.Rule += ":" + options + "sync=$(date -ud 00:00 +%s)"
		return h
	}
	plan.Rule += ":" + options + "now"
	cycles := big.NewInt((generate.Start.Unix() - l.epochs[0]) / int64(h.cycle.seconds))
	edit := l.time.edit(cycles.Mul(cycles, new(big.Int).SetUint64(h.cycle.ticks)), h.cycle)
	if h.first = (reading{edit.Step * edit.Period, edit.Fraction}); edit.Modulus == 0 {
		h.first = reading{ticks: edit.Step}
	}
	return h
}
