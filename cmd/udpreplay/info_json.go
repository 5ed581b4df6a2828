package main

import (
	"net/netip"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/survey"
	"github.com/udpreplay/udpreplay/pcap"
)

type infoSummary struct {
	Type   string        `json:"type"`
	Format string        `json:"format"`
	Files  []fileSummary `json:"files"`
	trafficSummary
	Start             time.Time `json:"start,omitzero"`
	Seconds           float64   `json:"seconds"`
	PeakWindowSeconds float64   `json:"peak_window_seconds"`
	LongestGapSeconds float64   `json:"longest_gap_seconds"`
	MissingTimes      uint64    `json:"missing_times"`
	BackwardTimes     uint64    `json:"backward_times"`
	skipSummary
	MTU            int             `json:"mtu"`
	MemoryBytes    uint64          `json:"memory_bytes"`
	IbvMemoryBytes uint64          `json:"ibv_memory_bytes"`
	Flows          []flowSummary   `json:"flows"`
	OtherFlows     trafficSummary  `json:"other_flows,omitzero"`
	Timeline       timelineSummary `json:"timeline"`
	Payload        payloadSummary  `json:"payload,omitzero"`
	Split          string          `json:"split,omitempty"`
	Warnings       []string        `json:"warnings"`
	WithPad        *paddedSummary  `json:"with_pad,omitempty"`
}

type paddedSummary struct {
	trafficSummary
	Flows []flowSummary `json:"flows"`
}

type payloadSummary struct {
	Format          string `json:"format"`
	Advance         string `json:"advance"`
	Sources         int    `json:"sources"`
	Missing         uint64 `json:"missing"`
	Duplicated      uint64 `json:"duplicated"`
	Reordered       uint64 `json:"reordered"`
	IncompleteHeaps uint64 `json:"incomplete_heaps,omitempty"`
	MissedSteps     uint64 `json:"missed_steps,omitempty"`
	Unchecked       uint64 `json:"unchecked"`
	detailsSummary
}

type fileSummary struct {
	Name        string   `json:"name"`
	Format      string   `json:"format"`
	Compression string   `json:"compression,omitempty"`
	Links       []string `json:"links"`
	Records     uint64   `json:"records"`
}

type trafficSummary struct {
	Packets  uint64  `json:"packets"`
	Bytes    uint64  `json:"bytes"`
	MinSize  int     `json:"min_size"`
	MaxSize  int     `json:"max_size"`
	PPS      float64 `json:"pps"`
	Mbps     float64 `json:"mbps"`
	PeakPPS  float64 `json:"peak_pps"`
	PeakMbps float64 `json:"peak_mbps"`
}

type flowSummary struct {
	Src netip.AddrPort `json:"src"`
	Dst netip.AddrPort `json:"dst"`
	trafficSummary
}

type timelineSummary struct {
	StepSeconds float64   `json:"step_seconds"`
	PPS         []float64 `json:"pps"`
	Mbps        []float64 `json:"mbps"`
}

func summarizeTraffic(t survey.Traffic) trafficSummary {
	return trafficSummary{
		Packets: t.Packets, Bytes: t.Bytes, MinSize: t.MinSize, MaxSize: t.MaxSize,
		PPS: t.Mean.PPS, Mbps: t.Mean.Mbps, PeakPPS: t.Peak.PPS, PeakMbps: t.Peak.Mbps,
	}
}

func summarizeFlows(r survey.Result) []flowSummary {
	flows := []flowSummary{}
	for _, flow := range r.Flows {
		flows = append(flows, flowSummary{flow.Src, flow.Dst, summarizeTraffic(flow.Traffic)})
	}
	return flows
}

// summary has empty lists, never null.
func (f *findings) summary() infoSummary {
	totals := f.payloads.Totals
	summary := infoSummary{
		Type: "summary",
		Payload: payloadSummary{
			Format: f.payloads.Format, Advance: f.advanceRule(), Sources: len(f.payloads.Sources),
			Missing: totals.Missing, Duplicated: totals.Duplicated, Reordered: totals.Reordered,
			IncompleteHeaps: totals.IncompleteHeaps, MissedSteps: totals.MissedSteps, Unchecked: totals.Foreign + totals.Unchecked,
			detailsSummary: summarizeDetails(f.payloads.Details),
		},
		Split:          f.payloads.Split,
		Format:         strings.Join(f.ofFiles(func(file pcap.File) []string { return []string{file.Format} }), ", "),
		trafficSummary: summarizeTraffic(f.Traffic), OtherFlows: summarizeTraffic(f.Others), Flows: summarizeFlows(f.Result),
		Start: f.Start.UTC(), Seconds: f.Duration.Seconds(),
		PeakWindowSeconds: f.PeakWindow.Seconds(), LongestGapSeconds: f.LongestGap.Seconds(),
		MissingTimes: f.Untimed, BackwardTimes: f.Backward,
		skipSummary: summarizeSkips(f.input), Warnings: append([]string{}, f.input.Warnings...),
		MTU: f.MTU, MemoryBytes: f.SocketMemory, IbvMemoryBytes: f.VerbsMemory,
		Timeline: timelineSummary{StepSeconds: f.Step.Seconds(), PPS: []float64{}, Mbps: []float64{}},
	}
	for _, file := range f.input.Files {
		links := append([]string{}, file.Links...)
		summary.Files = append(summary.Files, fileSummary{file.Name, file.Format, file.Compression, links, file.Records})
	}
	if f.withPad != nil {
		summary.WithPad = &paddedSummary{summarizeTraffic(f.withPad.Traffic), summarizeFlows(*f.withPad)}
	}
	for _, rate := range f.Timeline {
		summary.Timeline.PPS = append(summary.Timeline.PPS, rate.PPS)
		summary.Timeline.Mbps = append(summary.Timeline.Mbps, rate.Mbps)
	}
	return summary
}
