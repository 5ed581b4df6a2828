package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/survey"
)

const infoChartRows = 4

// addChart draws the bit rate, or the packet rate if all datagrams are empty.
func (p *infoPage) addChart(r survey.Result) {
	if len(r.Timeline) == 0 {
		return
	}
	values, unit := make([]float64, len(r.Timeline)), "b/s"
	for i, rate := range r.Timeline {
		values[i] = rate.Mbps * 1e6
		if r.Mean.Mbps == 0 {
			values[i], unit = rate.PPS, "pps"
		}
	}
	top, bars := slices.Max(values), []rune(" ▁▂▃▄▅▆▇█")
	full, barWidth := len(bars)-1, survey.MaxSteps/len(values)
	width := barWidth * len(values)
	fmt.Fprintf(p, "\nRate over time, in steps of %s\n", briefDuration(r.Step))
	label := units.Rate(top, unit)
	for row := infoChartRows - 1; row >= 0; row-- {
		var line strings.Builder
		for _, value := range values {
			height := int(math.Round(value / top * float64(infoChartRows*full)))
			if value > 0 {
				height = max(height, 1) // any traffic at all gets the lowest bar
			}
			line.WriteString(strings.Repeat(string(bars[min(max(height-row*full, 0), full)]), barWidth))
		}
		fmt.Fprintf(p, "%11s │%s\n", label, strings.TrimRight(line.String(), " "))
		label = ""
	}
	fmt.Fprintf(p, "%11s └%s\n%12s0%*s\n", "0", strings.Repeat("─", width), "", width, briefDuration(r.Duration))
}
