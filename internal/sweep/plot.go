package sweep

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/sweep/chart"
)

// plotReach is how many times the answer the plot's axis may span. A trial at the
// maximum could else squeeze all others into its corner.
const plotReach = 4

// Plot draws the delivered load and the loss against the offered load, as SVG.
// The subject names what was sent.
func (r Result) Plot(subject string) []byte {
	return r.plot(r.Headline(), r.Explanation()+" ", subject)
}

func (r Result) plot(title, explanation, subject string) []byte {
	unit := r.Plan.Unit
	offered := func(t Trial) float64 { return r.Plan.Offered(t).In(unit) }
	delivered := func(t Trial) float64 { return r.Plan.Delivered(t).In(unit) }
	answer := r.Lossless.In(unit)
	trials := slices.SortedFunc(slices.Values(r.Trials), func(a, b Trial) int { return cmp.Compare(offered(a), offered(b)) })
	subtitle := fmt.Sprintf("%s%s with %s", explanation, units.Count(len(trials), "trial"), subject)
	if far := slices.IndexFunc(trials, func(t Trial) bool { return offered(t) > plotReach*answer }); far > 0 {
		subtitle += fmt.Sprintf("; not shown: %d at up to %s", len(trials)-far, unit.Format(offered(trials[len(trials)-1])))
		trials = trials[:far]
	}
	var highest float64
	if len(trials) > 0 {
		highest = offered(trials[len(trials)-1])
	}
	guide := chart.Series{Name: "all delivered", Style: chart.Guide, Points: []chart.Point{{}, {X: highest, Y: highest}}}
	x, y := chart.Axis{Label: "Offered rate", Format: unit.Format}, chart.Axis{Label: "Delivered", Format: unit.Format}
	if r.Plan.FindsBurst { // with its unit, a count would not fit beside the axis
		count := func(packets float64) string { return decimal(packets, 9) }
		x, y = chart.Axis{Label: "Packets in the burst", Format: count}, chart.Axis{Label: "Packets delivered", Format: count}
	}
	plot := chart.Lines{
		Title: title, Subtitle: subtitle + ".",
		X: x,
		Panels: []chart.Panel{
			{Y: y, Height: 200, Series: append(r.plotSeries(trials, offered, delivered), guide)},
			{Y: chart.Axis{Label: "Loss", Format: Percent}, Height: 110, Series: r.plotSeries(trials, offered, Trial.Loss)},
		},
		Marks: []chart.Mark{{X: cmp.Or(answer, math.NaN()), Label: unit.Format(answer)}},
	}
	if goal := r.Plan.goal; goal > 0 {
		plot.Marks = append(plot.Marks, chart.Mark{X: goal, Label: "required: " + unit.Format(goal)})
	}
	return plot.SVG()
}

// plotSeries has a series for each kind of evidence.
func (r Result) plotSeries(trials []Trial, x, y func(Trial) float64) []chart.Series {
	points := map[weight][]chart.Point{}
	for _, trial := range trials {
		points[r.weigh(trial)] = append(points[r.weigh(trial)], chart.Point{X: x(trial), Y: y(trial)})
	}
	return []chart.Series{
		{Name: "taken", Style: chart.Dots, Points: points[taken]},
		{Name: "not taken", Style: chart.Dots, Points: points[notTaken]},
		{Name: "proved nothing", Style: chart.Rings, Points: points[unproven]},
	}
}
