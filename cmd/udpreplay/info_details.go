package main

import (
	"fmt"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// listedParts is how much of a list the page shows. The JSON has all.
const listedParts = 12

func briefList(parts []string, separator string) string {
	if len(parts) <= listedParts {
		return strings.Join(parts, separator)
	}
	return strings.Join(parts[:listedParts], separator) + " and more, which --json lists"
}

func (p *infoPage) addDetails(d stream.Details) {
	var items []string
	for _, id := range d.Items {
		items = append(items, fmt.Sprintf("%#x", id))
	}
	if len(items) > 0 {
		p.factf("Items", "%s", briefList(items, ", "))
	}
	if d.SmallestHeap != d.LargestHeap {
		p.factf("Heaps", "%d-%d bytes each", d.SmallestHeap, d.LargestHeap)
	} else if d.LargestHeap > 0 {
		p.factf("Heaps", "%d bytes each", d.LargestHeap)
	}
	label := "Timestamp"
	if d.CountsPackets {
		label = "Counter"
	}
	if d.Step > 0 {
		p.factf(label, "%d to %d, in steps of %d", d.FirstTimestamp, d.LastTimestamp, d.Step)
	} else if d.HasTimestamps {
		p.factf(label, "%d", d.FirstTimestamp)
	}
	if d.SampleRate > 0 {
		p.factf("Sampling", "%s, by the captured times", units.Rate(d.SampleRate, "Hz"))
	}
	label = "Sources"
	for _, field := range d.Identities {
		p.factf(label, "%s=%s (%s)", field.Name, briefList(source.FormatValues(field.Values), ","), units.Count(len(field.Values), "value"))
		label = ""
	}
}

type detailsSummary struct {
	Items       []uint64            `json:"items,omitempty"`
	MinHeapSize uint64              `json:"min_heap_size,omitempty"`
	MaxHeapSize uint64              `json:"max_heap_size,omitempty"`
	Timestamps  *timestampsSummary  `json:"timestamps,omitempty"`
	SampleRate  float64             `json:"sample_rate,omitempty"`
	Identities  map[string][]uint64 `json:"identities,omitempty"`
}

type timestampsSummary struct {
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
	Step  uint64 `json:"step"`
}

func summarizeDetails(d stream.Details) detailsSummary {
	summary := detailsSummary{Items: d.Items, MinHeapSize: d.SmallestHeap, MaxHeapSize: d.LargestHeap, SampleRate: d.SampleRate}
	if d.HasTimestamps {
		summary.Timestamps = &timestampsSummary{d.FirstTimestamp, d.LastTimestamp, d.Step}
	}
	for _, field := range d.Identities {
		if summary.Identities == nil {
			summary.Identities = map[string][]uint64{}
		}
		summary.Identities[field.Name] = field.Values
	}
	return summary
}
