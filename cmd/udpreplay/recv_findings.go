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

func lossOf(f receive.Findings) loss.Counts {
	return loss.Counts{Missing: f.Missing, Duplicated: f.Duplicated, Reordered: f.Reordered}
}

// describeFindings gives each count with its unit.
func describeFindings(f receive.Findings, withUnexpected bool) string {
	return listFindings(f.DescribeMissing(), f.Duplicated, f.Reordered, f.Unexpected, withUnexpected)
}

func listFindings[N int64 | uint64](missing string, duplicated, reordered, unexpected N, withUnexpected bool) string {
	texts := []string{missing, units.Count(duplicated, "duplicated packet"), units.Count(reordered, "reordered packet")}
	if withUnexpected {
		texts = append(texts, units.Count(unexpected, "unexpected packet"))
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

// missingParts say more of what is missing.
type missingParts struct {
	Unit            string `json:"missing_unit,omitempty"`
	IncompleteHeaps uint64 `json:"incomplete_heaps"`
	MissedSteps     uint64 `json:"missed_steps"`
	MissingPackets  uint64 `json:"missing_packets"`
	Ragged          uint64 `json:"ragged"`
}

type sequenceSource struct {
	Name    string `json:"name"`
	Rule    string `json:"rule"`
	Note    string `json:"note,omitempty"`
	Packets uint64 `json:"packets"`
	loss.Counts
	missingParts

	findings receive.Findings
}

func summarizeSequence(result receive.Result) *sequenceSummary {
	parts := func(f receive.Findings) missingParts {
		return missingParts{f.Unit, f.IncompleteHeaps, f.MissedSteps, f.MissingPackets, f.Ragged}
	}
	summary := &sequenceSummary{parts(result.Findings), result.Foreign, result.Unchecked, []sequenceSource{}}
	for _, s := range result.Sources {
		source := sequenceSource{s.Name, s.Rule, s.Note, s.Checked, lossOf(s.Findings), parts(s.Findings), s.Findings}
		summary.Sources = append(summary.Sources, source)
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
		line := fmt.Sprintf("  %s: %s, %s", source.Name, units.Count(source.Packets, "packet"), describeFindings(source.findings, false))
		if source.IncompleteHeaps+source.MissedSteps > 0 {
			line += fmt.Sprintf("; %s, %s", units.Count(source.IncompleteHeaps, "incomplete heap"),
				units.Count(source.MissedSteps, "missed step"))
		}
		if source.Note != "" {
			line += "; " + source.Note
		}
		out.printf("%s\n", line)
	}
	if len(sources) > most {
		out.printf("  and %d more, which --json lists\n", len(sources)-most)
	}
	if s.Ragged > 0 {
		out.printf("Not known: %s where senders began or ended a little apart\n", units.Count(s.Ragged, "absent "+cmp.Or(s.Unit, "count")))
	}
	if s.Foreign+s.Unchecked > 0 {
		out.printf("Not checked: %s that no rule fits, and %s that could not be followed\n",
			units.Count(s.Foreign, "packet"), units.Count(s.Unchecked, "packet"))
	}
}
