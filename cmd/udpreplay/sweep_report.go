package main

import (
	"fmt"
	"strings"

	"github.com/udpreplay/udpreplay/internal/sweep"
)

type trialSummary struct {
	Type       string  `json:"type"`
	Trial      int     `json:"trial"`
	AskedPPS   float64 `json:"asked_pps,omitempty"`
	AskedMbps  float64 `json:"asked_mbps,omitempty"`
	AskedSpeed float64 `json:"asked_speed,omitempty"`
	AskedBurst float64 `json:"asked_burst,omitempty"`
	Brief      bool    `json:"brief"`
	CatchUp    float64 `json:"catch_up"`
	Packets    uint64  `json:"packets"`
	Bytes      uint64  `json:"bytes"`
	Seconds    float64 `json:"seconds"`
	PPS        float64 `json:"pps"`
	Mbps       float64 `json:"mbps"`
	Counted    uint64  `json:"counted"`
	*lossCounterSummary
	Received      uint64        `json:"received"`
	Lost          uint64        `json:"lost"`
	Loss          float64       `json:"loss"`
	Foreign       uint64        `json:"foreign"`
	DeliveredPPS  float64       `json:"delivered_pps"`
	DeliveredMbps float64       `json:"delivered_mbps"`
	Verdict       sweep.Verdict `json:"verdict"`
	Confirmation  bool          `json:"confirmation"`
	troubleSummary
}

type lossCounterSummary struct {
	LossCounted  uint64            `json:"loss_counted"`
	LossCounters map[string]uint64 `json:"loss_counters"`
	Share        float64           `json:"pace"`
}

type sweepSummary struct {
	Type          string            `json:"type"`
	Verdict       sweep.Finding     `json:"verdict"`
	LosslessPPS   float64           `json:"lossless_pps"`
	LosslessMbps  float64           `json:"lossless_mbps"`
	LosslessSpeed float64           `json:"lossless_speed,omitempty"`
	LosslessBurst float64           `json:"lossless_burst,omitempty"`
	LossyPPS      float64           `json:"lossy_pps,omitempty"`
	LossyMbps     float64           `json:"lossy_mbps,omitempty"`
	LossySpeed    float64           `json:"lossy_speed,omitempty"`
	LossyBurst    float64           `json:"lossy_burst,omitempty"`
	BurstPPS      float64           `json:"burst_pps,omitempty"`
	OwnPPS        float64           `json:"own_pps,omitempty"`
	Passed        bool              `json:"passed"`
	Confirmed     bool              `json:"confirmed"`
	LimitedBy     *sweep.Limit      `json:"limited_by"`
	Lapses        int               `json:"lapses"`
	MaxLoss       float64           `json:"max_loss"`
	Foreign       uint64            `json:"foreign"`
	Backend       string            `json:"backend"`
	Packets       uint64            `json:"packets"`
	Bytes         uint64            `json:"bytes"`
	Seconds       float64           `json:"seconds"`
	Notes         map[string]string `json:"notes"`
	skipSummary
	sweep.Setup
	Trials []trialSummary `json:"trials"`
}

func (s *sweepFlags) summarizeTrial(number int, t sweep.Trial) trialSummary {
	sent, delivered := t.Sent.Stats, s.plan.Delivered(t)
	summary := trialSummary{
		Type: "trial", Trial: number, Brief: t.Length < s.plan.Length, CatchUp: t.CatchUp,
		Packets: sent.Packets, Bytes: sent.Bytes, Seconds: sent.Elapsed.Seconds(), PPS: sent.PPS(), Mbps: sent.Mbps(),
		Counted: t.Counted, Received: t.Received, Lost: t.Missing(), Loss: t.Loss(), Foreign: t.Foreign,
		DeliveredPPS: delivered.PPS, DeliveredMbps: delivered.Mbps,
		Verdict: t.Verdict, Confirmation: t.Confirms, troubleSummary: summarizeTrouble(sent),
	}
	asked := [...]*float64{
		sweep.PPS: &summary.AskedPPS, sweep.Mbps: &summary.AskedMbps, sweep.Speed: &summary.AskedSpeed, sweep.Burst: &summary.AskedBurst,
	}
	*asked[s.plan.Unit] = t.Asked
	if t.ByLossCounter() {
		summary.lossCounterSummary = &lossCounterSummary{t.AllLost(), map[string]uint64{}, t.Share}
		for i, name := range s.counters.LossNames() {
			summary.LossCounters[name] = t.Lost[i]
		}
	}
	return summary
}

func (s *sweepFlags) printTrial(out *console, number int, t sweep.Trial) {
	heads := sweep.TrialHeads(s.counters.LossNames())
	if number == 1 {
		printRow(out, heads, heads)
	}
	printRow(out, heads, s.plan.TrialCells(number, t))
	out.printJSON(s.summarizeTrial(number, t))
}

// printRow prints a row of a table whose first column is narrow, and whose last holds text.
func printRow(out *console, heads, cells []string) {
	const figureWidth = 10
	var line strings.Builder
	for i, cell := range cells[:len(cells)-1] {
		fmt.Fprintf(&line, "%*s ", max(len(heads[i]), min(i, 1)*figureWidth), cell)
	}
	out.printf("%s\n", escape(line.String()+" "+cells[len(cells)-1]))
}

// printSweep gives the totals of all packets sent, including those of unfinished trials.
func (s *sweepFlags) printSweep(out *console, page sweep.Page, senders *trialSenders) {
	summary := sweepSummary{
		Type: "summary", Verdict: page.Finding(), OwnPPS: s.plan.OwnPPS, Passed: page.Shortfall() == nil, Confirmed: page.Confirmed,
		Lapses: len(page.Lapses), MaxLoss: s.plan.MaxLoss, Foreign: page.Foreign(), Backend: page.Backend,
		Packets: senders.total.Packets, Bytes: senders.total.Bytes, Seconds: senders.total.Elapsed.Seconds(),
		Notes: map[string]string{}, skipSummary: summarizeSkips(senders.Input()), Setup: page.Setup, Trials: []trialSummary{},
	}
	if lossless, lossy := page.Lossless, page.Lossy; s.plan.FindsBurst {
		summary.LosslessBurst, summary.LossyBurst, summary.BurstPPS = lossless.Burst, lossy.Burst, lossless.PPS
	} else {
		summary.LosslessPPS, summary.LosslessMbps, summary.LosslessSpeed = lossless.PPS, lossless.Mbps, lossless.Speed
		summary.LossyPPS, summary.LossyMbps, summary.LossySpeed = lossy.PPS, lossy.Mbps, lossy.Speed
	}
	if page.Limit != "" {
		summary.LimitedBy = &page.Limit
	}
	for _, note := range s.notes {
		summary.Notes[note.Name] = note.Value
	}
	for i, trial := range page.Trials {
		summary.Trials = append(summary.Trials, s.summarizeTrial(i+1, trial))
	}
	out.printJSON(summary)
	out.printf("%s\n%s\n", page.Headline(), escape(page.Explanation()))
	if plain := page.Finding() == sweep.LimitFound && page.Foreign() == 0 && !page.Unsteady; out.json && !plain {
		out.warnf("%s", page.Explanation())
	}
}
