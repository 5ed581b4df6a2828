package engine

import "github.com/udpreplay/udpreplay/internal/tx/pace"

// maxTimetableBatch limits what a run that is stopped has begun and may have no time for.
const maxTimetableBatch = 128

// followsTimetable reports whether the run has faults with times, targets, delays or corruption.
func (w *worker) followsTimetable() bool { return w.faults != nil && len(w.faults.rules) > 0 }

// dealByTimetable is like deal, but takes only what is due, and merges in the delayed
// packets. So nothing is prepared ahead of its time, and no batch is ever taken back.
func (w *worker) dealByTimetable(limit int) (err error) {
	b, s, horizon := &w.batch, &w.segment, int64(pace.Never-1)
	if w.waits {
		horizon = w.now
	}
	limit = min(limit, w.next+maxBatch)
	for fits := true; fits && w.next < limit && b.length+mostPerPlace <= maxTimetableBatch; {
		due, delayedDue := w.due(w.next), w.delays.nextDue()
		switch packet, place := s.Slab.At(w.next), w.played()-w.run.start; {
		case min(due, delayedDue) > horizon:
			if fits = false; b.length == 0 {
				b.unused = min(due, delayedDue)
			}
		case delayedDue <= due:
			fits, err = w.addDelayed()
		case !w.dealer.owns(packet, place):
			w.next++
		default:
			if fits, err = w.addWithFault(packet, place, due); fits {
				w.next++
			}
		}
		if err != nil {
			return err
		}
	}
	return w.attachCopies()
}

// abandonBatch counts what a stopped run has no time left for.
func (w *worker) abandonBatch() {
	b := &w.batch
	for _, e := range b.effects[b.sent:b.length] {
		if w.faults.countDrops(e &^ (oneDrop - 1)); e&duplicated == 0 {
			w.abandoned++
		}
	}
	w.faults.countDrops(b.pending)
	b.reset(w.next)
}
