package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/launch"
	"github.com/udpreplay/udpreplay/pcap"
	"github.com/udpreplay/udpreplay/replay"
)

// senderPatience is how long a launched sender may be silent.
const senderPatience = 10 * time.Second

// senders are a replay.Player on this host, or a launch.Team.
type senders interface {
	Run(ctx context.Context, run replay.Run) (replay.Stats, error)
	Finish() (replay.Stats, error)
	SoFar() replay.Stats
	Contents() replay.Contents
	Input() pcap.Report
	Mode() replay.Mode
	Close() error
}

// finishStream sends the packets that end an advancing stream.
func finishStream(out *console, player senders) (replay.Stats, error) {
	closing, err := player.Finish()
	if closing.Packets > 0 {
		out.noticef("sent %s to end the stream", units.Count(closing.Packets, "packet"))
	}
	return closing, err
}

// openTeam checks the launcher's hosts for runs like that one.
func (s *senderFlags) openTeam(ctx context.Context, out *console, operands []string, run replay.Run) (*launch.Team, error) {
	if err := s.flags.exclusive("launch", "shard", "pause", "write", "unbuffered", "interval", "hw-pacing", "rdma"); err != nil {
		return nil, err
	}
	if strings.TrimSpace(s.launcher) == "" || len(operands) == 0 || slices.Contains(operands, "-") {
		return nil, usagef("--launch needs a command such as 'srun -N4', and a capture file that every host has, or a payload size")
	}
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	team, err := launch.Open(ctx, launch.Options{
		Job:      launch.Job{Args: s.senderArgs(operands), WholeSteps: s.config.WholeSteps},
		Launcher: s.launcher, Program: program, Version: version(), Patience: senderPatience,
		Relay: func(hosts, line string) {
			if hosts != "" {
				hosts += ": "
			}
			out.warnf("%s%s", hosts, strings.TrimPrefix(line, "udpreplay: "))
		},
	}, run)
	if errors.Is(err, replay.ErrInvalid) {
		return nil, usageError{err}
	} else if err != nil {
		return nil, err
	}
	byClock := func(a, b launch.Host) int { return cmp.Compare(a.ClockAhead, b.ClockAhead) }
	spread := slices.MaxFunc(team.Hosts(), byClock).ClockAhead - slices.MinFunc(team.Hosts(), byClock).ClockAhead
	out.noticef("checked %s: the version and the capture are the same, and the clocks differ by about %.1f ms",
		units.Count(len(team.Hosts()), "sender"), spread.Seconds()*1e3)
	return team, nil
}

// senderArgs has those flags that a replay knows too, and so none that reads a receiver.
func (s *senderFlags) senderArgs(operands []string) (args []string) {
	known, _ := replayCommand().flags(new(console))
	for _, flag := range s.flags.typed() {
		if known.all.Lookup(flag.Name) != nil && flag.Name != "launch" {
			args = append(args, flag.words()...)
		}
	}
	return append(append(args, "--shard=auto", "--"), operands...)
}

// A reportingTeam prints a row for each host after each run.
type reportingTeam struct {
	*launch.Team
	out *console
}

func (t reportingTeam) Run(ctx context.Context, run replay.Run) (replay.Stats, error) {
	stats, err := t.Team.Run(ctx, run)
	if !stats.Start.IsZero() {
		printHosts(t.out, t.Hosts())
	}
	if errors.Is(err, launch.ErrLate) {
		err = fmt.Errorf("%w: leave the launcher more time with --start-at", err)
	}
	return stats, err
}

type hostSummary struct {
	Type       string  `json:"type"`
	Host       string  `json:"host"`
	Shard      int     `json:"shard"`
	Backend    string  `json:"backend"`
	Packets    uint64  `json:"packets"`
	Bytes      uint64  `json:"bytes"`
	ClockAhead float64 `json:"clock_ahead_seconds"`
	Runs       int     `json:"runs"`
	RunsBehind int     `json:"runs_behind"`
	Silent     bool    `json:"silent"`
}

func printHosts(out *console, hosts []launch.Host) {
	table := hostTable(hosts)
	for _, row := range table {
		printRow(out, table[0], row)
	}
	for _, h := range hosts {
		out.printJSON(hostSummary{"host", h.Name, h.Shard, backendNames[h.Mode], h.Packets, h.Bytes, h.ClockAhead.Seconds(), h.Runs,
			h.RunsBehind, h.Silent})
	}
}

// hostTable has its heads first.
func hostTable(hosts []launch.Host) [][]string {
	table := [][]string{{"Shard", "Back end", "Packets", "Payload", "Clock ahead", "Host"}}
	for _, h := range hosts {
		name := h.Name
		if h.RunsBehind > 0 {
			name += fmt.Sprintf(", fell short in %d of %s", h.RunsBehind, units.Count(h.Runs, "run"))
		}
		if h.InterfaceDrops > 0 {
			name += ", its interface dropped " + units.Count(h.InterfaceDrops, "packet")
		}
		if h.Failed {
			name += ", failed"
		}
		if h.Silent {
			name += ", did not report its end"
		}
		table = append(table, []string{fmt.Sprint(h.Shard), backendNames[h.Mode], fmt.Sprint(h.Packets), units.Size(int64(h.Bytes)),
			fmt.Sprintf("%+.1f ms", h.ClockAhead.Seconds()*1e3), name})
	}
	return table
}
