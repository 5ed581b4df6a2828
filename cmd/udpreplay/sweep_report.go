package main

import (
	"fmt"

	"github.com/udpreplay/udpreplay/internal/sweep"
	"github.com/udpreplay/udpreplay/replay"
)

type trialSummary struct {
	Type          string        `json:"type"`
	Trial         int           `json:"trial"`
	AskedPPS      float64       `json:"asked_pps,omitempty"`
	AskedMbps     float64       `json:"asked_mbps,omitempty"`
	Packets       uint64        `json:"packets"`
	Bytes         uint64        `json:"bytes"`
	Seconds       float64       `json:"seconds"`
	PPS           float64       `json:"pps"`
	Mbps          float64       `json:"mbps"`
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

type sweepSummary struct {
	Type         string       `json:"type"`
	LosslessPPS  float64      `json:"lossless_pps"`
	LosslessMbps float64      `json:"lossless_mbps"`
	Confirmed    bool         `json:"confirmed"`
	LimitedBy    *sweep.Limit `json:"limited_by"`
	MaxLoss      float64      `json:"max_loss"`
	Foreign      uint64       `json:"foreign"`
	Backend      string       `json:"backend"`
	Packets      uint64       `json:"packets"`
	Bytes        uint64       `json:"bytes"`
	Seconds      float64      `json:"seconds"`
	skipSummary
	Trials []trialSummary `json:"trials"`
}

func summarizeTrial(unit sweep.Unit, number int, t sweep.Trial) trialSummary {
	sent := t.Sent
	summary := trialSummary{
		Type: "trial", Trial: number, Packets: sent.Packets, Bytes: sent.Bytes, Seconds: sent.Elapsed.Seconds(), PPS: sent.PPS(), Mbps: sent.Mbps(),
		Received: t.Received, Lost: t.Lost(), Loss: t.Loss(), Foreign: t.Foreign, DeliveredPPS: t.Delivered().PPS, DeliveredMbps: t.Delivered().Mbps,
		Verdict: t.Verdict, Confirmation: t.Confirms, troubleSummary: summarizeTrouble(sent),
	}
	if unit == sweep.Mbps {
		summary.AskedMbps = t.Asked
	} else {
		summary.AskedPPS = t.Asked
	}
	return summary
}

func printTrial(out *console, unit sweep.Unit, number int, t sweep.Trial) {
	const row = "%5v %11v %11v %11v %11v %11v %9v  %v\n"
	if number == 1 {
		out.printf(row, "Trial", "Asked", "Offered", "Sent", "Received", "Lost", "Loss", "Verdict")
	}
	asked, verdict := unit.Format(t.Asked), string(t.Verdict)
	switch {
	case t.Asked == 0:
		asked = "flat out"
	case t.Confirms:
		verdict += " (repeat)"
	}
	if t.Sent.FellShort() {
		verdict += ", sender " + sweep.Percent(1-t.Sent.Scheduled.Seconds()/t.Sent.Elapsed.Seconds()) + " under"
		if t.Sent.Underruns > 0 {
			verdict += ", waiting for the capture"
		}
	}
	if t.Sent.InterfaceDrops > 0 {
		verdict += fmt.Sprintf(", this host dropped %d", t.Sent.InterfaceDrops)
	}
	if t.Foreign > 0 {
		verdict += fmt.Sprintf(", %d foreign", t.Foreign)
	}
	out.printf(row, number, asked, unit.Format(t.Offered().In(unit)), t.Sent.Packets, t.Received, t.Lost(), sweep.Percent(t.Loss()), verdict)
	out.printJSON(summarizeTrial(unit, number, t))
}

// printSweep is given the totals of all packets sent, including those of unfinished trials.
func printSweep(out *console, result sweep.Result, total replay.Stats, player *replay.Player) {
	summary := sweepSummary{
		Type: "summary", LosslessPPS: result.Lossless.PPS, LosslessMbps: result.Lossless.Mbps, Confirmed: result.Confirmed,
		MaxLoss: result.Plan.MaxLoss, Foreign: result.Foreign(), Backend: backendNames[player.Mode()],
		Packets: total.Packets, Bytes: total.Bytes, Seconds: total.Elapsed.Seconds(),
		skipSummary: summarizeSkips(player.Input()), Trials: []trialSummary{},
	}
	if result.Limit != "" {
		summary.LimitedBy = &result.Limit
	}
	for i, trial := range result.Trials {
		summary.Trials = append(summary.Trials, summarizeTrial(result.Plan.Unit, i+1, trial))
	}
	out.printJSON(summary)
	out.printf("%s\n%s\n", result.Headline(), result.Explanation())
	if plain := result.Limit == sweep.ByReceiver && result.Confirmed && result.Foreign() == 0; out.json && !plain {
		out.warnf("%s", result.Explanation())
	}
}
