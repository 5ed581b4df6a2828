package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/internal/payload/survey"
	"github.com/udpreplay/udpreplay/pcap"
)

const (
	infoFlowRows   = 20
	infoSourceRows = 5
	ordinaryMTU    = 1500
)

// infoPage is the text that info prints.
type infoPage struct{ strings.Builder }

// factf adds a labelled line.
func (p *infoPage) factf(label, format string, args ...any) {
	fmt.Fprintf(p, "%-9s %s\n", label, escape(fmt.Sprintf(format, args...)))
}

func (f *findings) text() string {
	var page infoPage
	page.factf("Capture", "%s", source.FileNames(f.input))
	page.factf("Format", "%s", f.describeFormat())
	if f.Packets == 0 {
		page.factf("Packets", "0")
		page.addSkipped(f.input.Skipped)
		page.addPadded(f.withPad)
		return page.String()
	}
	page.factf("Packets", "%d, of %s bytes each", f.Packets, sizeRange(f.Traffic))
	if f.Bytes < 1<<10 {
		page.factf("Bytes", "%d of UDP payload", f.Bytes)
	} else {
		page.factf("Bytes", "%d (%s) of UDP payload", f.Bytes, units.Size(int64(f.Bytes)))
	}
	page.addTimes(f.Result)
	page.addSkipped(f.input.Skipped)
	if f.MTU > ordinaryMTU {
		page.factf("MTU", "%d or more: jumbo frames, or else fragments", f.MTU)
	} else {
		page.factf("MTU", "%d or more", f.MTU)
	}
	page.factf("Memory", "%s to replay, or %s with --ibv", units.Size(int64(f.SocketMemory)), units.Size(int64(f.VerbsMemory)))
	page.addPayloads(f)
	page.addFlows(f.Result)
	page.addChart(f.Result)
	page.addPadded(f.withPad)
	return page.String()
}

func (p *infoPage) addPadded(r *survey.Result) {
	if r != nil {
		p.WriteString("\nWith --pad, which fills what the snaplen cut with zeros:\n")
		p.factf("Packets", "%d, of %s bytes each", r.Packets, sizeRange(r.Traffic))
		p.addTimes(*r)
		p.addFlows(*r)
	}
}

// ofFiles lists one property of the files, without repeats.
func (f *findings) ofFiles(says func(pcap.File) []string) (list []string) {
	for _, file := range f.input.Files {
		for _, text := range says(file) {
			if text != "" && !slices.Contains(list, text) {
				list = append(list, text)
			}
		}
	}
	return list
}

func (f *findings) describeFormat() string {
	formats := f.ofFiles(func(file pcap.File) []string {
		if file.Compression != "" {
			return []string{file.Format + " (" + file.Compression + ")"}
		}
		return []string{file.Format}
	})
	return strings.Join(append(formats, f.ofFiles(func(file pcap.File) []string { return file.Links })...), ", ")
}

func (p *infoPage) addTimes(r survey.Result) {
	if r.Start.IsZero() {
		p.factf("Duration", "unknown: there are no timestamps")
		return
	}
	p.factf("Duration", "%s, from %s", briefDuration(r.Duration), r.Start.UTC().Format("2006-01-02 15:04:05 UTC"))
	if r.Duration > 0 {
		p.factf("Mean", "%s, %s", bitRate(r.Mean), units.Rate(r.Mean.PPS, "pps"))
		if r.PeakWindow > 0 {
			p.factf("Peak", "%s, %s, in the busiest %s", bitRate(r.Peak), units.Rate(r.Peak.PPS, "pps"), r.PeakWindow)
		}
		p.factf("Silence", "%s at the longest", briefDuration(r.LongestGap))
	}
	if r.Backward > 0 {
		p.factf("Times", "step backward at %s", units.Count(r.Backward, "packet"))
	}
	if r.Untimed > 0 {
		p.factf("Times", "are missing for %s, which the rates leave out", units.Count(r.Untimed, "packet"))
	}
}

