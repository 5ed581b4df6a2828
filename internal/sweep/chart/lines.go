package chart

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Lines is a chart of one or more panels, stacked over one X axis.
type Lines struct {
	Title, Subtitle string
	X               Axis
	Panels          []Panel
	// Marks are vertical lines through all panels.
	Marks []Mark
}

// A Panel has a Y axis of its own.
type Panel struct {
	Y      Axis
	Height float64 // pixels; 0 means 260
	Series []Series
}

// A Series joins its points in the order given. Series of one name share a
// colour and an entry in the legend; one without a name has no entry.
type Series struct {
	Name   string
	Style  Style
	Points []Point
}

// A Point is one measurement.
type Point struct{ X, Y float64 }

// A Mark names a value of X.
type Mark struct {
	X     float64
	Label string
}

// A Style says how a series is drawn.
type Style int

// The styles.
const (
	Joined Style = iota // dots on a line
	Dots                // no line
	Rings               // hollow grey dots, for values that count for less
	Guide               // a grey dashed line, for reference
)

const grey = "#6e7781"

// SVG draws the chart.
func (l Lines) SVG() []byte {
	const left, right = 76, width - 2*margin
	c := newCanvas(l.Title, l.Subtitle)
	var keys []key
	var xs []float64
	colours, coloured := map[string]string{}, 0
	for _, panel := range l.Panels {
		for _, series := range panel.Series {
			for _, point := range series.Points {
				xs = append(xs, point.X)
			}
			if _, known := colours[series.Name]; known {
				continue
			}
			colours[series.Name] = grey
			if series.Style != Guide && series.Style != Rings {
				colours[series.Name] = colour(coloured)
				coloured++
			}
			if len(series.Points) > 0 {
				keys = append(keys, key{series.Name, func(x, y float64) {
					c.series(series.Style, colours[series.Name], []Point{{x - 11, y}, {x + 11, y}}, []Point{{x, y}})
				}})
			}
		}
	}
	for _, mark := range l.Marks {
		xs = append(xs, mark.X)
	}
	c.legend(keys)
	x := l.X.fit(xs, left, right)
	for i, panel := range l.Panels {
		c.panel(panel, x, colours, l.Marks, i == 0)
	}
	c.footer(x)
	return c.finish()
}

func (c *canvas) panel(panel Panel, x scale, colours map[string]string, marks []Mark, nameMarks bool) {
	c.text(margin, c.y+30, "start", "label", panel.Y.Label)
	top := c.y + 46
	c.y = top + cmp.Or(panel.Height, 260)
	var ys []float64
	for _, series := range panel.Series {
		for _, point := range series.Points {
			ys = append(ys, point.Y)
		}
	}
	y := panel.Y.fit(ys, c.y, top)
	c.columns(x, top, c.y)
	for _, tick := range y.ticks {
		c.line(x.from, y.place(tick), x.to, y.place(tick), "grid")
		c.text(x.from-8, y.place(tick)+4.5, "end", "soft", y.format(tick))
	}
	c.line(x.from, c.y, x.to, c.y, "axis")
	for row, mark := range marks {
		if !x.shows(mark.X) {
			continue
		}
		at, baseline := x.place(mark.X), c.y-10-18*float64(row)
		c.line(at, top, at, c.y, "axis")
		switch {
		case !nameMarks:
		case at+8+textWidth(mark.Label) <= x.to:
			c.text(at+8, baseline, "start", "label", mark.Label)
		default:
			c.text(at-8, baseline, "end", "label", mark.Label)
		}
	}
	// The first series lies on top.
	for _, series := range slices.Backward(panel.Series) {
		var placed []Point
		for _, point := range series.Points {
			if x.shows(point.X) && y.shows(point.Y) {
				placed = append(placed, Point{x.place(point.X), y.place(point.Y)})
			}
		}
		c.series(series.Style, colours[series.Name], placed, placed)
	}
}

// series draws as much of a line and its dots, in pixels, as the style has.
func (c *canvas) series(style Style, colour string, line, dots []Point) {
	if class := map[Style]string{Joined: "line", Guide: "guide"}[style]; class != "" && len(line) > 1 {
		var points []string
		for _, point := range line {
			points = append(points, fmt.Sprintf("%.1f,%.1f", point.X, point.Y))
		}
		c.add(`<polyline points="%s" color="%s" class="%s"/>`, strings.Join(points, " "), colour, class)
	}
	if class := map[Style]string{Joined: "solid", Dots: "solid", Rings: "hollow"}[style]; class != "" {
		for _, dot := range dots {
			c.add(`<circle cx="%.1f" cy="%.1f" r="4" color="%s" class="%s"/>`, dot.X, dot.Y, colour, class)
		}
	}
}
