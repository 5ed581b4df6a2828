package engine

import (
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
)

// A worker waits for another thread for so many ns before it looks again. It waits longer
// and longer for a pipe, which may be silent for hours.
const napTime, longestNap = 20_000, 500_000

// A worker is one thread's send loop. It only leads each batch through its parts.
type worker struct {
	index     int
	options   *Options
	outlet    *outlet
	regrouper *regrouper // nil unless it regroups
	lag       lagMeter
	// resume is the place at which its next run starts. It stays 0 unless counters advance.
	resume uint64

	// These are made anew for each run.
	run        *run // shared with the other workers
	cursor     cursor
	timeline   timeline
	dealer     dealer
	faultStage *faultStage // nil if the run can have no faults
	faults     *faultStage // the same, once it has had one
	advancer   advancer
	gate       gate
	steering   steering
	sent       peakFeeder
	outcome    outcome

	batch batch
}

// playBatches is the send loop. It returns when the run is over or stopped, and can be called again.
func (w *worker) playBatches() error {
	for {
		if sent, err := w.sendBatch(); !sent {
			return err
		}
		w.publish()
		if w.gate.mustStop() {
			return nil
		}
		if ready, err := w.findPackets(); !ready {
			return err
		}
		limit, err := w.keepLevel()
		if err != nil {
			return err
		}
		if err := w.prepareSteered(limit); err != nil {
			return err
		}
	}
}

// prepareBatch makes the next batch, from the segment's packets before the index limit.
func (w *worker) prepareBatch(limit int) error {
	b, c := &w.batch, &w.cursor
	b.reset(c.next)
	switch {
	case c.next >= limit:
		return nil
	case w.faults != nil:
		if err := w.faults.deal(b, c, &w.timeline, &w.dealer, limit, w.gate.horizon()); err != nil {
			return err
		}
	case w.advancer.counters != nil && w.regrouper == nil && w.outlet.completed() < w.outlet.taken:
		w.dealer.deal(b, c, &w.timeline, limit, maxAdvancedBatch, w.gate.horizon())
	default:
		w.dealer.deal(b, c, &w.timeline, limit, maxBatch, w.gate.horizon())
	}
	return w.advancer.advance(b.packets[:b.length], c.segment.Passes)
}

// sendBatch sends each packet when it is due, and reports whether all were sent. If
// not, the run has failed or must stop.
func (w *worker) sendBatch() (sent bool, err error) {
	b := &w.batch
	for b.sent < b.length {
		if b.sent == b.ready {
			err := w.awaitDue()
			if b.sent == b.ready {
				return false, err
			}
		}
		n, err := w.outlet.send(b.packets[b.sent:b.ready])
		if w.faults != nil {
			w.countFaults(n)
		}
		b.sent += n
		if !w.outlet.discarded() {
			w.sent.note(w.gate.now, int64(w.outlet.taken))
		} else {
			w.sent.skip(int64(n))
		}
		if err != nil {
			return false, err
		}
		if b.sent < b.ready { // the queue is full
			w.publish()
			if w.gate.mustStop() {
				return false, nil
			}
			w.noteLag(b.sent)
		}
	}
	if b.idleUntil > 0 { // or a worker with few packets of its own would race ahead
		if waited, err := w.idle(b.idleUntil); !waited {
			return false, err
		}
	}
	if w.faults != nil {
		w.faults.tally.countDrops(b.drops)
	}
	b.reset(w.cursor.next)
	return true, nil
}

// awaitDue marks the batch's next packets as ready, once they are due. It marks none if the run must stop.
func (w *worker) awaitDue() (err error) {
	b, bursts := &w.batch, w.timeline.Burst > 0
	if w.gate.paced {
		if team := w.run.team; team != nil {
			team.report(w.index, w.cursor.placeOf(b.turnOf(b.ready)))
		}
		err = w.gate.admit(b, bursts)
	} else {
		b.ready = b.length
	}
	if bursts && b.sent < b.ready {
		w.noteLag(b.sent)
	}
	if w.regrouper != nil && !w.gate.finishing {
		b.regrouped = b.ready
		w.regrouper.sort(b.packets[b.sent:b.ready], b.effects[b.sent:b.ready])
	}
	return err
}

// noteLag is given the index of the batch's next packet. Within a burst, the run is
// behind only if that would be late at the mean rate too.
func (w *worker) noteLag(k int) {
	if !w.gate.paced {
		return
	}
	due := w.batch.dues[k]
	if w.timeline.Burst > 0 {
		due = max(due, w.timeline.evenDue(&w.cursor.segment, w.batch.turnOf(k)))
	}
	w.lag.note(w.gate.now, due)
}

