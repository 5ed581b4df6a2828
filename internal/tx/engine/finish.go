package engine

import "time"

// grace is how long a worker that was told to stop may go on sending, in ns.
const grace = int64(100 * time.Millisecond)

// finish brings a worker's run to a clean end, unless it has failed. It returns when
// all its packets have left.
func (w *worker) finish(failure error) (err error) {
	w.finishing, w.waits = true, false
	if err = failure; err == nil {
		err = w.completeBatch()
	}
	if err != nil {
		w.run.stop.Set()
	}
	if team := w.run.team; team != nil {
		if end := team.agreeOnEnd(w.index, w.played()); err == nil {
			err = w.catchUp(end)
		}
	}
	if err != nil {
		return err
	}
	if b := &w.batch; b.sent < b.length {
		w.scheduled = w.evenDue(w.indexOf(b.sent))
	} else if w.finished < w.entered {
		w.scheduled = w.evenDue(w.next)
	}
	w.scheduled = min(w.scheduled, w.lastDue+1)
	w.progress.covered.Store(w.scheduled)
	if err := w.sendDelayed(); err != nil {
		return err
	}
	if w.followsTimetable() {
		if w.abandonBatch(); w.delays != nil {
			w.abandoned += uint64(len(w.delays.waiting))
		}
	}
	if err := w.sendHeld(); err != nil {
		return err
	}
	return w.drain()
}

// completeBatch sends what is left of the places that were begun: a duplicate, or part of
// a regrouped stretch. Where counters advance it does so however long that takes, since
// the next run goes on after those places.
func (w *worker) completeBatch() error {
	if w.followsTimetable() {
		w.batch.unused = 0
		_, err := w.sendBatch()
		return err
	}
	for w.takeBackUnsent(); ; {
		if sent, err := w.sendBatch(); sent || err != nil || w.feed.Counters == nil {
			return err
		}
	}
}

// catchUp plays on to the place at which the furthest worker of the team has stopped,
// as far as there is time.
func (w *worker) catchUp(end uint64) error {
	w.end = min(w.end, end)
	w.limit = int(min(uint64(w.limit), w.end-w.segment.Base.Packets))
	if err := w.playBatches(); err != nil {
		return err
	}
	return w.completeBatch()
}

// takeBackUnsent cuts the batch after the last place that was begun, as if the rest had
// never been prepared.
func (w *worker) takeBackUnsent() {
	b := &w.batch
	keep, next := max(b.sent, b.regrouped), b.from
	if keep > 0 {
		next = w.indexOf(keep-1) + 1
	}
	for keep < b.length && w.indexOf(keep) < next {
		keep++
	}
	if w.run.held != nil {
		w.undoReordering(keep, next)
	}
	b.ready, b.length, b.unused, b.pending, w.next = min(b.ready, keep), keep, 0, 0, next
}

// waitOutLastPlace counts the last packet's time in the schedule as part of the
// run. Otherwise its rate would seem too high.
func (w *worker) waitOutLastPlace() {
	r := w.run
	switch places := int64(w.played() - r.start); {
	case r.CardPaces && places > 0: // the card completes a frame at the start of that time
		w.ended += w.scheduled / places
		r.clock.WaitUntil(w.ended)
	// Captured times end with the last packet, unless there is a duration.
	case r.paces() && (r.Schedule.Basis != ByTime || w.scheduled > r.lastDue):
		w.ended = max(w.ended, min(r.clock.WaitUntil(w.scheduled), w.scheduled))
	}
}
