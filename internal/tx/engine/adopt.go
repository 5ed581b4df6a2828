package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
)

// All times are in ns.
const (
	// lookahead is how long before their time a steered run may prepare packets, which no
	// change can then reach.
	lookahead = int64(2 * time.Millisecond)
	// longestDoze is how long it may wait without looking for a change.
	longestDoze = int64(5 * time.Millisecond)
	// longestSwitch is how long a stop, or a rate in packets or bits, waits for the next packet of the old rate.
	longestSwitch = int64(10 * time.Millisecond)
	// suspendedNap is how often a suspended run looks for a change.
	suspendedNap = int64(time.Millisecond)
)

// steering is what one worker needs in order to adopt changes, and to rest between passes.
type steering struct {
	// mu is held while a batch is prepared, so that a change finds a place that no worker has passed.
	mu       sync.Mutex
	prepared uint64 // the place up to which it has
	pending  atomic.Pointer[amendment]
	adoptAt  uint64 // the place for the pending change

	suspended bool
	gapKeptAt uint64 // the place before which an unpaced run last waited out the loop gap
	gapEnds   int64
}

func (s *steering) reset(place uint64, suspended bool) {
	s.prepared, s.suspended, s.gapKeptAt, s.gapEnds = place, suspended, place, 0
	s.pending.Store(nil)
}

// endSteering says that the worker takes no more changes.
func (w *worker) endSteering() {
	if h := &w.run.helm; int(h.finishing.Add(1)) == len(w.run.workers) {
		close(h.ended)
	}
}