// countFaults follows the sending of the batch's next n packets.
func (w *worker) countFaults(n int) {
	b := &w.batch
	effects := b.effects[b.sent : b.sent+n]
	if w.outlet.discarded() {
		w.outlet.outage.discount(effects)
	}
	w.faults.tally.count(effects, w.outlet.taken-uint64(n))
	if n > 0 && w.gate.paced {
		due := b.dues[b.sent+n-1]
		w.outcome.late = max(w.gate.now-due, 0)
		w.logFaults(due)
	}
}

// logFaults is called when all that is due up to a time has been played.
func (w *worker) logFaults(due int64) {
	if log := w.run.FaultLog; log != nil && log.Reached(due) {
		suspended := w.run.frozen()
		log.Reach(due, w.outcome.late+suspended, w.gate.now+suspended)
	}
}

// idle waits until a time at which nothing of its own is due, and reports whether that has come.
func (w *worker) idle(until int64) (bool, error) {
	w.run.team.report(w.index, w.cursor.place())
	if err := w.useSpareTime(); err != nil {
		return false, err
	}
	w.gate.waitUntil(until)
	if w.gate.now < until {
		return false, nil
	}
	if w.faults != nil && w.faults.delays.nextDue() > until {
		w.logFaults(until)
		w.outcome.late = w.gate.now - until
	}
	return true, nil
}

// findPackets moves on to the next segment if need be, and reports whether the run goes on.
func (w *worker) findPackets() (bool, error) {
	c, t := &w.cursor, &w.timeline
	if c.next < c.limit {
		return true, nil
	}
	if c.atEnd() {
		return false, nil
	}
	if c.inSegment() {
		w.outcome.scheduleEnd = t.evenDue(&c.segment, c.next)
		c.leave(w.outlet.taken)
	}
	ready, waited, err := w.awaitSegment()
	if !ready {
		return false, err
	}
	if c.first >= c.segment.Base.Packets {
		t.origin = c.segment.Position(c.next)
	}
	w.endInTime()
	if waited && w.isUnderrun() {
		w.outcome.underruns++
	}
	return true, nil
}

// endInTime keeps the cursor from the packets that are due after the run, which may cut a burst short.
func (w *worker) endInTime() {
	c := &w.cursor
	c.limit = w.timeline.firstAfter(w.outcome.lastDue, &c.segment, c.next, c.limit, false)
}

// isUnderrun reports whether a segment for which it had to wait has come too late.
func (w *worker) isUnderrun() bool {
	switch g := &w.gate; {
	case g.virtual:
		return false
	case g.paced:
		return g.clock.Now() > w.timeline.due(&w.cursor.segment, w.cursor.next)+pace.Slack
	}
	return w.options.Feed.Kind != feed.UnbufferedPipe
}

// awaitSegment enters the next segment, and waits for a feed that is behind.
func (w *worker) awaitSegment() (ready, waited bool, err error) {
	for nap := int64(napTime); ; waited = true {
		if status := w.cursor.enter(); status != feed.Pending {
			return status == feed.Ready, waited, nil
		}
		if err := w.useSpareTime(); err != nil || w.gate.mustStop() {
			return false, waited, err
		}
		if !w.options.Feed.Kind.KnowsTotals() && !w.gate.virtual {
			if goesOn, err := w.useSilence(); !goesOn {
				return false, waited, err
			}
			nap = min(nap+nap/16, longestNap)
		}
		w.gate.nap(nap)
	}
}

// useSilence does what need not wait for a pipe's next packet, and reports whether the run goes on.
func (w *worker) useSilence() (bool, error) {
	if err := w.sendDelayedUpTo(w.gate.now + longestNap); err != nil || w.batch.sent < w.batch.length {
		return false, err
	}
	err := w.adoptIfReached()
	return err == nil && !w.cursor.atEnd(), err
}

// sendDelayedUpTo sends the delayed packets that are due up to a time, unless the run must stop.
func (w *worker) sendDelayedUpTo(horizon int64) error {
	for sent := true; sent && w.faults != nil && w.faults.delays.nextDue() <= horizon; {
		err := w.faults.dealDelayed(&w.batch, &w.cursor)
		if err == nil {
			sent, err = w.sendBatch()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// useSpareTime collects completions.
func (w *worker) useSpareTime() error {
	_, err := w.outlet.sender.Poll()
	w.publish()
	return err
}

// publish shows the totals to other goroutines, and gives back the segments whose packets have left.
func (w *worker) publish() { w.cursor.release(w.outlet.publish()) }

// settle returns when the worker's packets have left.
func (w *worker) settle() error {
	err := w.outlet.drain()
	w.publish()
	return err
}
