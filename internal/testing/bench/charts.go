package main

import (
	"cmp"
	"fmt"

	"github.com/udpreplay/udpreplay/internal/sweep/chart"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// A group is one cluster of bars.
type group struct {
	name    string
	results comparison
}

func (l *lab) drawRates(groups []group) {
	l.draw("rate.svg", "Delivered rate (more is better)", chart.Axis{Label: "million datagrams a second"}, groups)
}

func (l *lab) drawGapErrors(groups []group) {
	l.draw("gap-error.svg", "Median error of the gap between packets (less is better)",
		chart.Axis{Label: "microseconds, on a log scale", Log: true}, groups)
}

// draw takes the contenders from the first group.
func (l *lab) draw(file, title string, axis chart.Axis, groups []group) {
	axis.Format = func(value float64) string { return number(value, 3) }
	bars := chart.Bars{
		Title: title, X: axis, Subtitle: fmt.Sprintf("At a receiver across a veth pair, one sending core, median of %d", l.rounds),
	}
	if l.quick {
		bars.Subtitle = quickWarning
	}
	for _, s := range groups[0].results {
		bars.Series = append(bars.Series, s.name)
	}
	for _, g := range groups {
		values := make([]float64, len(bars.Series))
		for i, name := range bars.Series {
			values[i] = g.results.median(name)
		}
		bars.Groups = append(bars.Groups, chart.Group{Name: g.name, Values: values})
	}
	testenv.Must(l.t, save(cmp.Or(l.charts, l.out), file, bars.SVG()))
}
