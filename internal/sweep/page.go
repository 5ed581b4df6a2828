package sweep

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/digest"
	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/replay"
)

//go:embed page.html
var pageTemplate string

// A Setup is what is needed to repeat a sweep.
type Setup struct {
	Date         string        `json:"date"`
	Version      string        `json:"version"`
	Host         string        `json:"host"`
	Interfaces   []string      `json:"interfaces"`
	Destinations string        `json:"destinations"`
	Command      string        `json:"command"`
	Captures     []digest.File `json:"captures"`
}

// A Fact is a line of a report.
type Fact struct{ Name, Value string }

// A Page is a report on a sweep, for people who did not run it. Its texts may be anything.
type Page struct {
	Result
	Setup
	// Ending says what ended the sweep, if it did not finish.
	Ending    string
	Notes     []Fact
	Subject   string // what was sent
	Backend   string
	Contents  replay.Contents
	LossNames []string
	// Hosts is a table of the senders, with its heads first, if there are several.
	Hosts [][]string
}

// A row is one trial.
type row struct {
	Cells  []string
	Weight weight
}

// HTML renders the page as one file, which loads nothing and runs nothing.
// All texts go through visible, which spells out what a reader would not see.
func (p Page) HTML(visible func(text string) string) ([]byte, error) {
	view := struct {
		Page
		Grade   Grade
		Verdict string
		Plot    template.URL
		Heads   []string
		Rows    []row
		Facts   []Fact
	}{Page: p, Heads: TrialHeads(p.LossNames), Facts: p.facts()}
	view.Grade, view.Verdict = p.Grade()
	if len(p.Trials) > 0 {
		view.Plot = template.URL("data:image/svg+xml;base64," +
			base64.StdEncoding.EncodeToString(p.plot("Delivery and loss", "", p.Subject)))
	}
	for i, trial := range p.Trials {
		view.Rows = append(view.Rows, row{p.Plan.TrialCells(i+1, trial), p.weigh(trial)})
	}
	// A long metric's name may break after each underscore.
	words := func(head string) []string { return strings.SplitAfter(visible(head), "_") }
	page, err := template.New("page").Funcs(template.FuncMap{"visible": visible, "words": words}).Parse(pageTemplate)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = page.Execute(&out, view)
	return out.Bytes(), err
}

func (p Page) facts() []Fact {
	facts := []Fact{
		{"Date", p.Date},
		{"Version", "udpreplay " + p.Version},
		{"Host", p.Host},
		{"Destination", cmp.Or(p.Destinations, "not known")},
		{"Interface", cmp.Or(strings.Join(p.Interfaces, ", "), "none known")},
		{"Back end", p.Backend},
	}
	for _, capture := range p.Captures {
		facts = append(facts, Fact{"Capture", capture.Name}, Fact{"SHA-256", cmp.Or(capture.SHA256, "not known: it came through a pipe")})
	}
	facts = append(facts, Fact{"One pass",
		fmt.Sprintf("%s, with %s of payload", units.Count(p.Contents.Packets, "packet"), units.Size(int64(p.Contents.Bytes)))})
	facts = append(facts, Fact{"Allowed loss", Percent(p.Plan.MaxLoss)})
	if p.Plan.Warmup > 0 {
		facts = append(facts, Fact{"Warm-up", fmt.Sprint(p.Plan.Warmup, " before each trial, without a pause")})
	}
	if len(p.Trials) > 0 {
		facts = append(facts, Fact{"Counter's unit", cmp.Or(p.Trials[len(p.Trials)-1].CounterUnit.String(), "not known")})
	}
	return append(facts, Fact{"Command", p.Command})
}
