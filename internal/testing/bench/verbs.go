package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
	"github.com/udpreplay/udpreplay/replay"
)

// measureVerbs gives the cost of the software alone: the library's post and poll do nothing.
func measureVerbs(l *lab) {
	nic := fakeverbs.New(l.t, fakeverbs.Options{Null: true})
	verbs := l.ours.with("--mode ibv")
	var file capture
	for _, size := range []int{64, 8192} {
		file = l.loop(size, 1)
		what := fmt.Sprintf("Verbs path on a library that does nothing, %d bytes", size)
		costs := l.inTurn(what, []contender{verbs}, func(c contender) (outcome, error) {
			words := c.with("--duration " + l.length(400*time.Millisecond).String()).command(job{kind: flat, capture: file, passes: 0})
			before := nic.Report().Frames
			var sent summary
			testenv.Run(l.t, nic.Attach(l.pinned(l.senderCPU, words...))).Expect(0).Summary(&sent)
			posted := nic.Report().Frames - before
			return outcome{[]float64{sent.Seconds * 1e9 / float64(posted)}, sent.Packets, posted}, nil
		})[0]
		l.report.figure(what+" (ns a frame)", costs)
		l.report.target(what, costs[0].median(), " ns a frame", atMost(20))
	}
	nic.Load()
	l.report.target("Verbs path: allocations for a million more frames", l.extraAllocations(file, 1e6), "", atMost(0))
}

// extraAllocations leaves out what a run of any length allocates to start and end.
func (l *lab) extraAllocations(file capture, frames uint64) float64 {
	source, err := pcap.Open(pcap.Options{}, file.path)
	testenv.Must(l.t, err)
	player, err := replay.Open(l.t.Context(), source, replay.Config{Mode: replay.ModeVerbs, Destination: receiver})
	testenv.Must(l.t, err)
	defer player.Close()
	allocations := func(frames uint64) float64 {
		var counts []float64 // they vary with whether the runtime has a spare thread
		for range 15 {
			counts = append(counts, testing.AllocsPerRun(1, func() {
				if stats, err := player.Run(l.t.Context(), replay.Run{Packets: frames}); err != nil || stats.Packets != frames {
					l.t.Fatalf("sent %d of %d frames: %v", stats.Packets, frames, err)
				}
			}))
		}
		return quantile(counts, 0.5)
	}
	return allocations(loopDatagrams+frames) - allocations(loopDatagrams)
}
