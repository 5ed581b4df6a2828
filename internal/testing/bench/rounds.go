package main

import (
	"math"
	"slices"
	"strings"
)

// An outcome is one round of one contender.
type outcome struct {
	values         []float64 // one for each thing measured
	sent, received int
}

// A series is one thing measured of one contender, in each round. That of a
// peer that failed has no values.
type series struct {
	name           string
	values         []float64
	sent, received int // in all rounds together
}

func (s series) median() float64  { return quantile(s.values, 0.5) }
func (s series) lowest() float64  { return quantile(s.values, 0) }
func (s series) highest() float64 { return quantile(s.values, 1) }

// A comparison has a series for each contender. The first is udpreplay's.
type comparison []series

// median is NaN for a contender that did not run.
func (c comparison) median(name string) float64 {
	if i := slices.IndexFunc(c, func(s series) bool { return s.name == name }); i >= 0 {
		return c[i].median()
	}
	return math.NaN()
}

// ratio is udpreplay's median over that of another contender.
func (c comparison) ratio(name string) float64 { return c[0].median() / c.median(name) }

// pairedRatio is the median over the rounds of series i over the named one.
func (c comparison) pairedRatio(i int, name string) float64 {
	var ratios []float64
	for _, other := range c {
		for round := range min(len(other.values), len(c[i].values)) {
			if other.name == name {
				ratios = append(ratios, c[i].values[round]/other.values[round])
			}
		}
	}
	return quantile(ratios, 0.5)
}

// leadOver is udpreplay's paired ratio to the fastest of those that ran.
func (c comparison) leadOver(names ...string) float64 {
	lead := math.NaN()
	for _, name := range names {
		if ratio := c.pairedRatio(0, name); ratio < lead || math.IsNaN(lead) {
			lead = ratio
		}
	}
	return lead
}

// inTurn runs the contenders one after another in each round, and each round
// starts with another. It returns a comparison for each value of an outcome.
// One that fails is left out with a note, and fails the part if it is udpreplay.
func (l *lab) inTurn(what string, field []contender, run func(contender) (outcome, error)) []comparison {
	return l.inRounds(l.rounds, what, field, run)
}

func (l *lab) inRounds(rounds int, what string, field []contender, run func(contender) (outcome, error)) (results []comparison) {
	outcomes, failed := make([][]outcome, len(field)), make([]bool, len(field))
	for round := range rounds {
		for turn := range field {
			i := (round + turn) % len(field)
			if failed[i] {
				continue
			}
			o, err := run(field[i])
			if err == nil {
				outcomes[i] = append(outcomes[i], o)
				continue
			}
			failed[i], outcomes[i] = true, nil
			l.report.note("%s: %s failed: %v", what, field[i].name, err)
			if i == 0 {
				l.t.Fatalf("%s: %v", field[i].name, err)
			} else if strings.HasPrefix(field[i].name, l.ours.name+" ") {
				l.t.Errorf("%s: %v", field[i].name, err)
			}
		}
	}
	for value := range outcomes[0][0].values {
		c := make(comparison, len(field))
		for i := range field {
			c[i].name = field[i].name
			for _, o := range outcomes[i] {
				c[i].values = append(c[i].values, o.values[value])
				c[i].sent += o.sent
				c[i].received += o.received
			}
		}
		results = append(results, c)
	}
	return results
}

// compare gives each contender the same job, and takes values from each delivery.
func (l *lab) compare(what string, field []contender, j job, p probe, values func(delivery) []float64) []comparison {
	return l.inTurn(what, field, func(c contender) (outcome, error) {
		d, err := l.deliver(c, j, p)
		if err != nil {
			return outcome{}, err
		}
		return outcome{values(d), j.datagrams(), d.count}, nil
	})
}
