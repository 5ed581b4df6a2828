package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/replay"
)

// mostShards is what --shard allows.
const mostShards = 1 << 20

// A member is what one sender has told in a launch.
type member struct {
	hello
	shard   int
	heard   time.Time     // last; zero if never
	ahead   time.Duration // its clock, of this host's, less the time that its quickest message took
	ready   bool
	notices []string // of a check, which are shown once it is known how many hosts have each
	outcome          // until it is done, only its Stats so far
	done    bool
}

func (m *member) String() string { return Host{Name: m.Host, Shard: m.shard}.String() }

// A session is one launch.
type session struct {
	*Team
	order   order
	members []*member // empty until the first has said how many there are
	parts   assembler

	began, firstHello, lastHello time.Time
	readyAfter                   time.Duration // of the slowest sender
	description                  string
	started                      bool // OnStart has been called

	failed   error // the first sign that it cannot succeed
	stopping time.Time
}

// launch returns when the launcher has ended. The session has what the senders told, even after an error.
func (t *Team) launch(ctx context.Context, order order) (*session, error) {
	s := &session{Team: t, order: order, parts: assembler{}, began: time.Now()}
	word, err := order.word()
	if err != nil {
		return s, err
	}
	launcher, err := startProcess(t.options.Launcher, t.options.Program, "--"+Flag+"="+word)
	if err != nil {
		return s, fmt.Errorf("start the launcher: %w", err)
	}
	var start <-chan time.Time
	if order.Task == play {
		start = time.After(time.Until(order.Run.StartAt))
	}
	for ticks, interrupt := time.Tick(heartbeat), ctx.Done(); ; {
		select {
		case line, more := <-launcher.lines:
			if !more {
				s.relayCheckNotices()
				return s, s.verdict(ctx, launcher.err)
			}
			s.take(line)
			if start == nil {
				s.announce()
			}
			continue
		case <-start:
			start = nil
			s.announce()
		case <-interrupt:
			interrupt = nil
		case <-ticks:
			s.failed = cmp.Or(s.failed, s.checkSilence())
		}
		if ctx.Err() != nil || s.isOver() {
			s.stopping = cmp.Or(s.stopping, time.Now())
			launcher.stop(time.Since(s.stopping))
		}
	}
}

// announce calls OnStart once the start has come, if any sender was ready for it.
func (s *session) announce() {
	if onStart := s.order.Run.OnStart; onStart != nil && !s.started && s.description != "" {
		s.started = true
		onStart(fmt.Sprintf("%d senders, such as: %s", len(s.members), s.description))
	}
}

func (s *session) take(line string) {
	arrived := time.Now()
	shard, m, err := s.parts.add(line)
	if err != nil && s.stopping.IsZero() { // after that, the launcher only tells of our own signals
		s.relay("", line)
	}
	if err != nil || m == nil {
		return
	}
	if m.Hello != nil {
		s.failed = cmp.Or(s.failed, s.admit(shard, *m.Hello))
	}
	if shard < 0 || shard >= len(s.members) {
		return
	}
	from, run := s.members[shard], s.order.Run
	from.heard, from.ahead = arrived, max(from.ahead, m.Time.Sub(arrived))
	switch {
	case m.Ready != nil:
		from.ready, s.readyAfter, s.description = true, time.Since(s.began), cmp.Or(s.description, *m.Ready)
	case m.Notice != "" && s.order.Task == describe:
		from.notices = append(from.notices, m.Notice)
	case m.Notice != "" && !s.relayed[m.Notice]: // each launch loads again, and so repeats those of the check
		s.relay(from.String(), m.Notice)
	case m.SoFar != nil:
		from.Stats = *m.SoFar
		s.soFar.Store(new(s.total()))
	case m.Fault != nil && run.OnFault != nil:
		run.OnFault(*m.Fault)
	case m.FaultEnd != nil && run.OnFaultEnd != nil:
		run.OnFaultEnd(*m.FaultEnd)
	case m.Done != nil:
		from.outcome, from.done = *m.Done, true
		if from.Failure != nil && !errors.Is(from.Failure, errStopped) {
			s.failed = cmp.Or(s.failed, fmt.Errorf("%s: %w", from, from.Failure))
		}
		if errors.Is(s.failed, ErrLate) {
			s.readyAfter = time.Since(s.began)
		}
	}
}

// relayCheckNotices names the hosts of each notice, unless all gave it.
func (s *session) relayCheckNotices() {
	for _, m := range s.members {
		for _, notice := range m.notices {
			names := s.names(func(m *member) bool { return slices.Contains(m.notices, notice) })
			if len(names) == len(s.members) {
				names = nil
			}
			s.relay(List(names), notice)
			s.relayed[notice] = true
		}
	}
}

