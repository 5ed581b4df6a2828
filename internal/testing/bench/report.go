package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// A report collects the rows of two Markdown tables, and the notes above them.
type report struct {
	notes, targets, figures []string
}

// A bound is what a result must keep to.
type bound struct {
	limit   float64
	isFloor bool
}

func atLeast(limit float64) bound { return bound{limit, true} }
func atMost(limit float64) bound  { return bound{limit, false} }

func (r *report) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

// target judges a result before it is rounded. NaN means that it was not measured.
func (r *report) target(measure string, result float64, unit string, b bound) {
	words, held := "at most ", result <= b.limit
	if b.isFloor {
		words, held = "at least ", result >= b.limit
	}
	shown, verdict := cell(result)+unit, "**no**"
	if math.IsNaN(result) {
		shown, verdict = "", "not measured"
	} else if held {
		verdict = "yes"
	}
	r.targets = append(r.targets, row(measure, shown, words+number(b.limit, 5)+unit, verdict))
}

// figure adds a row for each contender.
func (r *report) figure(measure string, c comparison) {
	for i, s := range c {
		median, span, ratio, lost := "failed", "", "", ""
		if len(s.values) > 0 {
			median, span = cell(s.median()), cell(s.lowest())+" to "+cell(s.highest())
		}
		if i > 0 && s.median() > 0 {
			ratio = cell(c[0].median() / s.median())
		}
		if missing := s.sent - s.received; missing != 0 {
			lost = fmt.Sprintf("%d of %d", missing, s.sent)
		} else if s.sent > 0 {
			lost = "0"
		}
		r.figures = append(r.figures, row(measure, s.name, median, span, ratio, lost))
		measure = ""
	}
}

func (r *report) markdown() string {
	return strings.Join(r.notes, "\n\n") + "\n\n" +
		table(r.targets, "Measure", "Result", "Target", "Held") + "\n" +
		table(r.figures, "Measure", "Contender", "Median", "Range", "udpreplay ÷ this", "Datagrams lost")
}

func row(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func table(rows []string, heads ...string) string {
	return row(heads...) + strings.Repeat("|---", len(heads)) + "|\n" + strings.Join(rows, "")
}

func cell(value float64) string { return number(value, 4) }

// number keeps so many significant digits, and has no exponent.
func number(value float64, digits int) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', digits, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}
