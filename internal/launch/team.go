package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/pcap"
	"github.com/udpreplay/udpreplay/replay"
)

// MostClockError is how far a sender's clock may be from this host's.
const MostClockError = 100 * time.Millisecond

// usualStart is how long a launcher is taken to need for its first sender, until it shows otherwise.
const usualStart = 2 * time.Second

// Options say how to start a team.
type Options struct {
	Job
	Launcher string // a shell command, to which the senders' own is added
	Program  string // this program's path, which is the same on every host
	Version  string
	// Patience is how long a sender may be silent.
	Patience time.Duration
	// Relay receives each different line that the launcher or a sender prints. hosts is empty unless only some senders did.
	Relay func(hosts, line string)
}

// A Host is one sender.
type Host struct {
	Name  string
	Shard int
	Mode  replay.Mode
	// ClockAhead is of this host's clock. It is too low by the time that a message takes.
	ClockAhead time.Duration
	// Packets and Bytes are what it has sent in all.
	Packets, Bytes uint64
	// Behind says that in the last run it fell short, lost packets itself, or ended before the others.
	Behind           bool
	Runs, RunsBehind int
	Silent           bool   // it did not report the end of the last run, so its totals may be too low
	Failed           bool   // with an error of its own, in the last run
	InterfaceDrops   uint64 // in all runs
}

func (h Host) String() string {
	if h.Name == "" {
		return fmt.Sprintf("shard %d", h.Shard)
	}
	return fmt.Sprintf("%s (shard %d)", h.Name, h.Shard)
}

// List joins the names of hosts, or of many the first few.
func List(names []string) string {
	const most = 4
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// A Team is like a [replay.Player] whose runs are divided among the launcher's hosts.
type Team struct {
	options  Options
	hosts    []Host
	loaded   Loaded
	last     replay.Run
	position replay.Position
	lead     time.Duration // from a launch to its start
	relayed  map[string]bool
	soFar    atomic.Pointer[replay.Stats]
}

// Open has all senders load for runs like that one, and checks their versions, captures and clocks. It sends nothing.
func Open(ctx context.Context, options Options, run replay.Run) (*Team, error) {
	t := &Team{options: options, relayed: map[string]bool{}}
	t.soFar.Store(new(replay.Stats))
	check := order{Job: options.Job, Task: describe, Run: run}
	s, err := t.launch(ctx, check)
	if err == nil && slices.ContainsFunc(s.members, func(m *member) bool { return m.ahead < -MostClockError }) {
		s, err = t.launch(ctx, check) // late messages look like a slow clock
	}
	if err != nil {
		return nil, err
	}
	first := s.members[0]
	for _, m := range s.members {
		switch {
		case m.Loaded == nil:
			return nil, fmt.Errorf("%s did not describe its capture", m)
		case !slices.Equal(m.Loaded.Captures, first.Loaded.Captures) || m.Loaded.Contents.Packets != first.Loaded.Contents.Packets:
			return nil, fmt.Errorf("the capture on %s differs from that on %s: copy it again", m, first)
		case m.ahead.Abs() > MostClockError:
			return nil, fmt.Errorf("the clock of %s seems %v from this host's, and may be only %v: synchronise them, as with chrony",
				m, m.ahead.Abs().Round(time.Millisecond), MostClockError)
		}
		t.hosts = append(t.hosts, Host{Name: m.Host, Shard: m.shard, Mode: m.Loaded.Mode, ClockAhead: m.ahead})
	}
	t.loaded = *first.Loaded
	// The first launch may have waited in a queue. If all launches are as slow, the next will be late and show it.
	t.learnLead(s.readyAfter - max(s.firstHello.Sub(s.began)-usualStart, 0))
	return t, nil
}

// learnLead leaves the next launch half as long again as the last took. A slow one is forgotten by degrees.
func (t *Team) learnLead(took time.Duration) {
	t.lead = max(took*3/2+2*MostClockError, t.lead*4/5)
}

func (t *Team) relay(hosts, line string) {
	if text := strings.TrimSpace(line); text != "" && !t.relayed[hosts+line] {
		t.relayed[hosts+line] = true
		t.options.Relay(hosts, text)
	}
}

// Run is one launch. If any sender fails, all are stopped, and the error names it.
func (t *Team) Run(ctx context.Context, run replay.Run) (replay.Stats, error) {
	const mostLaunches = 3
	for launches, fixed := 1, !run.StartAt.IsZero(); ; launches++ {
		if !fixed {
			run.StartAt = time.Now().Add(t.lead)
		}
		t.last = run
		t.soFar.Store(new(replay.Stats))
		s, err := t.launch(ctx, order{Job: t.options.Job, Task: play, Run: run, From: t.position})
		t.learnLead(s.readyAfter)
		t.record(s)
		total := s.total()
		if total.Start.IsZero() && total.Packets > 0 { // no sender has reported its end
			total.Start = run.StartAt
		}
		if err != nil {
			total.Scheduled = 0 // it failed, which is not falling short
		}
		if !errors.Is(err, ErrLate) || s.description != "" || fixed || launches == mostLaunches {
			return total, err
		}
	}
}

func (t *Team) record(s *session) {
	for _, m := range s.members {
		if m.Position.Place > t.position.Place {
			t.position = m.Position
		}
	}
	for i, m := range s.members[:min(len(s.members), len(t.hosts))] {
		host := &t.hosts[i]
		host.Packets += m.Stats.Packets
		host.Bytes += m.Stats.Bytes
		if s.order.Task != play {
			continue
		}
		endedEarly := s.stopping.IsZero() && m.Stats.Elapsed > 0 && m.Position.Place < t.position.Place
		host.Behind, host.Silent = m.Stats.FellShort() || m.Stats.OwnDrops > 0 || endedEarly, !m.done
		host.Failed = m.Failure != nil && !errors.Is(m.Failure, errStopped)
		host.InterfaceDrops += m.Stats.InterfaceDrops
		host.Runs++
		if host.Behind {
			host.RunsBehind++
		}
	}
}

// Finish has one sender end the stream that the runs left open.
func (t *Team) Finish() (replay.Stats, error) {
	if t.position.Place == 0 || !t.last.KeepOpen {
		return replay.Stats{}, nil
	}
	// It follows an interruption too, so no context ends it, but it must not wait in a queue for ever.
	ctx, cancel := context.WithTimeoutCause(context.Background(), 2*t.lead+t.options.Patience, errors.New("the launcher took too long"))
	defer cancel()
	s, err := t.launch(ctx, order{Job: t.options.Job, Task: finish, Run: t.last, From: t.position})
	t.record(s)
	if err != nil {
		return s.total(), fmt.Errorf("end the stream: %w", cmp.Or(context.Cause(ctx), err))
	}
	return s.total(), nil
}

// Hosts lists the senders by their shards.
func (t *Team) Hosts() []Host { return t.hosts }

// Loaded is what the first sender has loaded, and so all.
func (t *Team) Loaded() Loaded { return t.loaded }

// Contents is that of Loaded.
func (t *Team) Contents() replay.Contents { return t.loaded.Contents }

// Input has only what was skipped.
func (t *Team) Input() pcap.Report { return pcap.Report{Skipped: t.loaded.Skipped} }

// Mode is the first sender's back end.
func (t *Team) Mode() replay.Mode { return t.loaded.Mode }

// SoFar adds up what the senders have told of the current run. Any goroutine may call it.
func (t *Team) SoFar() replay.Stats { return *t.soFar.Load() }

// Close has nothing to do, since no sender outlives its launch.
func (t *Team) Close() error { return nil }
