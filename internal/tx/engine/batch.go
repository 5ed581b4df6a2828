package engine

import (
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

const (
	// maxBatch is the most packets that are prepared at once, and so regrouped.
	maxBatch = 1024
	// maxAdvancedBatch keeps a batch clear of the packets of the pass before that are
	// still in flight, so that advancing them need not wait.
	maxAdvancedBatch = 256
	// minPacedBatch is how many packets are prepared before they are due.
	minPacedBatch = 16
	// A wait shorter than this, in ns, is no time to collect completions or prefetch.
	shortWait = 3000
)

// A batch is the packets that a worker has prepared from a stretch of its segment.
type batch struct {
	// The first sent of them were taken by the sender, and the first ready are due.
	sent, ready, length int
	regrouped           int // so many at its start have been sorted, and so are no longer in the order of their places
	from                int // the index in the segment at which the stretch begins
	// unused is when the places after the last packet have passed: those of other
	// threads, other shards and dropped packets. It is 0 if there are none to wait for.
	unused  int64
	pending effect // of those that were dropped

	packets [maxBatch]*slab.Packet
	dues    [maxBatch]int64 // if the worker waits
	// With a dealer: the index in the segment whose turn it is when each packet is sent.
	turns       [maxBatch]int32
	effects     [maxBatch]effect // with faults
	heldOrigins [maxBatch]origin // for packets that were held back
}

func (b *batch) reset(from int) {
	b.sent, b.ready, b.length, b.regrouped, b.from, b.unused, b.pending = 0, 0, 0, 0, from, 0, 0
}

// indexOf is the index in the segment whose turn it is when the batch's packet k is sent.
func (w *worker) indexOf(k int) int {
	if w.dealer == nil {
		return w.batch.from + k
	}
	return int(w.batch.turns[k])
}

// prepareBatch makes the next batch, from packets before the index limit. In a paced
// run it takes those that are due already, and at least a few.
func (w *worker) prepareBatch(limit int) error {
	b, most := &w.batch, maxBatch
	if w.feed.Counters != nil && w.regrouper == nil {
		most = maxAdvancedBatch
	}
	if b.reset(w.next); w.followsTimetable() {
		if err := w.dealByTimetable(limit); err != nil {
			return err
		}
	} else if w.dealer != nil {
		if err := w.deal(limit, most); err != nil {
			return err
		}
	} else if b.length = min(limit-w.next, most); b.length > 0 {
		if w.waits {
			b.length = w.findDueTimes(b.dues[:b.length])
		}
		w.segment.Slab.Refer(b.packets[:b.length], w.next)
		w.next += b.length
	}
	if w.feed.Counters == nil {
		return nil
	}
	return w.advance(b.packets[:b.length], w.segment.Passes)
}

// findDueTimes does so for the worker's next packets, and returns how many belong in the batch.
func (w *worker) findDueTimes(dues []int64) int {
	place, byPackets := w.played()-w.origin.Packets, w.run.Schedule.Basis == ByPackets && !w.run.Schedule.shaped()
	for k := range dues {
		if byPackets { // the usual case, without a call
			dues[k] = w.run.Schedule.Due(place + uint64(k))
		} else {
			dues[k] = w.due(w.next + k)
		}
		if k >= minPacedBatch && dues[k] > w.now {
			return k
		}
	}
	return len(dues)
}

// sendBatch sends each packet when it is due, and reports whether all were sent. If
// not, the run has failed or must stop.
func (w *worker) sendBatch() (sent bool, err error) {
	b := &w.batch
	for b.sent < b.length {
		if b.sent == b.ready {
			if !w.waits {
				b.ready = b.length
			} else if err := w.awaitDue(); b.sent == b.ready {
				return false, err
			}
			if w.regrouper != nil && !w.finishing {
				b.regrouped = b.ready
				w.regrouper.sort(b.packets[b.sent:b.ready], b.effects[b.sent:b.ready])
			}
		}
		n, err := w.sender.Send(b.packets[b.sent:b.ready])
		if w.faults != nil {
			if w.outage != nil {
				w.outage.discount(b.effects[b.sent : b.sent+n])
			}
			w.faults.count(b.effects[b.sent:b.sent+n], w.taken)
		}
		if b.sent, w.taken = b.sent+n, w.taken+uint64(n); err != nil {
			return false, err
		}
		if b.sent < b.ready {
			if w.publishProgress(); w.mustStop() {
				return false, nil
			} else if w.waits {
				w.publishLagAt(b.sent)
			}
		}
	}
	if b.unused > 0 { // or a worker with few packets of its own would race ahead
		w.run.team.report(w.index, w.played())
		if err := w.useSpareTime(); err != nil || w.waitUntil(b.unused) < b.unused {
			return false, err
		}
	}
	if w.faults != nil {
		w.faults.countDrops(b.pending)
	}
	b.reset(w.next)
	return true, nil
}

// awaitDue waits for the batch's next packet, and marks those that are due as ready.
// It marks none if the run must stop.
func (w *worker) awaitDue() error {
	b := &w.batch
	due := b.dues[b.ready]
	if w.run.team != nil {
		w.run.team.report(w.index, w.segment.Base.Packets+uint64(w.indexOf(b.ready)))
	}
	switch {
	case w.now >= w.deadline:
		return nil
	case due-w.now <= shortWait:
		w.now = w.waitUntil(due)
	default:
		w.now = w.run.clock.Now()
	}
	horizon := w.now
	// The rest of a burst is not late, however long the burst takes.
	inBurst := w.run.Schedule.Burst > 0 && due == w.burstDue
	if inBurst {
		horizon = due
		w.publishLagAt(b.ready)
	} else if !w.pacer.OnTime(w.now, due) {
		var err error
		if horizon, err = w.awaitPacer(due); horizon < due {
			return err
		}
	}
	for b.ready < b.length && b.dues[b.ready] <= horizon {
		b.ready++
	}
	if w.burstDue = b.dues[b.ready-1]; w.pacer.Behind() && !inBurst {
		w.pacer.Played(w.now, b.dues[b.ready-1])
	}
	return nil
}

// awaitPacer waits until the pacer admits the next packet, and returns the latest due
// time that it admits. That is less than due if the run must stop.
func (w *worker) awaitPacer(due int64) (int64, error) {
	for {
		horizon, wake := w.pacer.Admit(w.now, due)
		if w.publishLag(due); horizon >= due {
			return horizon, nil
		}
		if wake-w.now > shortWait && !w.run.virtual {
			if err := w.useSpareTime(); err != nil {
				return horizon, err
			}
			w.shareGap(wake - w.now)
			w.batch.packets[w.batch.ready].Prefetch()
		}
		before := w.now
		w.now = w.waitUntil(wake)
		if w.waited += w.now - before; w.now < wake {
			return horizon, nil
		}
	}
}
