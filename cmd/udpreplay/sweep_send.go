package main

import (
	"context"
	"runtime"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/replay"
)

// A trialSender plays the trials, and adds up all that leaves.
type trialSender struct {
	*sweepFlags
	out    *console
	player *replay.Player
	began  bool
	total  replay.Stats
}

func (t *trialSender) send(ctx context.Context, rate float64, length time.Duration) (replay.Stats, error) {
	run, stopProgress := t.trialRun(rate, length), func() {}
	run.OnFault = func(start replay.FaultStart) { reportFault(t.out, start) }
	run.OnStart = func(description string) {
		if !t.began {
			t.out.noticef("first trial: %s", description)
			if t.shorthands.Drop+t.shorthands.Duplicate > 0 || t.flags.given("fault") {
				t.out.warnf("loss is measured against what was sent: packets dropped on purpose do not count as lost, and the counter must count duplicates twice")
			}
		}
		t.began = true
		stopProgress = t.out.showProgress(progressOf(t.player))
	}
	runtime.GC() // now, so that no collection interrupts the trial
	stats, err := t.player.Run(ctx, run)
	stopProgress()
	t.add(stats)
	if stats.HardwarePaced {
		warnOfRate(t.out, stats)
	}
	return stats, err
}

// finish ends an advancing stream.
func (t *trialSender) finish() error {
	closing, err := t.player.Finish()
	if t.add(closing); closing.Packets > 0 {
		t.out.noticef("sent %s to end the stream", units.Count(closing.Packets, "packet"))
	}
	return err
}

func (t *trialSender) add(stats replay.Stats) {
	t.total.Packets += stats.Packets
	t.total.Bytes += stats.Bytes
	t.total.Elapsed += stats.Elapsed
}