// prepareSteered is prepareBatch for any run. It ends the batch where a change or a loop gap comes.
func (w *worker) prepareSteered(limit int) (err error) {
	c, s := &w.cursor, &w.steering
	if w.gate.finishing {
		return w.prepareBatch(limit)
	}
	if w.run.Steered {
		if err := w.adoptIfReached(); err != nil {
			return err
		}
		limit, err = w.lookAhead(min(limit, c.limit))
	}
	if err == nil && !w.gate.paced && w.timeline.LoopGap > 0 {
		limit, err = w.keepLoopGap(limit)
	}
	if err != nil || w.batch.sent < w.batch.length { // a delayed packet may be left
		return err
	}
	if !w.run.Steered {
		return w.prepareBatch(limit)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending.Load() != nil {
		limit = c.next + int(min(uint64(limit-c.next), s.adoptAt-c.place()))
	}
	err = w.prepareBatch(limit)
	s.prepared = max(s.prepared, c.place())
	return err
}

// lookAhead returns the index of the first packet that is too early to prepare. If that is the
// next, it dozes first.
func (w *worker) lookAhead(limit int) (int, error) {
	c, g := &w.cursor, &w.gate
	if g.stop.IsSet() {
		return c.next, nil
	}
	if !g.paced || c.next >= limit {
		return limit, nil
	}
	horizon := g.now + lookahead
	limit = w.timeline.firstAfter(horizon, &c.segment, c.next, min(limit, c.next+maxBatch*w.dealer.sharers()), true)
	if limit > c.next {
		return limit, nil
	}
	w.run.team.report(w.index, c.place())
	if err := w.sendDelayedUpTo(horizon); err != nil {
		return limit, err
	}
	wake := w.timeline.due(&c.segment, c.next)
	if w.faults != nil {
		wake = min(wake, w.faults.delays.nextDue())
	}
	err := w.useSpareTime()
	g.doze(min(max(wake-lookahead/2-g.clock.Now(), 0), longestDoze))
	return limit, err
}

// keepLoopGap holds an unpaced run between two passes. It returns the index at which the next batch must end.
func (w *worker) keepLoopGap(limit int) (int, error) {
	c, g, s := &w.cursor, &w.gate, &w.steering
	place, perPass := c.place(), w.timeline.perPass
	if place%perPass == 0 && place > s.gapKeptAt && c.next < limit {
		if err := w.settle(); err != nil {
			return c.next, err
		}
		g.readClock()
		s.gapKeptAt, s.gapEnds = place, g.now+w.timeline.LoopGap
	}
	switch left := min(s.gapEnds, g.deadline) - g.now; {
	case left <= 0:
		return min(limit, c.next+int(perPass-place%perPass)), nil
	case w.run.Steered && left > 2*longestDoze:
		g.doze(longestDoze)
	default:
		g.waitUntil(g.now + left)
	}
	return c.next, nil
}

// adoptIfReached adopts a change whose place has come. While the run is suspended, it waits for the next.
func (w *worker) adoptIfReached() error {
	s, g := &w.steering, &w.gate
	for {
		if a := s.pending.Load(); a != nil && s.adoptAt <= w.cursor.place() {
			if err := w.adopt(a); err != nil {
				return err
			}
		}
		if !s.suspended {
			return nil
		}
		if g.stop.IsSet() || w.run.helm.finishing.Load() > 0 {
			s.suspended = false
			if g.realClock != nil {
				g.realClock.Thaw()
			}
			return nil
		}
		g.nap(suspendedNap)
	}
}

func (w *worker) adopt(a *amendment) error {
	s, g, c := &w.steering, &w.gate, &w.cursor
	if a.Suspend {
		s.suspended = true
		w.run.team.report(w.index, c.place())
		if err := w.settle(); err != nil {
			return err
		}
	}
	if a.Resume {
		s.suspended = false
		g.waitUntil(g.now) // the clock may have been set back
	}
	if a.addUnits > 0 {
		w.advancer.stamp = loop.StampOf(w.advancer.stamp.Units() + a.addUnits)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.adopters == 0 {
		w.adoptFirst(a)
	}
	if a.Schedule != nil {
		w.changeSchedule(a)
	}
	if a.AddRule != nil || a.ClearRules && w.faults != nil {
		w.faults = w.faultStage
		w.faults.chooser = a.chooser
	}
	if a.Stop {
		w.timeline.end, w.outcome.endsBy = a.place, g.clock.Now()+longestSwitch
		c.endAt(min(c.end, max(a.place, c.place())))
	}
	s.pending.Store(nil)
	a.adopters++
	if a.adopters < len(w.run.workers) {
		return nil
	}
	if a.Suspend && g.realClock != nil {
		g.realClock.Freeze()
	}
	close(a.adopted)
	return nil
}

// adoptFirst settles the time of an amendment, so that all workers agree on it.
func (w *worker) adoptFirst(a *amendment) {
	r, c, now := w.run, &w.cursor, w.gate.clock.Now()
	switch {
	case !w.gate.paced:
		a.due = now
	case c.inSegment():
		a.due = w.timeline.evenDue(&c.segment, c.next)
	default:
		a.due = max(w.outcome.scheduleEnd, w.timeline.start)
	}
	if a.Schedule != nil && a.Schedule.Basis != ByTime {
		a.due = min(a.due, now+longestSwitch)
	}
	if a.Schedule != nil && now-a.due > pace.Slack { // a new rate does not make up for the old one
		a.due, a.forgiven = now, now-a.due
	}
	a.adoption = Adoption{Packet: a.place - r.start, Time: time.Duration(max(a.due, now) + r.frozen())}
	a.adoption.Timestamp, a.adoption.HasTimestamp = w.timestampAt(a.place)
	if a.ClearRules {
		r.FaultLog.Clear(now + r.frozen())
	}
	if a.AddRule != nil {
		a.AddRule.At += time.Duration(a.due)
		r.FaultLog.Add(a.AddRule)
	}
}

// timestampAt is given the cursor's place, which no worker has passed.
func (w *worker) timestampAt(place uint64) (loop.Reading, bool) {
	f, c := w.options.Feed, &w.cursor
	// The index of steps also serves where a step begins with a packet that has no time.
	if ticks, known := f.TimestampAt(place, w.advancer.stamp); known || f.Counters == nil {
		return loop.Reading{Ticks: ticks}, known
	}
	segment := c.segment
	if !c.inSegment() && c.playlist.Segment(c.entered, &segment) != feed.Ready {
		return loop.Reading{}, false
	}
	index := place - segment.Base.Packets
	if index >= uint64(segment.Slab.Len()) {
		return loop.Reading{}, false
	}
	for _, other := range w.run.workers { // one that is a pass behind may be advancing that packet
		other.steering.mu.Lock()
		defer other.steering.mu.Unlock()
	}
	return f.Counters.TimeOf(segment.Slab.At(int(index)), segment.Passes, w.advancer.stamp)
}

// changeSchedule makes the cursor's place the origin of a new timeline.
func (w *worker) changeSchedule(a *amendment) {
	c, t := &w.cursor, &w.timeline
	loopGap := t.LoopGap
	t.Schedule, t.start, t.lead = *a.Schedule, a.due, 0
	t.LoopGap = loopGap
	w.outcome.forgiven += a.forgiven
	w.gate.pacer = pace.NewPacer(w.run.CatchUp, w.run.HardCatchUp)
	w.beginPacing()
	c.first = c.place()
	if c.inSegment() {
		t.origin = c.segment.Position(c.next)
		c.endAt(c.end)
		w.endInTime()
	}
}
