package engine

import (
	"time"

	"github.com/udpreplay/udpreplay/internal/tx/pace"
)

// followPauses acts on Plan.Pause until done is closed. A pause freezes the run's clock, so
// the whole schedule moves with it.
func (r *run) followPauses(done <-chan struct{}) {
	defer r.setPaused(false)
	for {
		select {
		case <-done:
			return
		case paused, open := <-r.Pause:
			if !open {
				return
			}
			r.setPaused(paused)
		}
	}
}

func (r *run) setPaused(paused bool) {
	switch r.paused.Store(paused); {
	case !r.paces(): // each worker freezes the clock when its packets have left
	case paused:
		r.realClock.Freeze()
	default:
		r.realClock.Thaw()
	}
}

// holdUnpaced keeps a worker that waits for no due times from going on, during a pause or the
// gap between passes. It returns the index at which the next batch must end.
func (w *worker) holdUnpaced(limit int) (int, error) {
	r := w.run
	if w.finishing || w.next >= limit {
		return limit, nil
	}
	if r.paused.Load() {
		err := w.settle()
		if err == nil {
			r.waitWhilePaused()
		}
		return w.next, err
	}
	if r.Schedule.LoopGap == 0 {
		return limit, nil
	}
	place, perPass := w.played(), w.feed.Packets
	if place%perPass == 0 && place > max(w.resume, w.gapKeptAt) {
		w.gapKeptAt = place
		if err := w.settle(); err != nil {
			return w.next, err
		}
		r.waitUnpaced(min(r.clock.Now()+r.Schedule.LoopGap, w.deadline))
		return w.next, nil
	}
	return min(limit, w.next+int(perPass-place%perPass)), nil
}

func (r *run) waitWhilePaused() {
	for r.realClock.Freeze(); r.paused.Load() && !r.stop.IsSet(); {
		pace.Nap(int64(time.Millisecond))
	}
	r.realClock.Thaw()
}

// waitUnpaced looks for a pause now and then, since none freezes an unpaced run's clock by itself.
func (r *run) waitUnpaced(until int64) {
	const step = int64(20 * time.Millisecond)
	for r.Pause != nil && r.realClock != nil && !r.stop.IsSet() && r.clock.Now()+step < until {
		if pace.Nap(step / 2); r.paused.Load() {
			r.waitWhilePaused()
		}
	}
	r.clock.WaitUntil(until)
}

// settle waits until the worker's packets have left.
func (w *worker) settle() error {
	err := w.drain()
	w.publishProgress()
	return err
}

// loopGapsBefore is the time that the gaps between passes add before packet i of the segment.
func (w *worker) loopGapsBefore(i int) int64 {
	perPass, gap := w.feed.Packets, w.run.Schedule.LoopGap
	place := min(w.segment.Base.Packets+uint64(i), w.end-1) // none follows the last pass
	return int64(min(place/perPass-w.origin.Packets/perPass, uint64(pace.Never/gap))) * gap
}
