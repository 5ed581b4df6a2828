package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/sweep"
	"github.com/udpreplay/udpreplay/replay"
)

// A sweepSetup is what is needed to repeat a sweep.
type sweepSetup struct {
	Date       string          `json:"date"`
	Version    string          `json:"version"`
	Host       string          `json:"host"`
	Interfaces []string        `json:"interfaces"`
	Command    string          `json:"command"`
	Captures   []captureDigest `json:"captures"`
}

// A captureDigest has no hash for a pipe.
type captureDigest struct {
	Name   string `json:"name"`
	SHA256 string `json:"sha256,omitempty"`
}

// describeSetup reads the captures again, so it is called before the trials.
func describeSetup(ctx context.Context, operands []string, player *replay.Player) (setup sweepSetup, err error) {
	host, _ := os.Hostname()
	setup = sweepSetup{time.Now().UTC().Format(time.RFC3339), version(), host, append([]string{}, player.Contents().Interfaces...), "udpreplay", []captureDigest{}}
	for _, word := range os.Args[1:] {
		setup.Command += " " + shellQuote(sweep.Redact(word))
	}
	if _, generated := generatedSize(operands); generated {
		return setup, nil
	}
	names := operands
	if slices.ContainsFunc(operands, func(name string) bool { info, err := os.Stat(name); return err == nil && info.IsDir() }) {
		names = nil
		for _, file := range player.Input().Files {
			names = append(names, file.Name)
		}
	}
	for _, name := range names {
		digest := captureDigest{Name: name}
		if info, err := os.Stat(name); name != "-" && err == nil && info.Mode().IsRegular() {
			if digest.SHA256, err = hashFile(ctx, name); err != nil {
				return setup, err
			}
		}
		setup.Captures = append(setup.Captures, digest)
	}
	return setup, nil
}

func hashFile(ctx context.Context, name string) (string, error) {
	file, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return fmt.Sprintf("%x", hash.Sum(nil)), cmp.Or(ctx.Err(), err)
}

// page is given the error that the sweep ends with, if any.
func (s *sweepFlags) page(result sweep.Result, setup sweepSetup, player *replay.Player, operands []string, outcome error) sweep.Page {
	page := sweep.Page{Passed: outcome == nil, Verdict: "A rate was confirmed", Headline: result.Headline(), Reasoning: result.Explanation(), Heads: s.trialHeads()}
	switch required := s.describeRequirements(); {
	case outcome != nil && result.Limit == "":
		page.Verdict = "No verdict: " + escape(sweep.Redact(outcome.Error()))
	case outcome != nil && required != "":
		page.Verdict = "Failed: the required " + required + " was not confirmed"
	case outcome != nil:
		page.Verdict = "Failed: no rate passed"
	case required != "":
		page.Verdict = "Passed: the receiver takes the required " + required
	}
	if len(result.Trials) > 0 {
		page.Plot = result.BarePlot(s.subject(operands))
	}
	for i, trial := range result.Trials {
		page.Rows = append(page.Rows, sweep.Row{Cells: s.trialCells(i+1, trial), Passed: trial.Verdict == sweep.Passed})
	}
	add := func(name, value string) {
		page.Facts = append(page.Facts, sweep.Fact{Name: name, Value: escape(value)})
	}
	add("Date", setup.Date)
	add("Version", "udpreplay "+setup.Version)
	add("Host", setup.Host)
	add("Interface", cmp.Or(strings.Join(setup.Interfaces, ", "), "none known"))
	add("Back end", backendNames[player.Mode()])
	for _, capture := range setup.Captures {
		add("Capture", capture.Name)
		add("SHA-256", cmp.Or(capture.SHA256, "not known: it came through a pipe"))
	}
	contents := player.Contents()
	add("One pass", fmt.Sprintf("%s, with %s of payload", units.Count(contents.Packets, "packet"), units.Size(int64(contents.Bytes))))
	add("Each trial", fmt.Sprintf("%v, after a warm-up of at least %v", s.rig.Length, s.rig.Warmup))
	add("Command", setup.Command)
	return page
}

func (s *sweepFlags) describeRequirements() string {
	var parts []string
	if s.required.PPS > 0 {
		parts = append(parts, sweep.PPS.Format(s.required.PPS))
	}
	if s.required.Mbps > 0 {
		parts = append(parts, sweep.Mbps.Format(s.required.Mbps))
	}
	return strings.Join(parts, " and ")
}
