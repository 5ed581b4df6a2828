package engine

import (
	"cmp"

	"github.com/udpreplay/udpreplay/internal/base/thread"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// An outcome is how one worker's part in a run went. Times are ns on the run's clock.
type outcome struct {
	paced        bool
	began, ended int64
	lastDue      int64 // no packet that is due later belongs to the run
	scheduleEnd  int64 // when the first packet that was not played is due
	endsBy       int64 // after a command to stop, it waits for scheduleEnd no longer than this
	finished     int64 // when it had played its last place
	late         int64 // how late the latest packet was, in a run with faults
	delayTail    int64 // how long after scheduleEnd the last delayed packet was due
	forgiven     int64 // lag that a new rate has written off
	underruns    uint64
}

// join readies the worker for a run.
func (w *worker) join(r *run) (err error) {
	f, end := w.options.Feed, w.resume+r.Places
	w.run, w.outcome = r, outcome{lastDue: r.lastDue, endsBy: pace.Never}
	w.cursor = cursor{first: w.resume, end: end}
	w.cursor.segment.Base.Packets = r.start
	if f.Kind.Refills() {
		w.cursor.tickets = make([]uint64, len(f.Slabs())+1)
	}
	w.timeline = timeline{Schedule: r.Schedule, perPass: f.Packets, end: end}
	w.dealer = dealer{Division: r.Division, feed: f, worker: w.index, first: r.start}
	w.advancer = advancer{counters: f.Counters, outlet: w.outlet}
	w.gate = gate{
		waiter: waiter{stop: &r.stop, index: w.index, cpus: r.cpus, nextCheck: pace.Never, nextYield: pace.Never},
		pacer:  pace.NewPacer(r.CatchUp, r.HardCatchUp), lag: &w.lag, useSpareTime: w.useSpareTime,
		deadline: r.deadline, stopAt: pace.Never, lastDue: -1, gained: peakFeeder{meter: new(peakMeter)},
	}
	if w.options.Realtime {
		w.gate.priority = thread.NewPriority()
	}
	if w.outlet.outage != nil {
		w.outlet.outage.paced = false
	}
	w.steering.reset(w.resume, r.Suspended)
	taken := int64(w.outlet.taken)
	w.sent = peakFeeder{meter: &r.sent, before: taken, latest: taken}
	w.batch.reset(0)
	w.faults = nil
	w.faultStage, err = newFaultStage(w)
	if len(r.Rules) > 0 || f.Counters != nil && f.Counters.Skewed() {
		w.faults = w.faultStage
	}
	return err
}

// play sends the worker's part of the run, and returns when all of it has left.
func (w *worker) play() error {
	r, g := w.run, &w.gate
	w.cursor.playlist, w.timeline.lead = r.playlist, r.lead
	g.clock, g.realClock, g.virtual = r.clock, r.realClock, r.virtual
	if counters := w.advancer.counters; counters != nil {
		w.advancer.stamp = counters.Stamp
	}
	if r.Schedule.Basis != Unpaced && !r.CardPaces {
		w.beginPacing()
	}
	if g.priority != nil {
		defer g.priority.Release()
	}
	g.waitUntil(0)
	w.outcome.began = g.now
	err := w.finish(w.playPlaces())
	if err != nil {
		r.stop.Set()
	}
	w.publish()
	w.sent.flush()
	g.gained.flush()
	w.outcome.ended = r.clock.Now()
	if err == nil {
		w.waitOutLastPlace()
	}
	return err
}

func (w *worker) beginPacing() {
	w.gate.paced = true
	w.gate.beginPacing()
	if w.outlet.outage != nil {
		w.outlet.outage.paced = true
	}
}

func (w *worker) playPlaces() error {
	r := w.run
	if err := w.openStream(); err != nil {
		return err
	}
	if err := w.playBatches(); err != nil || !r.WholeSteps || r.stop.IsSet() {
		return err
	}
	// It goes on past its time, at its rate, until no heap or timestamp is cut.
	w.outcome.lastDue, w.gate.deadline = pace.Never-1, pace.Never
	w.cursor.endAt(min(w.cursor.end, w.options.Feed.NextBoundary(w.cursor.place())))
	return w.playBatches()
}

// openStream waits for the start of a run that begins suspended, and sends any opening packets.
// Where threads share a flow, none goes on until those have left.
func (w *worker) openStream() (err error) {
	r := w.run
	if r.Suspended {
		err = w.adoptIfReached()
	}
	if !r.opens || len(w.advancer.counters.Opening) == 0 {
		return err
	}
	if err == nil {
		err = w.sendOutsidePasses(w.advancer.counters.Opening, w.resume/w.timeline.perPass)
	}
	if r.team != nil && r.Division.ThreadsBy != Flows {
		err = cmp.Or(err, w.settle())
		r.team.awaitOpening()
	}
	return err
}

// sendOutsidePasses sends the worker's share of the packets that open or close a stream.
func (w *worker) sendOutsidePasses(packets []*slab.Packet, passes uint64) error {
	for i, packet := range packets {
		if !w.dealer.ownsOutsidePasses(packet.Flow, i) {
			continue
		}
		err := w.advancer.advance(packets[i:i+1], passes)
		for n := 0; n == 0 && err == nil; {
			n, err = w.outlet.send(packets[i : i+1])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// finish brings the worker's part to a clean end, unless it has failed.
func (w *worker) finish(err error) error {
	w.outcome.paced = w.gate.paced
	w.gate.finishing, w.gate.paced = true, false
	if err == nil {
		err = w.completeBatch()
	}
	if err != nil {
		w.run.stop.Set()
	}
	w.endSteering()
	if team := w.run.team; team != nil {
		end := team.agreeOnEnd(w.index, w.cursor.place())
		if err == nil {
			err = w.catchUp(end)
		}
	}
	if err != nil {
		return err
	}
	w.noteScheduleEnd()
	if w.faults != nil {
		if err := w.finishFaults(); err != nil {
			return err
		}
	}
	return w.outlet.drain()
}

// completeBatch sends what is left of the places that were begun. Without faults, that is part
// of a regrouped stretch. Where counters advance it sends that however long it takes, since
// the next run goes on after those places.
func (w *worker) completeBatch() error {
	if w.faults != nil {
		w.batch.idleUntil = 0
		_, err := w.sendBatch()
		return err
	}
	w.cursor.next = w.batch.takeBackUnsent()
	for {
		if sent, err := w.sendBatch(); sent || err != nil || w.advancer.counters == nil {
			return err
		}
	}
}

// catchUp plays on to the place at which the furthest worker of the team has stopped,
// as far as there is time.
func (w *worker) catchUp(end uint64) error {
	w.cursor.endAt(min(w.cursor.end, end))
	if err := w.playBatches(); err != nil {
		return err
	}
	return w.completeBatch()
}

func (w *worker) noteScheduleEnd() {
	b, c, o := &w.batch, &w.cursor, &w.outcome
	if b.sent < b.length && c.inSegment() {
		o.scheduleEnd = w.timeline.evenDue(&c.segment, b.turnOf(b.sent))
	} else if c.inSegment() {
		o.scheduleEnd = w.timeline.evenDue(&c.segment, c.next)
	}
	o.scheduleEnd = min(o.scheduleEnd, o.lastDue+1)
	o.finished = w.gate.now
}

// finishFaults sends the packets that faults still hold. A run that is stopped has only a
// little time for that, and counts the rest.
func (w *worker) finishFaults() error {
	f, b, g := w.faults, &w.batch, &w.gate
	for f.delays.nextDue() != pace.Never && b.sent == b.length {
		due := f.delays.nextDue()
		g.waitUntil(due)
		if g.stop.IsSet() {
			break
		}
		w.outcome.delayTail = max(due-w.outcome.scheduleEnd, 0)
		g.stopAt, g.deadline = pace.Never, max(g.deadline, g.now+grace)
		if err := w.sendDelayedUpTo(due); err != nil {
			return err
		}
	}
	f.abandon(b)
	f.abandoned += uint64(f.delays.length())
	for flow := range f.held {
		held := f.held.of(uint16(flow))
		if held == nil {
			continue
		}
		if g.mustStop() {
			f.abandoned++
			continue
		}
		if err := f.dealHeld(b, &w.cursor, held); err != nil {
			return err
		}
		if _, err := w.sendBatch(); err != nil {
			return err
		}
		f.abandon(b)
	}
	return nil
}

// waitOutLastPlace counts the last packet's time in the schedule as part of the
// run. Otherwise its rate would seem too high.
func (w *worker) waitOutLastPlace() {
	r, o := w.run, &w.outcome
	switch places := int64(w.cursor.place() - r.start); {
	case r.CardPaces && places > 0: // the card completes a frame at the start of that time
		o.ended += o.scheduleEnd / places
		r.clock.WaitUntil(o.ended)
	// Captured times end with the last packet, unless there is a duration.
	case o.paced && (w.timeline.Basis != ByTime || o.scheduleEnd > r.lastDue):
		end := min(o.scheduleEnd, o.endsBy)
		o.ended = max(o.ended, min(r.clock.WaitUntil(end), end))
	}
}
