package main

import (
	"fmt"
	"strings"

	"github.com/udpreplay/udpreplay/internal/format"
	"github.com/udpreplay/udpreplay/internal/units"
	"github.com/udpreplay/udpreplay/pcap"
)

// captureFlags say which datagrams of a capture to take.
type captureFlags struct{ options pcap.Options }

func (c *captureFlags) define(flags *flagSet) {
	c.defineMatch(flags)
	input := flags.group("Input")
	input.Var(countValue(&c.options.Skip), "skip", "leave out the first `N` datagrams that match")
	input.Var(countValue(&c.options.Limit), "limit", "take at most `N` datagrams (0: all)")
	input.BoolVar(&c.options.Salvage, "salvage", false, "take what comes before the damage in a damaged file")
	input.Var(parsed(&c.options.Split, format.ParseSplit), "split", "cut apart datagrams that offload merged, by `RULE`: "+strings.Join(format.SplitNames(), ", ")+" or a size")
}

func (c *captureFlags) defineMatch(flags *flagSet) {
	flags.group("Input").Var(repeated(&c.options.Match, pcap.ParseMatch), "match",
		"take only this `FLOW`: src= or dst=, then ADDR[/BITS][:PORT[-PORT]]; repeatable")
}

// ruleChoices ends the help of a flag that takes rules for counters.
func ruleChoices() string {
	return strings.Join(format.Names(), ", ") + ", or one such as u64be@0; repeatable"
}

func (c *captureFlags) open(paths []string) (*pcap.Capture, error) {
	return pcap.Open(c.options, paths...)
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
