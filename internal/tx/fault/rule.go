// Package fault reads the rules of --fault, and says which packets they aim at and when.
// The send loop carries them out.
package fault

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
)

const (
	// MaxRules is the number of bits in a packet's marks.
	MaxRules = 32
	// longestTime keeps sums of times from overflowing.
	longestTime = 10 * 365 * 24 * time.Hour
	// shortestEvery lets the log keep up.
	shortestEvery = time.Millisecond
	// mostSteps keeps the sum of all skews within 32 bits.
	mostSteps = 10_000_000
)

// An Action is what a rule does to a packet. Where several rules choose one packet, the
// action that comes first here wins; but a delay and a skew go with any other.
type Action uint8

// The actions.
const (
	Drop Action = iota
	CorruptHeader
	CorruptPayload
	Truncate
	Duplicate
	Reorder
	Delay
	Skew
	None
)

// A Rule is one fault.
type Rule struct {
	Text   string
	Target string // as it was written; empty for all packets
	Action Action
	Share  float64
	// It applies from At on: without end if For is 0, and only once if Every is 0.
	Timed          bool
	At, For, Every time.Duration
	// A delayed packet is late by Delay, and by a random part of Jitter.
	Delay, Jitter time.Duration
	// A skewed packet has the time that its source reaches so many Steps later.
	Steps int32

	// Samples, if a Sampler has set them, say which of its samples stand for the packets that the rule aims at.
	Samples []bool

	flows  endpoint.Filter
	fields []source.Match
}

