package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/endpoint"
	"github.com/udpreplay/udpreplay/internal/format"
	"github.com/udpreplay/udpreplay/internal/source"
	"github.com/udpreplay/udpreplay/internal/units"
	"github.com/udpreplay/udpreplay/pcap"
)

// captureFlags say which datagrams of a capture to take, and what to make of them.
type captureFlags struct{ options source.Options }

func (c *captureFlags) define(flags *flagSet) {
	input := flags.group("Input")
	input.Var(&value{set: c.addMatch}, "match", "take only this `FLOW`: src= or dst=, then ADDR[/BITS][:PORT[-PORT]]; or a field of the payload, as in engine=3; != negates; repeatable")
	input.Var(countValue(&c.options.Skip), "skip", "leave out the first `N` datagrams that match")
	input.Var(countValue(&c.options.Limit), "limit", "take at most `N` datagrams (0: all)")
	input.BoolVar(&c.options.Salvage, "salvage", false, "take what comes before the damage in a damaged file")
	input.Var(parsed(&c.options.Split, format.ParseSplit), "split", "cut apart datagrams that offload merged, by `RULE`: "+strings.Join(format.SplitNames(), ", ")+" or a size")
	input.Var(repeated(&c.options.Clones, source.ParseClone), "clone", "copy each datagram for each value of `FIELD=RANGE`, such as engine=0-63 or channel=0-240/16,to=239.9.0.0+15; the fields are "+
		strings.Join(format.SourceFieldNames(), ", ")+", or one such as u16be@8; repeatable")
}

func (c *captureFlags) addMatch(text string) error {
	if endpoint.IsMatch(text) {
		match, err := pcap.ParseMatch(text)
		c.options.Match = append(c.options.Match, match)
		return err
	}
	name, _, _ := endpoint.CutMatch(text)
	if !strings.Contains(name, "@") && !slices.Contains(format.SourceFieldNames(), name) {
		return fmt.Errorf("want src= or dst= and then ADDR[/BITS][:PORT[-PORT]], as in dst=:7148, or a field and its values, as in engine=3; the fields are %s, or one such as u16be@8",
			strings.Join(format.SourceFieldNames(), ", "))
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
	return strings.Join(format.Names(), ", ") + ", or one such as u64be@0; repeatable"
}

func (c *captureFlags) open(paths []string) (source.Source, error) {
	if err := source.CheckClones(c.options.Clones); err != nil {
		return nil, usagef("--clone: %w", err)
	}
	return source.Open(c.options, paths...)
}

// reportInput prints the reader's warnings and the packets that it skipped. Under --quiet it
// leaves out skipped packets that are not UDP.
func reportInput(out *console, report pcap.Report) {
	for _, warning := range report.Warnings {
		out.warnf("%s", warning)
	}
	for _, skipped := range report.Skipped {
		say := out.noticef
		if skipped.UDP {
			say = out.warnf
		}
		say("skipped %s", describeSkipped(skipped))
	}
}

func describeSkipped(skipped pcap.Skipped) string {
	return units.Count(skipped.Packets, "packet") + ": " + skipped.Text
}

// emptyCapture is the error for a capture that gave no datagram. It names the
// files and the cause.
func emptyCapture(report pcap.Report) error {
	var causes []string
	for _, skipped := range report.Skipped {
		causes = append(causes, describeSkipped(skipped))
	}
	if len(causes) == 0 {
		causes = []string{"it holds no packets"}
	}
	return fmt.Errorf("nothing to send in %s: %s", fileNames(report), strings.Join(causes, "; "))
}

func fileNames(report pcap.Report) string {
	var names []string
	for _, file := range report.Files {
		names = append(names, file.Name)
	}
	if len(names) > 3 {
		return fmt.Sprintf("%s and %d more files", names[0], len(names)-1)
	}
	return strings.Join(names, ", ")
}

// A skipSummary is the part of a JSON summary that counts skipped packets.
type skipSummary struct {
	Skipped         uint64            `json:"skipped"`
	SkippedByReason map[string]uint64 `json:"skipped_by_reason"`
}

func summarizeSkips(report pcap.Report) skipSummary {
	summary := skipSummary{SkippedByReason: map[string]uint64{}}
	for _, skipped := range report.Skipped {
		summary.Skipped += skipped.Packets
		summary.SkippedByReason[skipped.Reason] += skipped.Packets
	}
	return summary
}
