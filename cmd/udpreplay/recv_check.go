package main

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/recv"
	"github.com/udpreplay/udpreplay/internal/recv/expect"
	"github.com/udpreplay/udpreplay/internal/stream"
	"github.com/udpreplay/udpreplay/internal/units"
	"github.com/udpreplay/udpreplay/pcap"
)

// A recvCheck judges what arrives. Nothing else may call it while Add runs.
type recvCheck interface {
	Add(batch []recv.Packet) error
	soFar() []recv.Finding
	// finish puts the result in summary. Its error says why nothing could be judged.
	finish(summary *recvSummary) error
}

// prepareCheck returns nil if none was asked for.
func (f *recvFlags) prepareCheck(ctx context.Context, out *console, endpoints []netip.AddrPort) (recvCheck, error) {
	if len(f.sequence) > 0 {
		return &sequenceCheck{Checker: stream.NewChecker(f.sequence)}, nil
	}
	if len(f.expect) == 0 {
		return nil, nil
	}
	files, err := f.capture.open(f.expect)
	if err != nil {
		return nil, err
	}
	capture, report, err := expect.Load(ctx, files)
	if err != nil {
		return nil, err
	}
	reportInput(out, report)
	if capture.Len() == 0 {
		return nil, fmt.Errorf("nothing to expect: no datagram of %s is left", strings.Join(f.expect, ", "))
	}
	// Who listens on every captured destination wants each payload at its own.
	addressed := !slices.ContainsFunc(capture.Destinations(), func(d netip.AddrPort) bool { return !slices.Contains(endpoints, d) })
	checker := capture.NewChecker(f.repeat, addressed && len(capture.Destinations()) > 1)
	if alike := checker.Alike(); alike > 0 {
		out.noticef("%d of the %d payloads equal another: among those, a loss and a duplicate can cancel, and order is a guess", alike, capture.Len())
	}
	return expectCheck{checker}, nil
}

// faults are what both checks find.
type faults struct {
	Missing    uint64 `json:"missing"`
	Duplicated uint64 `json:"duplicated"`
	Reordered  uint64 `json:"reordered"`
}

func (f faults) list(more ...recv.Finding) []recv.Finding {
	return append([]recv.Finding{{Key: "missing", Count: f.Missing}, {Key: "duplicated", Count: f.Duplicated}, {Key: "reordered", Count: f.Reordered}}, more...)
}

type expectCheck struct{ *expect.Checker }

func listExpected(f expect.Findings) []recv.Finding {
	return faults{f.Missing, f.Duplicated, f.Reordered}.list(recv.Finding{Key: "unexpected", Count: f.Unexpected})
}

func (c expectCheck) soFar() []recv.Finding { return listExpected(c.SoFar()) }

func (c expectCheck) finish(summary *recvSummary) error {
	f := c.Finish()
	summary.faults, summary.Unexpected = &faults{f.Missing, f.Duplicated, f.Reordered}, &f.Unexpected
	summary.findings = listExpected(f)
	return nil
}

type sequenceCheck struct {
	*stream.Checker
	datagram pcap.Datagram // reused
}

// sequenceSummary is what --sequence adds to the summary.
type sequenceSummary struct {
	heapFaults
	Foreign   uint64           `json:"foreign"`
	Unchecked uint64           `json:"unchecked"`
	Sources   []sequenceSource `json:"sources"`
}

// heapFaults are the two parts of what is missing from a SPEAD stream.
type heapFaults struct {
	IncompleteHeaps uint64 `json:"incomplete_heaps"`
	MissedSteps     uint64 `json:"missed_steps"`
}

type sequenceSource struct {
	Name    string `json:"name"`
	Rule    string `json:"rule"`
	Note    string `json:"note,omitempty"`
	Packets uint64 `json:"packets"`
	faults
	heapFaults
}

func faultsOf(c stream.Counts) faults { return faults{c.Missing, c.Duplicated, c.Reordered} }

func (c *sequenceCheck) Add(batch []recv.Packet) error {
	for i := range batch {
		p := &batch[i]
		c.datagram.Src, c.datagram.Dst, c.datagram.Payload = p.Src, p.Dst, p.Payload // no check looks at the time
		c.Observe(&c.datagram)
	}
	return nil
}

func (c *sequenceCheck) soFar() []recv.Finding { return faultsOf(c.Totals().Counts).list() }

func (c *sequenceCheck) finish(summary *recvSummary) error {
	totals := c.Totals()
	summary.faults, summary.findings = new(faultsOf(totals.Counts)), c.soFar()
	summary.sequenceSummary = &sequenceSummary{heapFaults{totals.IncompleteHeaps, totals.MissedSteps}, totals.Foreign, totals.Unchecked, []sequenceSource{}}
	for _, r := range c.Results() {
		summary.Sources = append(summary.Sources, sequenceSource{r.Name, r.Rule, r.Note, r.Packets, faultsOf(r.Counts), heapFaults{r.IncompleteHeaps, r.MissedSteps}})
	}
	if totals.Packets == 0 && summary.Packets > 0 {
		return shortfallf("no packet fits --sequence, so nothing was checked (udpreplay info suggests a rule for a capture)")
	}
	return nil
}

// print lists the faulty sources first, and only as many as fit a screen.
func (s *sequenceSummary) print(out *console) {
	const most = 20
	sources := slices.Clone(s.Sources)
	weight := func(s sequenceSource) uint64 { return min(s.Missing+s.Duplicated+s.Reordered, 1) }
	slices.SortStableFunc(sources, func(a, b sequenceSource) int { return cmp.Compare(weight(b), weight(a)) })
	for _, source := range sources[:min(len(sources), most)] {
		line := fmt.Sprintf("  %s: %s, %s", source.Name, units.Count(source.Packets, "packet"), describeFindings(source.list()))
		if source.heapFaults != (heapFaults{}) {
			line += fmt.Sprintf(" (%s, %s)", units.Count(source.IncompleteHeaps, "incomplete heap"), units.Count(source.MissedSteps, "missed step"))
		}
		if source.Note != "" {
			line += "; " + source.Note
		}
		out.printf("%s\n", line)
	}
	if len(sources) > most {
		out.printf("  and %d more, which --json lists\n", len(sources)-most)
	}
	if s.Foreign+s.Unchecked > 0 {
		out.printf("Not checked: %s that no rule fits, and %d that could not be followed\n", units.Count(s.Foreign, "packet"), s.Unchecked)
	}
}

func describeFindings(findings []recv.Finding) string {
	var texts []string
	for _, finding := range findings {
		texts = append(texts, fmt.Sprintf("%d %s", finding.Count, finding.Key))
	}
	return strings.Join(texts, ", ")
}
