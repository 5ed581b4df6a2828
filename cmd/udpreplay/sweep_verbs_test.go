package main

import (
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestSweepChangesTheCardsRateBetweenTrials(t *testing.T) {
	link := isolatedLink(t)
	if link == nil {
		return
	}
	// It counts the frames on the link, and misses 20 of the first trial's.
	const counter = `awk '$1 == "near0:" { print ($11 > 40 ? $11 - 20 : $11 > 20 ? 20 : $11) }' /proc/net/dev`
	cmd, nic := onCard(t, fakeverbs.Options{}, "sweep --json --mode=ibv --hw-pacing --max-mbps=8 --min-mbps=2 --precision=30% --max-loss=1% --trial=300ms --settle=50ms",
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
