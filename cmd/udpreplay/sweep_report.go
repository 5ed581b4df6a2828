package main

import (
	"fmt"

	"github.com/udpreplay/udpreplay/internal/sweep"
	"github.com/udpreplay/udpreplay/replay"
)

type trialSummary struct {
	Type       string  `json:"type"`
	Trial      int     `json:"trial"`
	AskedPPS   float64 `json:"asked_pps,omitempty"`
	AskedMbps  float64 `json:"asked_mbps,omitempty"`
	AskedSpeed float64 `json:"asked_speed,omitempty"`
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
	LossCounted uint64  `json:"loss_counted"`
	Pace        float64 `json:"pace"`
}

type sweepSummary struct {
	Type          string       `json:"type"`
	LosslessPPS   float64      `json:"lossless_pps"`
	LosslessMbps  float64      `json:"lossless_mbps"`
	LosslessSpeed float64      `json:"lossless_speed,omitempty"`
	OwnPPS        float64      `json:"own_pps,omitempty"`
	Passed        bool         `json:"passed"`
	Confirmed     bool         `json:"confirmed"`
	LimitedBy     *sweep.Limit `json:"limited_by"`
	MaxLoss       float64      `json:"max_loss"`
	Foreign       uint64       `json:"foreign"`
	Backend       string       `json:"backend"`
	Packets       uint64       `json:"packets"`
	Bytes         uint64       `json:"bytes"`
	Seconds       float64      `json:"seconds"`
	skipSummary
	sweepSetup
	Trials []trialSummary `json:"trials"`
}

func summarizeTrial(unit sweep.Unit, number int, t sweep.Trial) trialSummary {
	sent := t.Sent
	summary := trialSummary{
		Type: "trial", Trial: number, Packets: sent.Packets, Bytes: sent.Bytes, Seconds: sent.Elapsed.Seconds(), PPS: sent.PPS(), Mbps: sent.Mbps(),
		Counted: t.Counted, Received: t.Received, Lost: t.Lost(), Loss: t.Loss(), Foreign: t.Foreign, DeliveredPPS: t.Delivered().PPS, DeliveredMbps: t.Delivered().Mbps,
		Verdict: t.Verdict, Confirmation: t.Confirms, troubleSummary: summarizeTrouble(sent),
	}
	*[...]*float64{sweep.PPS: &summary.AskedPPS, sweep.Mbps: &summary.AskedMbps, sweep.Speed: &summary.AskedSpeed}[unit] = t.Asked
	if t.ByLossCounter {
		summary.lossCounterSummary = &lossCounterSummary{t.LossCounted, t.Pace}
	}
	return summary
}

func (s *sweepFlags) printTrial(out *console, number int, t sweep.Trial) {
	printRow := func(c []string) {
		out.printf("%5s %11s %11s %11s %11s %11s %9s  %s\n", c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7])
	}
	if number == 1 {
		printRow(s.trialHeads())
	}
	printRow(s.trialCells(number, t))
	out.printJSON(summarizeTrial(s.plan.Unit, number, t))
}

func (s *sweepFlags) trialHeads() []string {
	if s.hasLossCounter() {
		return []string{"Trial", "Asked", "Offered", "Sent", "Counter", "Loss count", "Pace", "Verdict"}
	}
	return []string{"Trial", "Asked", "Offered", "Sent", "Received", "Lost", "Loss", "Verdict"}
}

func (s *sweepFlags) trialCells(number int, t sweep.Trial) []string {
	unit := s.plan.Unit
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
	counted, lost, share := t.Received, t.Lost(), t.Loss()
	if t.ByLossCounter {
		counted, lost, share = t.Counted, t.LossCounted, t.Pace
	}
	return []string{fmt.Sprint(number), asked, unit.Format(t.Offered().In(unit)), fmt.Sprint(t.Sent.Packets), fmt.Sprint(counted), fmt.Sprint(lost), sweep.Percent(share), verdict}
}

// printSweep is given the totals of all packets sent, including those of unfinished trials.
func (s *sweepFlags) printSweep(out *console, result sweep.Result, total replay.Stats, setup sweepSetup, player *replay.Player, passed bool) {
	summary := sweepSummary{
		Type: "summary", LosslessPPS: result.Lossless.PPS, LosslessMbps: result.Lossless.Mbps, Confirmed: result.Confirmed,
		LosslessSpeed: result.Lossless.Speed, OwnPPS: s.rig.OwnPPS, Passed: passed, sweepSetup: setup,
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
