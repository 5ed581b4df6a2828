package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/loss"
	"github.com/udpreplay/udpreplay/receive"
)

// A finding is one figure of a check, under its key in the summary.
type finding struct {
	key   string
	count uint64
}

func lossOf(f receive.Findings) loss.Counts {
	return loss.Counts{Missing: f.Missing, Duplicated: f.Duplicated, Reordered: f.Reordered}
}

func listLoss(c loss.Counts) []finding {
	return []finding{{"missing", c.Missing}, {"duplicated", c.Duplicated}, {"reordered", c.Reordered}}
}

// listFindings lists those that decide the verdict of the check that was asked for, if any was.
func listFindings(config *receive.Config, f receive.Findings) []finding {
	switch {
	case config.Expect != nil:
		return append(listLoss(lossOf(f)), finding{"unexpected", f.Unexpected})
	case len(config.Sequence) > 0:
		return listLoss(lossOf(f))
	}
	return nil
}

func describeFindings(findings []finding) string {
	var texts []string
	for _, f := range findings {
		texts = append(texts, fmt.Sprintf("%d %s", f.count, f.key))
	}
	return strings.Join(texts, ", ")
}

// sequenceSummary is what --sequence adds to the summary.
type sequenceSummary struct {
	missingParts
	Foreign   uint64           `json:"foreign"`
	Unchecked uint64           `json:"unchecked"`
	Sources   []sequenceSource `json:"sources"`
}

// missingParts say more of what is missing from a SPEAD stream.
type missingParts struct {
	IncompleteHeaps uint64 `json:"incomplete_heaps"`
	MissedSteps     uint64 `json:"missed_steps"`
	MissingPackets  uint64 `json:"missing_packets"`
}

type sequenceSource struct {
	Name    string `json:"name"`
	Rule    string `json:"rule"`
	Note    string `json:"note,omitempty"`
	Packets uint64 `json:"packets"`
	loss.Counts
	missingParts
}

func summarizeSequence(result receive.Result) *sequenceSummary {
	parts := func(f receive.Findings) missingParts {
		return missingParts{f.IncompleteHeaps, f.MissedSteps, f.MissingPackets}
	}
	summary := &sequenceSummary{parts(result.Findings), result.Foreign, result.Unchecked, []sequenceSource{}}
	for _, s := range result.Sources {
		summary.Sources = append(summary.Sources, sequenceSource{s.Name, s.Rule, s.Note, s.Checked, lossOf(s.Findings), parts(s.Findings)})
	}
	return summary
}

// print lists the faulty sources first, and only as many as fit a screen.
func (s *sequenceSummary) print(out *console) {
	const most = 20
	sources := slices.Clone(s.Sources)
	weight := func(s sequenceSource) uint64 { return min(s.Missing+s.Duplicated+s.Reordered, 1) }
	slices.SortStableFunc(sources, func(a, b sequenceSource) int { return cmp.Compare(weight(b), weight(a)) })
	for _, source := range sources[:min(len(sources), most)] {
		line := fmt.Sprintf("  %s: %s, %s", source.Name, units.Count(source.Packets, "packet"), describeFindings(listLoss(source.Counts)))
		if source.IncompleteHeaps+source.MissedSteps > 0 {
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
	if s.IncompleteHeaps+s.MissedSteps > 0 {
		out.printf("The missing heaps and steps come to %s\n", units.Count(s.MissingPackets, "packet"))
	}
	if s.Foreign+s.Unchecked > 0 {
		out.printf("Not checked: %s that no rule fits, and %d that could not be followed\n", units.Count(s.Foreign, "packet"), s.Unchecked)
	}
}
