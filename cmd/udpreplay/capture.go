package main

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/raw"
	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// captureFlags say which datagrams of a capture to take, and what to make of them.
type captureFlags struct {
	flags   *flagSet
	options source.Options
	split   string // the value of --split, unless that is off
}

// captureFlagNames lists them, for the commands that can also run without a capture.
var captureFlagNames = []string{"match", "from", "until", "merge", "dedup", "decap", "pad", "skip", "limit", "salvage", "split", "clone"}

func (c *captureFlags) define(flags *flagSet) {
	c.flags, c.options.SegmentSize = flags, format.SegmentSize
	input := flags.group("Input")
	input.Var(&value{set: c.addMatch}, "match",
		"take only packets that match `FILTER`; such as dst=:7148, src!=10.0.0.0/8 or engine=3; repeatable")
	input.Var(parsed(&c.options.From, parseTimeBound), "from",
		"start at `TIME` in the capture: an offset (90s), a date and time, or a UTC time of day")
	input.Var(parsed(&c.options.Until, parseTimeBound), "until", "stop before `TIME` in the capture")
	input.BoolVar(&c.options.Merge, "merge", false, "interleave the captures by time")
	input.VarPF(dedupValue{&c.options.Options}, "dedup", "",
		"drop likely copies of packets too, not just proven ones; --dedup=off keeps all").NoOptDefVal = "true"
	input.BoolVar(&c.options.Decap, "decap", false, "take the datagrams inside VXLAN, Geneve and TZSP")
	input.BoolVar(&c.options.Pad, "pad", false, "pad truncated datagrams with zeros to their true length")
	input.Var(countValue(&c.options.Skip), "skip", "skip the first `N` matching datagrams")
	input.Var(countValue(&c.options.Limit), "limit", "take at most `N` datagrams (0: all)")
	input.BoolVar(&c.options.Salvage, "salvage", false, "take what can be read of a damaged or incomplete capture")
	input.Var(&value{set: c.setSplit}, "split",
		"cut raw recordings and merged datagrams by `RULE`: "+strings.Join(format.SplitNames(), ", ")+
			", a size, or off (default: merged ones, where headers prove it)")
	input.Var(repeated(&c.options.Clones, source.ParseClone), "clone",
		"turn one source into many by `FIELD=RANGE`; such as engine=0-63 or channel=0-240/16,to=239.9.0.0+15; "+
			fieldChoices()+"; repeatable")
}

func fieldChoices() string {
	return "the fields are " + strings.Join(format.SourceFieldNames(), ", ") + ", or one such as u16be@8"
}

// A dedupValue is a switch that may also be "off", which is less than not giving it.
type dedupValue struct{ options *pcap.Options }

func (dedupValue) String() string { return "" }
func (dedupValue) Type() string   { return "bool" }
func (v dedupValue) Set(text string) (err error) {
	v.options.Dedup, err = strconv.ParseBool(text)
	v.options.KeepCopies = text == "off"
	if err != nil && !v.options.KeepCopies {
		return errors.New("want --dedup or --dedup=off")
	}
	return nil
}

func (c *captureFlags) setSplit(text string) error {
	c.split, c.options.SegmentSize = "", nil
	if text == "off" {
		return nil
	}
	c.split = text
	_, err := format.ParseSplit(text)
	return err
}

// payloadRules are those of --advance, if the command has that. A wrong one is reported where it is used.
func (c *captureFlags) payloadRules() (rules []stream.Rule) {
	texts, _ := c.flags.all.GetStringArray("advance")
	for _, text := range texts {
		if rule, err := format.ParseRule(text); err == nil {
			rules = append(rules, rule)
		}
	}
	return rules
}

// knownRules are those that a payload of unknown format is tried against.
func (c *captureFlags) knownRules() []stream.Rule {
	if split, err := format.ParseSplit(c.split); err == nil && split.Rule.Format != nil {
		return append([]stream.Rule{split.Rule}, format.All()...)
	}
	return format.All()
}

func (c *captureFlags) addMatch(text string) error {
	if endpoint.IsMatch(text) {
		match, err := pcap.ParseMatch(text)
		c.options.Match = append(c.options.Match, match)
		return err
	}
	name, _, _ := endpoint.CutMatch(text)
	if !strings.Contains(name, "@") && !slices.Contains(format.SourceFieldNames(), name) {
		return errors.New("want src= or dst= and then ADDR[/BITS][:PORT[-PORT]], as in dst=:7148, " +
			"or a field and its values, as in engine=3; " + fieldChoices())
	}
	match, err := source.ParseMatch(text)
	c.options.Fields = append(c.options.Fields, match)
	return err
}

// redirects reports whether clones get destinations of their own.
func (c *captureFlags) redirects() bool {
	return slices.ContainsFunc(c.options.Clones, source.Clone.Redirects)
}

// ruleChoices ends the help of a flag that takes rules for counters.
func ruleChoices() string {
	return strings.Join(format.Names(), ", ") + ", or a counter such as u64be@0; repeatable"
}

// open is for a capture that is to be sent or expected.
func (c *captureFlags) open(paths []string) (source.Source, error) {
	capture, err := c.openAsItIs(paths)
	return source.Sound{Source: capture, Salvage: c.options.Salvage}, err
}

func (c *captureFlags) openAsItIs(paths []string) (source.Source, error) {
	if err := source.CheckClones(c.options.Clones); err != nil {
		return nil, usagef("--clone: %w", err)
	}
	if c.windowIsEmpty() {
		return nil, usagef("--until must be later than both --from and the capture's start")
	}
	options, rules := c.options, c.payloadRules()
	options.Identify = func(start []byte) string { return raw.Identify(slices.Concat(rules, format.All()), start) }
	if c.split != "" {
		split, err := format.ParseSplit(c.split, rules...)
		if err != nil {
			return nil, usagef("--split: %w", err)
		}
		split.Live, _ = c.flags.all.GetBool("unbuffered") // only a replay has that flag
		split.Untimed = split.Live && !c.flags.given("use-timestamps", "speed", "control", "from", "until", "merge")
		split.Apply(&options.Options)
	}
	return source.Open(options, paths...)
}

// windowIsEmpty reports whether --from and --until leave nothing of any capture.
func (c *captureFlags) windowIsEmpty() bool {
	from, until := c.options.From, c.options.Until
	if until.Time.IsZero() {
		return c.flags.given("until") && until.Offset <= from.Offset
	}
	return until.Time.Year() > 0 && !from.Time.Before(until.Time)
}
