// Package format has the payload formats whose counters can be advanced and checked.
//
// To add one, write its file and give it a line in the table. The help, the shell
// completions, `info`, `gen`, --clone and --split follow from that.
package format

import (
	"fmt"
	"strings"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/internal/payload/format/spead"
	"github.com/udpreplay/udpreplay/internal/payload/generate"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// maxPayload is the longest that UDP's length field allows.
const maxPayload = 65527

// A payload of unknown format is tried against these in order, so those with a magic
// number come first. parse is given the rule's text after any colon.
var table = []struct {
	name       string
	parse      func(options string) (loop.Loopable, error)
	generators []generate.Generator
}{
	{"spead", spead.Parse, spead.Generators},
	{"codif", parseCODIF, []generate.Generator{codifGenerator}},
	{"psr", parsePSR, []generate.Generator{psrGenerator}},
	{"mpegts", parseMPEGTS, nil},
	{"vdif", parseVDIF, []generate.Generator{vdifGenerator}},
	{"vita49", parseVITA49, nil},
	{"rtp", parseRTP, nil},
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
	name, options, _ := strings.Cut(text, ":")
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
	if strings.Contains(name, "@") {
		return parseCounter(name, options)
	}
	return nil, fmt.Errorf("want %s, or a counter such as u64be@0 or u32le@12+100", strings.Join(Names(), ", "))
}
