package main

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/digest"
	"github.com/udpreplay/udpreplay/internal/launch"
	"github.com/udpreplay/udpreplay/internal/sweep"
	"github.com/udpreplay/udpreplay/replay"
)

// describeLoaded reads the captures again if it is to hash them.
func describeLoaded(ctx context.Context, player *replay.Player, operands []string, hash bool) (_ launch.Loaded, err error) {
	loaded := launch.Loaded{Contents: player.Contents(), Mode: player.Mode(), Skipped: player.Input().Skipped, Captures: []digest.File{}}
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
	senders
	hosts  func() []launch.Host // none, unless they are launched
	out    *console
	loaded launch.Loaded
	began  bool
	total  replay.Stats
}

func (s *sweepFlags) openSenders(ctx context.Context, out *console, operands []string) (*trialSenders, error) {
	if s.flags.given("drop", "duplicate", "fault") {
		out.warnf("loss is measured against what was sent: " +
			"packets dropped on purpose do not count as lost, and the counter must count duplicates twice, and corrupted packets too")
	}
	s.config.WholeSteps = true
	if s.flags.given("launch") {
		team, err := s.openTeam(ctx, out, operands, s.plan.Example())
		if err != nil {
			return nil, err
		}
		return &trialSenders{senders: team, hosts: team.Hosts, out: out, loaded: team.Loaded()}, nil
	}
	source, err := s.resolve(ctx, out, operands)
	if err != nil {
		return nil, err
	}
	player, err := s.load(ctx, out, source, s.plan.Example(), false)
	if err != nil {
		return nil, err
	}
	loaded, err := describeLoaded(ctx, player, operands, out.json || s.report != "")
	if err != nil {
		return nil, errors.Join(err, player.Close())
	}
	return &trialSenders{senders: player, hosts: func() []launch.Host { return nil }, out: out, loaded: loaded}, nil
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
		stopProgress = t.out.showProgress(progressOf(t.senders))
		if onStart != nil {
			onStart(description)
		}
	}
	runtime.GC() // now, so that no collection interrupts the trial
	stats, err := t.Run(ctx, run)
	stopProgress()
	t.add(stats)
	if errors.Is(err, replay.ErrLost) { // its hint names a flag that only a replay has
		cause, _, _ := strings.Cut(err.Error(), " (--keep-going")
		err = errors.New(cause)
	}
	if stats.HardwarePaced {
		warnOfRate(t.out, stats)
	}
	sent := sweep.Sent{Stats: stats}
	for _, host := range t.hosts() {
		if host.Behind {
			sent.Behind = append(sent.Behind, host.String())
		}
	}
	return sent, err
}

func (t *trialSenders) add(stats replay.Stats) {
	t.total.Packets += stats.Packets
	t.total.Bytes += stats.Bytes
	t.total.Elapsed += stats.Elapsed
}
