// Package format has the payload formats whose counters can be advanced and checked.
//
// To add one, write its description or its Go, and give it a line in the table. The help, the shell
// completions, `info`, `gen`, --clone and --split follow from that.
package format

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/udpreplay/udpreplay/internal/payload/format/described"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/internal/payload/format/spead"
	"github.com/udpreplay/udpreplay/internal/payload/generate"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// An entry's parse is given the rule's text after any colon.
type entry struct {
	name       string
	parse      func(options string) (loop.Loopable, error)
	generators []generate.Generator
}

// A payload of unknown format is tried against these in order, so those that least often fit by chance come first.
var table = []entry{
	{"spead", spead.Parse, spead.Generators},
	builtIn("codif", codifHooks, codifGenerator),
	builtIn("psr", psrHooks, psrGenerator),
	builtIn("drx", described.Hooks{}),
	builtIn("mark5b", described.Hooks{}),
	builtIn("hesai", described.Hooks{}),
	builtIn("velodyne", described.Hooks{}),
	{"mpegts", parseMPEGTS, nil},
	builtIn("lofar", described.Hooks{}),
	builtIn("vdif", vdifHooks, vdifGenerator),
	builtIn("ouster", described.Hooks{}),
	{"vita49", parseVITA49, nil},
	{"rtp", parseRTP, nil},
}

// ParseGenerator takes a generator's name, or a rule of a described format.
func ParseGenerator(text string) (generate.Generator, error) {
	var names []string
	for _, generator := range Generators() {
		if generator.Name == text {
			return generator, nil
		}
		names = append(names, generator.Name)
	}
	name, options := cutRule(text)
	if !strings.HasPrefix(name, filePrefix) {
		return generate.Generator{}, fmt.Errorf("name a format: %s, or %sDESCRIPTION", strings.Join(names, ", "), filePrefix)
	}
	f, err := parseFile(name, options)
	if err != nil {
		return generate.Generator{}, fmt.Errorf("rule %q: %w", text, err)
	}
	return f.Generator(), nil
}

// optionsStart is the colon before a rule's options. Others may lie in a bit range or a path.
var optionsStart = regexp.MustCompile(`:[a-z]\w*(!?=|,|$)|:$`)

func cutRule(text string) (name, options string) {
	if !strings.HasPrefix(text, filePrefix) && !strings.Contains(text, "@") {
		name, options, _ = strings.Cut(text, ":")
		return name, options
	}
	if at := optionsStart.FindStringIndex(text); at != nil {
		return text[:at[0]], text[at[0]+1:]
	}
	return text, ""
}

// Generators lists the streams that can be made from a description.
func Generators() (generators []generate.Generator) {
	for _, entry := range table {
		generators = append(generators, entry.generators...)
	}
	return generators
}

// Names lists the formats as rules name them.
func Names() (names []string) {
	for _, entry := range table {
		names = append(names, entry.name)
	}
	return names
}

// All has a rule for each format, with no options.
func All() (rules []stream.Rule) {
	for _, entry := range table {
		format, _ := entry.parse("") // no format needs an option
		rules = append(rules, stream.Rule{Text: entry.name, Format: format})
	}
	return rules
}

// ParseRule reads a format with options after a colon, such as
// spead:item=0x1601,step=4096, or a counter, such as u32le@12+100. The options
// src= and dst= keep any rule to some flows.
func ParseRule(text string) (rule stream.Rule, err error) {
	name, options := cutRule(text)
	var own []string // the format's options
	for option := range strings.SplitSeq(options, ",") {
		if !endpoint.IsMatch(option) {
			own = append(own, option)
			continue
		}
		match, err := endpoint.ParseMatch(option)
		if err != nil {
			return stream.Rule{}, fmt.Errorf("rule %q: %w", text, err)
		}
		rule.Flows = append(rule.Flows, match)
	}
	if rule.Format, err = parseFormat(name, strings.Join(own, ",")); err != nil {
		return stream.Rule{}, fmt.Errorf("rule %q: %w", text, err)
	}
	rule.Text = text
	return rule, nil
}

// ParseRules calls ParseRule for each text.
func ParseRules(texts []string) (rules []stream.Rule, err error) {
	rules = make([]stream.Rule, len(texts))
	for i := 0; i < len(texts) && err == nil; i++ {
		rules[i], err = ParseRule(texts[i])
	}
	return rules, err
}

func parseFormat(name, options string) (loop.Loopable, error) {
	for _, entry := range table {
		if entry.name == name {
			return entry.parse(options)
		}
	}
	if strings.HasPrefix(name, filePrefix) {
		return parseFile(name, options)
	}
	if strings.Contains(name, "@") {
		return parseCounter(name, options)
	}
	return nil, fmt.Errorf("want %s, file=DESCRIPTION, or a counter such as u64be@0 or u32le@12+100", strings.Join(Names(), ", "))
}