// admit checks a sender against the others, and against those of earlier launches.
func (s *session) admit(shard int, h hello) error {
	for len(s.members) < min(h.Shards, mostShards) {
		s.members = append(s.members, &member{shard: len(s.members), ahead: math.MinInt64})
	}
	if h.Shards != len(s.members) || shard < 0 || shard >= h.Shards || !s.members[shard].heard.IsZero() {
		return fmt.Errorf("%s calls itself shard %d of %d, which does not fit the others: the launcher must start one job", h.Host, shard,
			h.Shards)
	}
	m := s.members[shard]
	m.hello, s.lastHello = h, time.Now()
	s.firstHello = cmp.Or(s.firstHello, s.lastHello)
	switch {
	case h.Version != s.options.Version:
		return fmt.Errorf("%s has udpreplay %s, and this host %s: install the same version everywhere", m, h.Version, s.options.Version)
	case len(s.hosts) > 0 && (len(s.hosts) != h.Shards || s.hosts[shard].Name != h.Host):
		return fmt.Errorf("%s was not checked: the launcher must use the same hosts each time, as in one allocation", m)
	}
	return nil
}

// checkSilence finds the senders that hang. The launcher itself may wait for ever, as in a queue.
func (s *session) checkSilence() error {
	patience, run := s.options.Patience, s.order.Run
	if len(s.members) == 0 && time.Since(s.began) > patience {
		s.relay("", "no sender has started yet")
	}
	overdue := s.order.Task == play && run.Duration > 0 && time.Since(run.StartAt)-run.Duration > 3*patience
	return cmp.Or(
		s.blame("never started", func(m *member) bool { return m.heard.IsZero() && time.Since(s.lastHello) > 3*patience }),
		s.blame("died, hangs or cannot be reached",
			func(m *member) bool { return !m.done && !m.heard.IsZero() && time.Since(m.heard) > patience }),
		s.blame("did not end the run in time", func(m *member) bool { return !m.done && overdue }))
}

// isOver reports whether there is no reason to go on: a sender has failed or was stopped, or all are long done.
func (s *session) isOver() bool {
	failed := slices.ContainsFunc(s.members, func(m *member) bool { return m.Failure != nil })
	active := slices.ContainsFunc(s.members, func(m *member) bool { return !m.done || time.Since(m.heard) < s.options.Patience })
	return s.failed != nil || failed || len(s.members) > 0 && !active
}

// names lists the senders that something holds for.
func (s *session) names(holds func(*member) bool) (names []string) {
	for _, m := range s.members {
		if holds(m) {
			names = append(names, m.String())
		}
	}
	return names
}

// blame is an error that names those senders, if there are any.
func (s *session) blame(what string, holds func(*member) bool) error {
	if names := s.names(holds); len(names) > 0 {
		return fmt.Errorf("%s %s", List(names), what)
	}
	return nil
}

// verdict gives the first cause. A launcher that sees one sender die stops the others, who are not to blame.
func (s *session) verdict(ctx context.Context, exit error) error {
	switch {
	case s.failed != nil:
		return s.failed
	case ctx.Err() != nil:
		return cmp.Or(s.blame("did not report after the stop, so the totals may be too low",
			func(m *member) bool { return m.ready && !m.done }), ctx.Err())
	case len(s.members) == 0 && exit != nil:
		return fmt.Errorf("the launcher started no sender: %w", exit)
	case len(s.members) == 0:
		return errors.New("the launcher started no sender: it must run the command that follows it, and pass on its output")
	}
	diedFirst := func(m *member) bool {
		diedEarlier := func(other *member) bool { return !other.done && m.heard.Sub(other.heard) > 2*heartbeat }
		return !m.done && !slices.ContainsFunc(s.members, diedEarlier)
	}
	return cmp.Or(
		s.blame("never started", func(m *member) bool { return m.heard.IsZero() }),
		s.blame("died, so the totals may be too low", diedFirst),
		s.blame("was stopped by a signal", func(m *member) bool { return m.Failure != nil }))
}

// total has the advice of the slowest sender, with its name.
func (s *session) total() (total replay.Stats) {
	var advice string
	slowest := 1.0
	for _, m := range s.members {
		total = alongside(total, m.Stats)
		if pace := m.Stats.Scheduled.Seconds() / m.Stats.Elapsed.Seconds(); m.Stats.FellShort() && pace < slowest {
			slowest, advice = pace, strings.TrimSuffix(m.String()+" was the slowest host: "+m.Stats.Advice, ": ")
		}
	}
	total.Advice = advice
	return total
}