func (p *infoPage) addSkipped(list []pcap.Skipped) {
	label := "Skipped"
	if len(list) == 0 {
		p.factf(label, "nothing")
	}
	for _, skipped := range list {
		p.factf(label, "%s", source.DescribeSkipped(skipped))
		label = ""
	}
}

func (p *infoPage) addPayloads(f *findings) {
	found := f.payloads
	if found.Format == "" {
		return
	}
	sources := units.Count(len(found.Sources), "source")
	if len(found.Sources) >= check.MaxSubstreams {
		sources = "at least " + sources
	}
	p.factf("Payload", "%s, from %s; loop it with --advance %s", found.Format, sources, f.advanceRule())
	p.addDetails(found.Details)
	p.factf("Gaps", "%s", describeGaps(found.Totals.Counts))
	var details []string
	for _, source := range found.Sources {
		if source.Any() && len(found.Sources) > 1 {
			details = append(details, source.Name+": "+describeGaps(source.Counts))
		}
		if source.Note != "" && !slices.Contains(details, source.Note) {
			details = append(details, source.Note)
		}
	}
	if len(details) > infoSourceRows+1 {
		details = append(details[:infoSourceRows], fmt.Sprintf("and %d more", len(details)-infoSourceRows))
	}
	if unchecked := found.Totals.Foreign + found.Totals.Unchecked; unchecked > 0 {
		details = append(details, units.Count(unchecked, "packet")+" could not be checked")
	}
	for _, detail := range details {
		p.factf("", "%s", detail)
	}
}

func describeGaps(c check.Counts) string {
	var faults []string
	add := func(count uint64, noun, state string) {
		if count > 0 {
			faults = append(faults, units.Count(count, noun)+" "+state)
		}
	}
	add(c.Missing-c.IncompleteHeaps-c.MissedSteps, "packet", "missing")
	add(c.IncompleteHeaps, "heap", "incomplete")
	add(c.MissedSteps, "timestamp step", "missed")
	add(c.Duplicated, "packet", "duplicated")
	add(c.Reordered, "packet", "reordered")
	return cmp.Or(strings.Join(faults, ", "), "none")
}

func (p *infoPage) addFlows(r survey.Result) {
	table := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\nSource\tDestination\tPackets\tSize\tMean\tPeak\n")
	shown := r.Flows[:min(len(r.Flows), infoFlowRows)]
	hidden := r.Packets
	for _, flow := range shown {
		mean, peak := "-", "-"
		if flow.Mean.PPS > 0 {
			mean, peak = bitRate(flow.Mean), bitRate(flow.Peak)
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\t%s\n", flow.Src, flow.Dst, flow.Packets, sizeRange(flow.Traffic), mean, peak)
		hidden -= flow.Packets
	}
	_ = table.Flush() // a Builder cannot fail
	more := units.Count(len(r.Flows)-len(shown), "more flow")
	if r.Others.Packets > 0 {
		fmt.Fprintf(p, "and %s in over %s\n", units.Count(hidden, "packet"), more)
	} else if hidden > 0 {
		fmt.Fprintf(p, "and %s in %s, which --json lists\n", units.Count(hidden, "packet"), more)
	}
}

func bitRate(rate survey.Rate) string { return units.Rate(rate.Mbps*1e6, "b/s") }

func sizeRange(t survey.Traffic) string {
	if t.MinSize == t.MaxSize {
		return strconv.Itoa(t.MinSize)
	}
	return fmt.Sprintf("%d-%d", t.MinSize, t.MaxSize)
}

// briefDuration keeps four digits, or whole seconds.
func briefDuration(d time.Duration) string {
	unit := time.Nanosecond
	for unit < time.Second && d/unit >= 10_000 {
		unit *= 10
	}
	return d.Round(unit).String()
}