// ParseRules calls Parse for each text.
func ParseRules(texts []string, formats ...stream.Rule) (rules []Rule, _ error) {
	if len(texts) > MaxRules {
		return nil, fmt.Errorf("there may be at most %d faults", MaxRules)
	}
	for _, text := range texts {
		rule, err := Parse(text, formats...)
		if err != nil {
			return nil, fmt.Errorf("fault %q: %w", text, err)
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// Parse reads a rule such as at=60s,for=5s,every=10m,engine=3,silence. The stream's formats may bring more names of fields.
func Parse(text string, formats ...stream.Rule) (Rule, error) {
	r := Rule{Text: text, Action: None, Share: 1}
	var given, targets []string
	for _, part := range splitParts(text) {
		name, value, negated := endpoint.CutMatch(part)
		var err error
		switch {
		case endpoint.IsMatch(part) || strings.Contains(name, "@") || slices.Contains(format.SourceFieldNames(formats...), name):
			targets = append(targets, part)
			err = r.addTarget(part, formats)
		case negated:
			err = errors.New("only a target can be negated")
		case slices.Contains(given, name):
			err = errors.New("it is given twice")
		default:
			given = append(given, name)
			err = r.set(name, value, strings.Contains(part, "="))
		}
		if err != nil {
			return Rule{}, fmt.Errorf("%s: %w", name, err)
		}
	}
	r.Target = strings.Join(targets, ",")
	switch {
	case r.Action == None:
		return Rule{}, errors.New("it has no action: add silence, drop=SHARE, duplicate=SHARE, reorder=SHARE, " +
			"delay=TIME, jitter=TIME, clock=STEPS or corrupt=header, payload or truncate")
	case slices.Contains(given, "for") && r.For == 0:
		return Rule{}, errors.New("for= takes a time above 0")
	case slices.Contains(given, "every") && (r.For == 0 || r.Every <= r.For):
		return Rule{}, errors.New("every= needs a for= that is shorter")
	case slices.Contains(given, "every") && r.Every < shortestEvery:
		return Rule{}, fmt.Errorf("every= takes at least %v, since each start is logged: use a share for finer faults", shortestEvery)
	}
	return r, nil
}

// splitParts cuts at commas, but for those within a list of numbers.
func splitParts(text string) (parts []string) {
	for part := range strings.SplitSeq(text, ",") {
		part = strings.TrimSpace(part)
		if len(parts) > 0 && part != "" && part[0] >= '0' && part[0] <= '9' {
			parts[len(parts)-1] += "," + part
		} else {
			parts = append(parts, part)
		}
	}
	return parts
}

func (r *Rule) addTarget(text string, formats []stream.Rule) error {
	if endpoint.IsMatch(text) {
		match, err := endpoint.ParseMatch(text)
		r.flows = append(r.flows, match)
		return err
	}
	match, err := source.ParseMatch(text, formats...)
	r.fields = append(r.fields, match)
	return err
}

var (
	sharedActions = map[string]Action{"drop": Drop, "duplicate": Duplicate, "reorder": Reorder}
	corruptions   = map[string]Action{"header": CorruptHeader, "payload": CorruptPayload, "truncate": Truncate}
)

func (r *Rule) set(name, value string, hasValue bool) (err error) {
	times := map[string]*time.Duration{"at": &r.At, "for": &r.For, "every": &r.Every, "delay": &r.Delay, "jitter": &r.Jitter}
	if into := times[name]; into != nil {
		*into, err = units.ParseDuration(value)
		if err != nil || *into > longestTime {
			return errors.New("want a time of up to ten years, such as 20ms or 10m")
		}
		if name == "delay" || name == "jitter" {
			return r.act(Delay)
		}
		r.Timed = true
		return nil
	}
	action, takesShare := sharedActions[name]
	switch corruption, known := corruptions[value]; {
	case name == "share", takesShare && hasValue:
		share, err := units.ParseShare(value)
		r.Share *= share
		if err != nil || name == "share" {
			return err
		}
		return r.act(action)
	case takesShare:
		return r.act(action)
	case name == "silence" && !hasValue:
		return r.act(Drop)
	case name == "truncate" && !hasValue:
		return r.act(Truncate)
	case name == "clock":
		steps, err := strconv.ParseInt(value, 10, 32)
		if err != nil || steps == 0 || max(steps, -steps) > mostSteps {
			return errors.New("want a whole number of steps up to ten million, such as +2 or -1")
		}
		r.Steps = int32(steps)
		return r.act(Skew)
	case name == "corrupt" && known:
		return r.act(corruption)
	case name == "corrupt":
		return errors.New("want header, payload or truncate")
	}
	return errors.New("want at=, for=, every=, share=, a target as for --match, " +
		"or an action: silence, drop, duplicate, reorder, delay=, jitter=, clock= or corrupt=")
}

func (r *Rule) act(action Action) error {
	if r.Action != None && (r.Action != Delay || action != Delay) {
		return errors.New("a fault has one action: give another --fault for the second")
	}
	r.Action = action
	return nil
}

// ExclusiveRules writes the rules by which exactly those shares of all packets are dropped,
// duplicated and reordered. Each rule draws by itself, from what those before it have left.
func ExclusiveRules(drop, duplicate, reorder float64) (texts []string, _ error) {
	if !(min(drop, duplicate, reorder) >= 0 && drop+duplicate+reorder <= 1+1e-9) {
		return nil, errors.New("the shares to drop, duplicate and reorder must add up to at most 1")
	}
	left := 1.0
	for i, share := range [...]float64{drop, duplicate, reorder} {
		if share > 0 {
			action := [...]string{"drop", "duplicate", "reorder"}[i]
			texts = append(texts, action+"="+strconv.FormatFloat(share/max(left, share), 'g', -1, 64))
		}
		left -= share
	}
	return texts, nil
}

// NeedsRate reports whether the rule refers to the run's schedule.
func (r *Rule) NeedsRate() bool { return r.Timed || r.Action == Delay }

// AppliesAt takes a packet's due time, in ns.
func (r *Rule) AppliesAt(due int64) bool {
	since := time.Duration(due) - r.At
	if r.Every != 0 && since > 0 {
		since %= r.Every
	}
	return since >= 0 && (r.For == 0 || since < r.For)
}

// NextEdge is the first time after that one at which the rule begins or ceases to apply.
// It is pace.Never if there is none. Both are in ns.
func (r *Rule) NextEdge(after int64) int64 {
	at, length, every := int64(r.At), int64(r.For), int64(r.Every)
	if every != 0 && after > at {
		at += (after - at) / every * every
	}
	switch {
	case !r.Timed:
	case after < at:
		return at
	case after < at+length:
		return at + length
	case every != 0:
		return at + every
	}
	return pace.Never
}
