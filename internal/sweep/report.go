package sweep

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/sweep/chart"
)

// plotReach is how many times the answer the plot's axis may span. A flat-out
// trial could else squeeze all others into its corner.
const plotReach = 4

// Percent writes a share to three digits, however small it is.
func Percent(share float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(100*share, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64) + "%"
}

// Headline gives the answer.
func (r Result) Headline() string {
	quality := "without loss"
	if r.Plan.MaxLoss > 0 {
		quality = "with at most " + Percent(r.Plan.MaxLoss) + " loss"
	}
	if r.Lossless.PPS == 0 {
		return "Found no rate " + quality
	}
	return fmt.Sprintf("Highest rate %s: %s", quality, r.Lossless)
}

// Explanation says in a sentence or two what limited the answer, and how sure it is.
func (r Result) Explanation() string {
	var text string
	switch found := r.Lossless.PPS > 0; {
	case r.Limit == "" && found:
		text = "The sweep did not finish: this rate is unconfirmed, and a higher one may pass."
	case r.Limit == "":
		text = "The sweep did not finish."
	case r.Limit == ByMax:
		text = "Confirmed. It is the top of the range, so the receiver may take more."
	case r.Limit == BySender && found:
		text = "Confirmed. The sender was the limit, so the receiver may take more."
	case r.Limit == BySender:
		text = "The sender was the limit: it could not keep even " + r.lastRate() + "."
	case found:
		text = "Confirmed. The receiver was the limit."
	case !slices.ContainsFunc(r.Trials, func(t Trial) bool { return t.Received > t.Foreign }):
		text = "The counter showed none of the packets: check the destination and the counter."
	case r.lostAtEveryRate() > 0:
		share := r.lostAtEveryRate()
		text = fmt.Sprintf("The same share, %s, was lost at every rate, so the counter's unit is the likely cause: it rose once for each %.4g packets. Give --counter-unit, or a loss counter.",
			Percent(share), 1/(1-share))
	case r.Trials[len(r.Trials)-1].Verdict == Stalled:
		text = "The counter did not keep pace even at " + r.lastRate() + ". If it rises only in large steps, give a longer --trial."
	default:
		text = "The receiver lost packets even at " + r.lastRate() + ", the bottom of the range."
	}
	if r.Limit == BySender && slices.ContainsFunc(r.Trials, func(t Trial) bool { return t.Verdict == Short && t.Sent.InterfaceDrops > 0 }) {
		text += " This host's interface dropped packets, so loss in those trials is not held against the receiver."
	} else if r.Limit == BySender && r.stalled() {
		text += " It fell short of rates well below its best, as on a busy host: try --cpu, --realtime, a higher --catch-up or a longer --trial."
	}
	if foreign := r.Foreign(); foreign > 0 {
		text += fmt.Sprintf(" The counter also took in other traffic, up to %s a trial, which may hide as much loss.", units.Count(foreign, "packet"))
	}
	if speed := r.Lossless.Speed; speed > 0 {
		text += fmt.Sprintf(" The answer is %.4g times the stream's own %s, a margin of %+.1f%%.", speed, PPS.Format(r.Lossless.PPS/speed), 100*(speed-1))
	}
	return text
}

// lostAtEveryRate is the share that the slowest trials all lost, if those differ at least twofold in rate. It is otherwise 0.
func (r Result) lostAtEveryRate() float64 {
	trials := slices.SortedFunc(slices.Values(r.Trials), func(a, b Trial) int { return cmp.Compare(a.Sent.PPS(), b.Sent.PPS()) })
	for _, t := range trials {
		if kept := (1 - t.Loss()) / (1 - trials[0].Loss()); t.Verdict != Lossy || t.ByLossCounter || !(math.Abs(kept-1) < 0.1 && math.Abs(t.Loss()/trials[0].Loss()-1) < 0.25) {
			break
		}
		if t.Sent.PPS() >= 2*trials[0].Sent.PPS() {
			return t.Loss()
		}
	}
	return 0
}

// stalled reports whether the sender failed at a rate that was not near its means.
func (r Result) stalled() bool {
	var best float64
	for _, t := range r.Trials {
		best = max(best, t.reached(r.Plan.Unit))
	}
	return slices.ContainsFunc(r.Trials, func(t Trial) bool { return t.Verdict == Short && t.Asked > 0 && t.Asked < best*0.8 })
}

func (r Result) lastRate() string { return r.Plan.Unit.Format(r.Trials[len(r.Trials)-1].Asked) }

// Plot draws the delivered rate and the loss against the offered rate, as SVG.
// The subject names what was sent.
func (r Result) Plot(subject string) []byte {
	return r.plot(r.Headline(), r.Explanation()+" ", subject)
}

// BarePlot is for a page that has the answer already.
func (r Result) BarePlot(subject string) []byte {
	return r.plot("Delivered rate and loss", "", subject)
}

func (r Result) plot(title, explanation, subject string) []byte {
	unit := r.Plan.Unit
	answer := r.Lossless.In(unit)
	trials := slices.SortedFunc(slices.Values(r.Trials), func(a, b Trial) int { return cmp.Compare(a.Offered().In(unit), b.Offered().In(unit)) })
	subtitle := fmt.Sprintf("%s%s with %s", explanation, units.Count(len(trials), "trial"), subject)
	if far := slices.IndexFunc(trials, func(t Trial) bool { return t.Offered().In(unit) > plotReach*answer }); far > 0 {
		subtitle += fmt.Sprintf("; not shown: %d at up to %s", len(trials)-far, unit.Format(trials[len(trials)-1].Offered().In(unit)))
		trials = trials[:far]
	}
	delivered := plotSeries(trials, unit, func(t Trial) float64 { return t.Delivered().In(unit) })
	var highest float64
	if len(trials) > 0 {
		highest = trials[len(trials)-1].Offered().In(unit)
	}
	plot := chart.Lines{
		Title: title, Subtitle: subtitle + ".",
		X: chart.Axis{Label: "Offered rate", Format: unit.Format},
		Panels: []chart.Panel{
			{Y: chart.Axis{Label: "Delivered rate", Format: unit.Format},
				Series: append(delivered, chart.Series{Name: "all delivered", Style: chart.Guide, Points: []chart.Point{{}, {X: highest, Y: highest}}})},
			{Y: chart.Axis{Label: "Loss", Format: Percent}, Height: 140, Series: plotSeries(trials, unit, Trial.Loss)},
		},
		Marks: []chart.Mark{{X: cmp.Or(answer, math.NaN()), Label: unit.Format(answer)}},
	}
	return plot.SVG()
}

// plotSeries has a series for each verdict.
func plotSeries(trials []Trial, unit Unit, height func(Trial) float64) []chart.Series {
	points := map[Verdict][]chart.Point{}
	for _, trial := range trials {
		points[trial.Verdict] = append(points[trial.Verdict], chart.Point{X: trial.Offered().In(unit), Y: height(trial)})
	}
	return []chart.Series{
		{Name: "passed", Style: chart.Joined, Points: points[Passed]},
		{Name: "lost packets", Style: chart.Joined, Points: points[Lossy]},
		{Name: "sender below the rate asked for", Style: chart.Rings, Points: points[Short]},
		{Name: "counter fell behind", Style: chart.Rings, Points: points[Stalled]},
	}
}
