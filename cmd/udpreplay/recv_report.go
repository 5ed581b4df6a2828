package main

import (
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/loss"
	"github.com/udpreplay/udpreplay/receive"
)

// recvTraffic is what came in one interval, or in the whole run.
type recvTraffic struct {
	Type    string  `json:"type"` // "interval" or "summary"
	Packets uint64  `json:"packets"`
	Bytes   uint64  `json:"bytes"`
	Seconds float64 `json:"seconds"`
	PPS     float64 `json:"pps"`
	Mbps    float64 `json:"mbps"`
	Dropped *uint64 `json:"dropped"` // null if the device does not count them
}

// newRecvTraffic takes the rate from that many gaps between packets in span.
func newRecvTraffic(kind string, totals receive.Totals, gaps uint64) recvTraffic {
	f := recvTraffic{Type: kind, Packets: totals.Packets, Bytes: totals.Bytes, Seconds: totals.Span.Seconds()}
	if f.Packets > 0 && f.Seconds > 0 {
		f.PPS = float64(gaps) / f.Seconds
		f.Mbps = f.PPS * float64(f.Bytes) / float64(f.Packets) * 8 / 1e6
	}
	if !totals.DropsUnknown {
		f.Dropped = &totals.Dropped
	}
	return f
}

func (f recvTraffic) rates() string {
	return units.Rate(f.PPS, "pps") + ", " + units.Rate(f.Mbps*1e6, "b/s")
}

func (f recvTraffic) drops() string {
	if f.Dropped == nil {
		return "drops unknown"
	}
	return units.Count(*f.Dropped, "dropped packet")
}

type recvSummary struct {
	recvTraffic
	Backend        string      `json:"backend"`
	Clock          string      `json:"clock"`
	Approximate    bool        `json:"approximate"`
	Gaps           *gapSummary `json:"gap_ns"`
	Invalid        *uint64     `json:"invalid,omitempty"`
	Sleeps         *uint64     `json:"sleeps,omitempty"`
	InterfaceDrops uint64      `json:"interface_drops"`
	Written        *uint64     `json:"written,omitempty"`

	*loss.Counts
	Unexpected *uint64 `json:"unexpected,omitempty"`
	*sequenceSummary
	Silences []silenceSummary `json:"silences,omitempty"`

	findings string // the same, for people
}

type silenceSummary struct {
	Source  string  `json:"source"`
	Time    string  `json:"time"`
	Seconds float64 `json:"seconds"`
}

// A gapSummary is in nanoseconds.
type gapSummary struct {
	Min  time.Duration `json:"min"`
	P50  time.Duration `json:"p50"`
	P90  time.Duration `json:"p90"`
	P99  time.Duration `json:"p99"`
	P999 time.Duration `json:"p999"`
	Max  time.Duration `json:"max"`
}

var recvBackendNames = map[receive.Mode]string{receive.ModeSocket: "socket", receive.ModeVerbs: "ibv", receive.ModeRDMA: "rdma"}

func summarizeRecv(config *receive.Config, mode receive.Mode, result receive.Result) *recvSummary {
	s := &recvSummary{
		recvTraffic: newRecvTraffic("summary", result.Totals, result.Packets-1),
		Backend:     recvBackendNames[mode], Clock: result.Clock, Approximate: config.GRO && mode == receive.ModeSocket,
		Gaps: (*gapSummary)(result.Gaps), InterfaceDrops: result.InterfaceDrops,
		findings: describeFindings(result.Findings, config.Expect != nil),
	}
	if mode != receive.ModeSocket {
		s.Invalid, s.Sleeps = &result.Invalid, &result.Sleeps
	}
	for _, silence := range result.Silences {
		s.Silences = append(s.Silences, silenceSummary{silence.Source, units.Instant(silence.From), silence.Length.Seconds()})
	}
	if config.File != "" || config.Output != nil {
		s.Written = &result.Recorded
	}
	switch {
	case config.Expect != nil:
		s.Counts, s.Unexpected = new(lossOf(result.Findings)), &result.Unexpected
	case len(config.Sequence) > 0:
		s.Counts, s.sequenceSummary = new(lossOf(result.Findings)), summarizeSequence(result)
	}
	return s
}

func (s *recvSummary) print(out *console) {
	out.printJSON(s)

	approximate := ""
	if s.Approximate {
		approximate = " (approximate under --gro)"
	}
	out.printf("Received %s, %s in %.6gs: %s; %s%s\n",
		units.Count(s.Packets, "packet"), units.Count(s.Bytes, "byte"), s.Seconds, s.rates(), s.drops(), approximate)
	if g := s.Gaps; g != nil {
		out.printf("Gaps by the %s clock: min %s, median %s, 90%% %s, 99%% %s, 99.9%% %s, max %s%s\n", s.Clock,
			threeDigits(g.Min), threeDigits(g.P50), threeDigits(g.P90),
			threeDigits(g.P99), threeDigits(g.P999), threeDigits(g.Max), approximate)
	}
	if s.InterfaceDrops > 0 {
		out.printf("The interfaces dropped %s before any socket, of this program or of others\n", units.Count(s.InterfaceDrops, "packet"))
	}
	if s.Invalid != nil {
		out.printf("Verbs: %s, %s\n", units.Count(*s.Invalid, "invalid frame"), units.Count(*s.Sleeps, "sleep"))
	}
	if s.Written != nil {
		out.printf("Recorded %s\n", units.Count(*s.Written, "packet"))
	}
	if s.Counts != nil {
		out.printf("Checked: %s\n", s.findings)
	}
	if s.sequenceSummary != nil {
		s.sequenceSummary.print(out)
	}
}
