package main

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// These tests cover the arithmetic and the settings. They measure nothing.

func TestQuantile(t *testing.T) {
	for share, want := range map[float64]float64{0: 1, 0.5: 3, 1: 9} {
		if got := quantile([]float64{9, 2, 1, 4}, share); got != want {
			t.Errorf("quantile %v is %v, want %v", share, got, want)
		}
	}
}

func TestArrivals(t *testing.T) {
	const epoch = 1_800_000_000_000_000_001 // more digits than a float64 has
	// Number 1 is half a microsecond late, and 3 is lost.
	arrivals := []arrival{{0, epoch}, {1, epoch + 10_500}, {2, epoch + 20_000}, {4, epoch + 40_000}}
	if got := gapErrors(arrivals, steady(100_000)); !slices.Equal(got, []float64{0.5, 0.5, 0}) {
		t.Errorf("gap errors %v", got)
	}
	if got := meanRate(arrivals); got != 75_000 {
		t.Errorf("mean rate %v", got)
	}
	for window, want := range map[time.Duration]int{20_000: 2, 20_001: 3} {
		if got := mostWithin(arrivals, window); got != want {
			t.Errorf("%d within %v, want %d", got, window, want)
		}
	}
	if got := afterSilence(arrivals, 15_000); !slices.Equal(got, arrivals[3:]) {
		t.Errorf("after the silence: %v", got)
	}
}

func TestVerdicts(t *testing.T) {
	var r report
	rates := comparison{{"ours", []float64{2, 9, 3}, 10, 7}, {"peer", []float64{1.5}, 5, 5}, {name: "broken"}}
	r.figure("rate", rates)
	r.target("met", rates.ratio("peer"), "x", atLeast(2))
	r.target("barely missed", 0.500001, "x", atMost(0.5))
	r.target("failed peer", rates.ratio("broken"), "x", atLeast(2))
	r.target("paired", comparison{{values: []float64{2, 20, 9}}, {name: "peer", values: []float64{1, 10, 1}}}.pairedRatio(0, "peer"),
		"x", atMost(2))
	r.target("unknown", math.NaN(), "x", atMost(2))
	for _, want := range []string{
		"| rate | ours | 3 | 2 to 9 |  | 3 of 10 |",
		"|  | peer | 1.5 | 1.5 to 1.5 | 2 | 0 |",
		"|  | broken | failed |  |  |  |",
		"| met | 2x | at least 2x | yes |",
		"| barely missed | 0.5x | at most 0.5x | **no** |",
		"| failed peer |  | at least 2x | not measured |",
		"| paired | 2x | at most 2x | yes |",
		"| unknown |  | at most 2x | not measured |",
	} {
		if !strings.Contains(r.markdown(), want) {
			t.Errorf("no row %q in\n%s", want, r.markdown())
		}
	}
}

func TestPeerTemplate(t *testing.T) {
	peers, err := parsePeers("mine=/bin/sh -l {passes} [flat: -t] [paced: --pps={pps}] {file} ; /bin/sh [recorded:] {file}")
	testenv.Must(t, err)
	if len(peers) != 2 || peers[0].name != "mine" || peers[1].name != "sh" || peers[0].does(recorded) {
		t.Fatalf("peers %v", peers)
	}
	got := peers[0].command(job{kind: paced, pps: 100, passes: 3, capture: capture{path: "a b.pcap"}})
	if want := []string{"/bin/sh", "-l", "3", "--pps=100", "a b.pcap"}; !slices.Equal(got, want) {
		t.Errorf("command %q, want %q", got, want)
	}
}

func TestBadSettings(t *testing.T) {
	for arg, want := range map[string]string{
		"--only=rate,speed":               `no part is called "speed"`,
		"--rounds=0":                      "1 or more",
		"--peers=/bin/sh {file}":          "names no job",
		"--peers=/bin/sh [fast:]":         `no job is called "fast"`,
		"--peers=/bin/sh [paced:] {path}": "{path} is none of",
		"--peers=/bin/sh [flat:] {file}":  "need {passes}",
		"--peers=/no/such [paced:]":       "no such file",
	} {
		if _, err := parseSettings([]string{arg}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", arg, err, want)
		}
	}
}
