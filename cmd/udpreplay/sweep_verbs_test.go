package main

import (
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestSweepPacesInSoftwareUnlessAsked(t *testing.T) {
	link := isolatedLink(t)
	if link == nil {
		return
	}
	cmd, nic := onCard(t, card.Options{}, "sweep --mode=ibv --max-mbps=2 --min-mbps=2 --trial=50ms --settle=10ms", "--host", link.Far.IPv4,
		"--counter-cmd", "echo 0", "1000")
	if result := testenv.Run(t, cmd); !strings.Contains(result.Stderr, "paced in software") || nic.Report().Frames == 0 ||
		nic.Report().RateKbps != 0 {
		t.Errorf("the card says %+v of\n%s", nic.Report(), result.Stderr)
	}
}

func TestSweepChangesTheCardsRateBetweenTrials(t *testing.T) {
	link := isolatedLink(t)
	if link == nil {
		return
	}
	// It counts the frames on the link, and misses 20 of the first trial's.
	const counter = `awk '$1 == "near0:" { print ($11 > 40 ? $11 - 20 : $11 > 20 ? 20 : $11) }' /proc/net/dev`
	cmd, nic := onCard(t, card.Options{},
		"sweep --json --mode=ibv --hw-pacing --max-mbps=8 --min-mbps=2 --precision=30% --max-loss=1% --trial=300ms --settle=50ms",
		"--host", link.Far.IPv4, "--counter-cmd", counter, "1000")
	var got struct {
		Backend string
		Packets int
		Trials  []struct {
			Asked float64 `json:"asked_mbps"`
			Mbps  float64
		}
	}
	result := testenv.Run(t, cmd)
	result.Summary(&got)
	if got.Backend != "ibv" || len(got.Trials) < 2 || got.Trials[1].Asked >= 8 || nic.Report().Frames != got.Packets {
		t.Fatalf("the card says %+v of\n%s%s", nic.Report(), result.Stdout, result.Stderr)
	}
	for _, trial := range got.Trials { // a busy machine can only slow them
		if trial.Mbps > 1.1*trial.Asked {
			t.Errorf("%+v", trial)
		}
	}
}
