package generate

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

// Data says what the samples are: terms that add up before they are quantised. The zero Data is noise.
type Data struct {
	Zeros bool
	Seed  uint64
	File  string // of NumPy

	noise  bool // it was named
	sky    *float64
	delays []interval // one for each antenna, or one step for all
	tones  []*term
	pulses []*term
	latest *term // of those, for share= and duty=
}

// A term is a tone or a pulse.
type term struct {
	hertz float64  // how often it repeats
	share *float64 // of the power; nil for an equal part of what is left
	duty  float64  // of a pulse
}

// An interval is a number of samples, or of seconds.
type interval struct {
	value     float64
	inSeconds bool
}

const usualDuty = 0.1

var termNames = []string{"noise", "zeros", "sky", "delay", "tone", "pulse", "file", "share", "duty"}

// Parse adds terms, which have commas between them.
func (d *Data) Parse(text string) error {
	for _, item := range splitTerms(text) {
		name, value, _ := strings.Cut(item, "=")
		if err := d.add(name, value); err != nil {
			return err
		}
	}
	return nil
}

// splitTerms leaves the commas of a list of delays, and those in a file's name.
func splitTerms(text string) (items []string) {
	takesCommas := false
	for item := range strings.SplitSeq(text, ",") {
		name, _, hasValue := strings.Cut(strings.TrimSpace(item), "=")
		if takesCommas && !hasValue && !slices.Contains(termNames, name) {
			items[len(items)-1] += "," + item
			continue
		}
		items, takesCommas = append(items, strings.TrimSpace(item)), name == "delay" || name == "file"
	}
	return items
}

func (d *Data) add(name, value string) (err error) {
	switch {
	case name == "noise" && value == "":
		d.noise = true
	case name == "zeros" && value == "":
		d.Zeros = true
	case name == "sky" && d.sky != nil, name == "delay" && d.delays != nil, name == "file" && d.File != "":
		return fmt.Errorf("give %s= only once", name)
	case name == "sky":
		d.sky, err = parseShare(value)
	case name == "delay":
		d.delays, err = parseDelays(value)
	case name == "file" && value != "":
		d.File = value
	case name == "tone":
		err = d.addTone(value)
	case name == "pulse":
		err = d.addPulse(value)
	case name == "share" && d.latest != nil:
		d.latest.share, err = parseShare(value)
	case name == "duty" && d.latest != nil && d.latest.duty != 0:
		err = d.latest.setDuty(value)
	case name == "share" || name == "duty":
		return errors.New("share= follows a tone or a pulse, and duty= a pulse, as in pulse=1ms,duty=5%,share=0.5")
	default:
		return errors.New("want noise, zeros, sky=SHARE, delay=SAMPLES, tone=HZ, pulse=PERIOD or file=NAME.npy, with commas between them")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func parseShare(text string) (*float64, error) {
	share, err := units.ParseShare(text)
	return &share, err
}

func (d *Data) addTone(text string) error {
	magnitude, negative := strings.CutPrefix(text, "-")
	frequency, err := units.ParseFrequency(magnitude)
	if err != nil {
		return err
	}
	hertz, _ := frequency.Float64()
	if negative {
		hertz = -hertz
	}
	d.latest = &term{hertz: hertz}
	d.tones = append(d.tones, d.latest)
	return nil
}

func (d *Data) addPulse(text string) error {
	period, ok := parseInterval(text)
	if !ok || period.value <= 0 || !period.inSeconds {
		return errors.New("want a period with its unit, such as 1.5ms")
	}
	d.latest = &term{hertz: 1 / period.value, duty: usualDuty}
	d.pulses = append(d.pulses, d.latest)
	return nil
}

func (t *term) setDuty(text string) error {
	duty, err := units.ParseShare(text)
	if err != nil || duty == 0 {
		return errors.New("want the share of the period that a pulse lasts, such as 5%")
	}
	t.duty = duty
	return nil
}

func parseDelays(text string) (delays []interval, _ error) {
	for item := range strings.SplitSeq(text, ",") {
		delay, ok := parseInterval(item)
		if !ok {
			return nil, fmt.Errorf("want samples such as 3 or -0.25, a time such as 1.5ns, or a list of those, not %q", item)
		}
		delays = append(delays, delay)
	}
	return delays, nil
}

var timeUnits = map[string]float64{"": 1, "ps": 1e-12, "ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1}

// parseInterval takes times that are finer than a time.Duration.
func parseInterval(text string) (interval, bool) {
	text = strings.TrimSpace(text)
	number := strings.TrimRight(text, "pnuµμms")
	seconds, known := timeUnits[text[len(number):]]
	value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	return interval{value * seconds, number != text}, known && err == nil && math.Abs(value) < 1e12
}

// terms are the tones and the pulses.
func (d *Data) terms() []*term { return slices.Concat(d.tones, d.pulses) }

// isShared reports whether the antennas have any signal in common.
func (d *Data) isShared() bool { return d.sky != nil || len(d.terms()) > 0 }

// HasNoise reports whether any part of the samples is random.
func (d *Data) HasNoise() bool {
	if d.noise || d.sky != nil || len(d.pulses) > 0 {
		return true
	}
	return !d.Zeros && d.File == "" && !slices.ContainsFunc(d.tones, func(t *term) bool { return t.share == nil })
}

// divide splits the power that no term claims, equally among the terms without a share and each antenna's own noise.
func (d *Data) divide() (part, own float64, _ error) {
	left, parts := 1.0, 0.0
	if d.sky != nil {
		left -= *d.sky
	}
	for _, t := range d.terms() {
		if t.share != nil {
			left -= *t.share
		} else {
			parts++
		}
	}
	if left < -1e-9 {
		return 0, 0, fmt.Errorf("the shares of --data add up to %.4g, which is more than all the power", 1-left)
	}
	if left < 1e-9 && parts > 0 {
		return 0, 0, errors.New("the shares of --data leave no power for a tone or pulse that has none: lower them")
	}
	if !d.HasNoise() {
		return left / max(parts, 1), 0, nil
	}
	part = max(left, 0) / (parts + 1)
	return part, part, nil
}

func (d *Data) validate() error {
	if d.Zeros && (d.noise || d.isShared() || d.File != "") {
		return errors.New("--data zeros cannot be combined with other terms")
	}
	if d.delays != nil && !d.isShared() {
		return errors.New("delay= needs a signal that the antennas share: add sky=, tone= or pulse=")
	}
	return nil
}
