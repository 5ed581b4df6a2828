package fault

import (
	"sync"
	"sync/atomic"

	"github.com/udpreplay/udpreplay/internal/tx/pace"
)

// logRoom is how many edges may wait for their reader.
const logRoom = 4096

// An Edge says that a rule with a time began or ceased to apply.
type Edge struct {
	Rule   *Rule
	Begins bool
	// Time is when the sender got there, in ns after the run's start. After a stall that is
	// later than the rule says.
	Time int64
	// Cut says that the rule ceased only because the run ended.
	Cut bool
}

// A Log notes the edges of a run's rules as its threads reach them. It allocates nothing.
type Log struct {
	// Edges is closed by Close.
	Edges <-chan Edge
	edges chan Edge
	waits bool // for its reader

	next atomic.Int64 // the due time of the earliest edge to come

	mu     sync.Mutex
	rules  []loggedRule
	missed uint64
}

type loggedRule struct {
	*Rule
	next    int64 // the due time of its next edge
	applies bool
}

// NewLog makes a log whose threads wait for a slow reader, or else leave edges out.
func NewLog(rules []*Rule, waits bool) *Log {
	edges := make(chan Edge, logRoom)
	l := &Log{Edges: edges, edges: edges, waits: waits}
	for _, r := range rules {
		l.Add(r)
	}
	return l
}

// Add takes one more rule, none of whose edges has been reached.
func (l *Log) Add(r *Rule) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.Timed {
		l.rules = append(l.rules, loggedRule{Rule: r, next: r.NextEdge(-1)})
		l.next.Store(0)
	}
}

// Clear ends all rules.
func (l *Log) Clear(now int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.rules {
		if r.applies {
			l.note(Edge{Rule: r.Rule, Time: now})
		}
	}
	l.rules = nil
}

// Reached reports whether Reach has anything to note.
func (l *Log) Reached(due int64) bool { return due >= l.next.Load() }

// Reach says that a thread has played all that was due up to a time, late by so many ns.
// No edge is logged with a time after now.
func (l *Log) Reach(due, late, now int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		first := &loggedRule{next: pace.Never}
		for i := range l.rules {
			if l.rules[i].next < first.next {
				first = &l.rules[i]
			}
		}
		if first.next > due || first.next == pace.Never {
			l.next.Store(first.next)
			return
		}
		first.applies = !first.applies
		l.note(Edge{Rule: first.Rule, Begins: first.applies, Time: min(first.next+late, now)})
		first.next = first.NextEdge(first.next)
	}
}

func (l *Log) note(edge Edge) {
	if !l.waits && len(l.edges) == cap(l.edges) {
		l.missed++
		return
	}
	l.edges <- edge
}

// EndRun is like Reach for the run's end. It is given the due time of the first packet that was not played.
func (l *Log) EndRun(end, late, now int64) {
	l.Reach(end-1, late, now)
	for _, r := range l.rules {
		if r.applies {
			l.note(Edge{Rule: r.Rule, Time: now, Cut: r.For > 0 && r.next > end})
		}
	}
}

// Close returns how many edges were left out.
func (l *Log) Close() (missed uint64) {
	close(l.edges)
	return l.missed
}
