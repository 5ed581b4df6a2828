package chart

import (
	"bytes"
	"encoding/xml"
	"math"
	"slices"
	"testing"
)

type drawing struct {
	Texts []string `xml:"text"`
	Dots  []struct {
		X float64 `xml:"cx,attr"`
		Y float64 `xml:"cy,attr"`
	} `xml:"circle"`
	Rects []struct {
		Width string `xml:"width,attr"`
	} `xml:"rect"`
}

func parse(t *testing.T, svg []byte) (d drawing) {
	t.Helper()
	if err := xml.Unmarshal(svg, &d); err != nil || bytes.Contains(svg, []byte("NaN")) || bytes.Contains(svg, []byte("%!")) {
		t.Fatalf("%v in\n%s", err, svg)
	}
	return d
}

func TestTicks(t *testing.T) {
	for _, c := range []struct {
		log          bool
		values, want []float64
	}{
		{false, []float64{900, 4100}, []float64{0, 1000, 2000, 3000, 4000, 5000}},
		{false, []float64{0.38, math.NaN()}, []float64{0, 0.1, 0.2, 0.3, 0.4}},
		{false, []float64{0}, []float64{0, 0.2, 0.4, 0.6, 0.8, 1}},
		{true, []float64{0, 30, 1000}, []float64{10, 100, 1000}},
		{true, nil, []float64{1, 10}},
	} {
		if got := (Axis{Log: c.log}).fit(c.values, 0, 1).ticks; !slices.Equal(got, c.want) {
			t.Errorf("%v: %v, want %v", c.values, got, c.want)
		}
	}
}

func TestLinesPlacePointsOnALogAxis(t *testing.T) {
	points := []Point{{1, 0}, {10, 1}, {100, 2}, {0, 1}, {5, math.NaN()}}
	dots := parse(t, Lines{X: Axis{Log: true}, Panels: []Panel{{Series: []Series{{Points: points}}}}}.SVG()).Dots
	if len(dots) != 3 || dots[1].X-dots[0].X != dots[2].X-dots[1].X || dots[0].Y-dots[2].Y != 260 {
		t.Errorf("the dots are at %v", dots)
	}
}

func TestBarsAreAsLongAsTheirValues(t *testing.T) {
	d := parse(t, Bars{Groups: []Group{{"", []float64{2e6, math.NaN(), 1e6}}}}.SVG())
	if len(d.Rects) != 3 || d.Rects[1].Width != "688.4" || d.Rects[2].Width != "344.2" || !slices.Contains(d.Texts, "2 M") {
		t.Errorf("%+v", d)
	}
}

func TestTextIsEscaped(t *testing.T) {
	const text, want = "<a>&\"\x1b\xff", "<a>&\"\ufffd\ufffd"
	axis := Axis{Label: text}
	for _, svg := range [][]byte{
		Lines{text, text, axis, []Panel{{Y: axis, Series: []Series{{Name: text, Points: []Point{{}}}}}}, []Mark{{1, text}}}.SVG(),
		Bars{text, text, axis, []string{text, text}, []Group{{Name: text}}}.SVG(),
	} {
		if got := slices.DeleteFunc(parse(t, svg).Texts, func(s string) bool { return s != want }); len(got) != 6 {
			t.Errorf("%d of 6 texts are in\n%s", len(got), svg)
		}
	}
}
