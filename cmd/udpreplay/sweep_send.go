package main

import (
	"context"
	"os"
	"runtime"
	"slices"

	"github.com/udpreplay/udpreplay/internal/base/digest"
	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/sweep"
	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/replay"
)

// A loadedSource is what a sender knows once it has loaded.
type loadedSource struct {
	Contents replay.Contents
	Mode     replay.Mode
	Skips    skipSummary
	Captures []digest.File
}

// describeLoaded reads the captures again if it is to hash them.
func describeLoaded(ctx context.Context, player *replay.Player, operands []string, hash bool) (_ loadedSource, err error) {
	loaded := loadedSource{player.Contents(), player.Mode(), summarizeSkips(player.Input()), []digest.File{}}
	if _, generated := generatedSize(operands); generated || !hash {
		return loaded, nil
	}
	if slices.ContainsFunc(operands, isFolder) {
		operands = nil
		for _, file := range player.Input().Files {
			operands = append(operands, file.Name)
		}
	}
	loaded.Captures, err = digest.Files(ctx, operands)
	return loaded, err
}

func isFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

// trialSenders play the trials, and add up all that leaves.
type trialSenders struct {
	*replay.Player
	out    *console
	loaded loadedSource
	began  bool
	total  replay.Stats
}

func (s *sweepFlags) openSenders(ctx context.Context, out *console, operands []string) (*trialSenders, error) {
	s.config.WholeSteps = true
	source, err := s.resolve(ctx, out, operands)
	if err != nil {
		return nil, err
	}
	s.plan.Run = s.run
	rules, _ := fault.ParseRules(s.config.FaultRules) // each flag has been parsed
	if err := s.plan.Check(rules); err != nil {
		return nil, usageError{err}
	}
	if s.flags.given("drop", "duplicate", "fault") {
		out.warnf("loss is measured against what was sent: " +
			"packets dropped on purpose do not count as lost, and the counter must count duplicates twice")
	}
	senders := &trialSenders{out: out}
	if senders.Player, err = s.load(ctx, out, source, s.plan.Example(), false); err != nil {
		return nil, err
	}
	if senders.loaded, err = describeLoaded(ctx, senders.Player, operands, out.json || s.report != ""); err != nil {
		_ = senders.Close() // the first error is the one to tell
		return nil, err
	}
	return senders, nil
}

func (t *trialSenders) send(ctx context.Context, run replay.Run) (sweep.Sent, error) {
	onStart, stopProgress := run.OnStart, func() {}
	run.OnFault = func(start replay.FaultStart) { reportFault(t.out, start) }
	run.OnFaultEnd = func(end replay.FaultEnd) { reportFaultEnd(t.out, end) }
	run.OnStart = func(description string) {
		if !t.began {
			t.out.noticef("first trial: %s", description)
		}
		t.began = true
		stopProgress = t.out.showProgress(progressOf(t.Player))
		if onStart != nil {
			onStart(description)
		}
	}
	runtime.GC() // now, so that no collection interrupts the trial
	stats, err := t.Run(ctx, run)
	stopProgress()
	t.add(stats)
	if stats.HardwarePaced {
		warnOfRate(t.out, stats)
	}
	return sweep.Sent{Stats: stats}, err
}

// finish ends an advancing stream.
func (t *trialSenders) finish(context.Context) error {
	closing, err := t.Finish()
	t.add(closing)
	if closing.Packets > 0 {
		t.out.noticef("sent %s to end the stream", units.Count(closing.Packets, "packet"))
	}
	return err
}

func (t *trialSenders) add(stats replay.Stats) {
	t.total.Packets += stats.Packets
	t.total.Bytes += stats.Bytes
	t.total.Elapsed += stats.Elapsed
}
