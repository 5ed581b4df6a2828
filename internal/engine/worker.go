package engine

import (
	"sort"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/internal/feed"
	"github.com/udpreplay/udpreplay/internal/pace"
	"github.com/udpreplay/udpreplay/internal/send"
	"github.com/udpreplay/udpreplay/internal/slab"
)

const (
	// napTime is how long a worker waits for another thread before it looks again, in ns.
	napTime = 20_000
	// grace is how long a worker that was told to stop may go on, to finish what it has begun.
	grace = int64(100 * time.Millisecond)
)

// A worker is one thread's send loop.
type worker struct {
	index     int
	sender    send.Sender
	backend   send.Backend
	feed      *feed.Feed
	regrouper *regrouper // nil unless it regroups
	taken     uint64     // packets that the sender has taken, over its life
	progress  struct{ packets, bytes atomic.Uint64 }
	// segmentEnds holds the value of taken at the end of each segment that is not yet
	// released, by its number modulo the length. It is empty unless the feed is streamed.
	segmentEnds []uint64

	batch batch
	workerRun
}

// workerRun is what a worker has anew for each run.
type workerRun struct {
	*run
	dealer *dealer   // nil if every packet goes, once
	faults *injector // nil without faults
	pacer  *pace.Pacer
	origin feed.Position // of the run's first packet

	end   uint64 // the first place that it will not play
	waits bool   // for due times
	now   int64  // the last reading of the clock
	// While finishing, a worker stops only at stopAt, which is set when it is told to stop.
	finishing bool
	stopAt    int64

	// scratchTicket is how many packets must have completed before the scratch slab is free.
	scratchTicket uint64
	copied        bool // the batch being prepared has packets in that slab

	segment feed.Segment
	// next is the index of the segment's first packet that is in no batch yet, and limit
	// that of the first one after the segment or the run.
	next, limit                 int
	entered, finished, released uint64 // segments

	// These are its results.
	began, ended int64
	scheduled    int64 // when the first packet that was not played is due
	underruns    uint64
}

func newWorker(options *Options, sender send.Sender, index int) *worker {
	w := &worker{index: index, sender: sender, backend: options.Backend, feed: options.Feed}
	if options.Regroup {
		w.regrouper = new(regrouper)
	}
	if options.Feed.Streamed {
		w.segmentEnds = make([]uint64, len(options.Feed.Slabs())+1)
	}
	return w
}

// join readies the worker for a run that has that many.
func (w *worker) join(r *run, workers int) {
	w.workerRun = workerRun{run: r, pacer: pace.NewPacer(r.CatchUp), end: r.start + r.Places, waits: r.paces(), stopAt: pace.Never}
	w.segment.Base.Packets = r.start
	w.batch.reset(0)
	if r.Faults.Total() > 0 {
		w.faults = newInjector(r.Faults)
	}
	if workers > 1 || r.Shard.Count > 1 || w.faults != nil {
		w.dealer = newDealer(r.Shard, w.index, workers)
	}
}

// play sends the worker's part of the run, and returns when all of it has left.
func (w *worker) play() (err error) {
	w.began = w.clock.WaitUntil(0)
	if w.opens {
		err = w.sendNow(w.feed.Counters.Opening, 0)
	}
	if err == nil {
		err = w.playBatches()
	}
	if err = w.finish(err); err != nil {
		w.stop.Set()
	}
	w.publishProgress()
	if w.ended = w.clock.Now(); err == nil {
		w.waitOutLastPlace()
	}
	return err
}

// playBatches returns when the run is over, or stopped. It can be called again.
func (w *worker) playBatches() error {
	for {
		if sent, err := w.sendBatch(); !sent {
			return err
		}
		w.publishProgress()
		if w.mustStop() {
			return nil
		}
		if w.next == w.limit {
			if ready, err := w.enterSegment(); !ready {
				return err
			}
		}
		limit, err := w.keepLevel()
		if err == nil {
			err = w.prepareBatch(limit)
		}
		if err != nil {
			return err
		}
	}
}

// finish brings a run to a clean end, unless it has failed. It sends what was begun
// (a regrouped batch, a duplicate), the packets by which the worker trails its
// team, and those that are held back.
func (w *worker) finish(failure error) error {
	if failure != nil {
		w.stop.Set()
	} else {
		w.takeBackUnsent()
	}
	if w.end = w.played(); w.team != nil {
		w.end = w.team.agreeOnEnd(w.index, w.end)
	}
	if failure != nil {
		return failure
	}
	w.finishing, w.waits = true, false
	w.limit = int(min(uint64(w.limit), w.end-w.segment.Base.Packets))
	if err := w.playBatches(); err != nil {
		return err
	}
	if b := &w.batch; b.sent < b.length {
		w.scheduled = w.due(w.indexOf(b.sent))
	} else if w.finished < w.entered {
		w.scheduled = w.due(w.next)
	}
	w.scheduled = min(w.scheduled, w.lastDue+1)
	if err := w.sendHeld(); err != nil {
		return err
	}
	return w.drain()
}

// played is the place of the first packet that is in no batch yet.
func (w *worker) played() uint64 { return w.segment.Base.Packets + uint64(w.next) }

// mustStop reports whether the run was stopped, or its time is up.
func (w *worker) mustStop() bool {
	if w.waits || w.finishing || w.deadline != pace.Never {
		w.now = w.clock.Now()
	}
	told := w.stop.IsSet() || w.now >= w.deadline
	if told && w.finishing {
		w.stopAt = min(w.stopAt, w.now+grace)
		return w.now >= w.stopAt
	}
	return told
}

// enterSegment moves on to the next segment, and reports whether the run has one.
// It waits for a feed that is behind.
func (w *worker) enterSegment() (bool, error) {
	if w.played() >= w.end || w.finished < w.entered && w.next < w.segment.Slab.Len() {
		return false, nil
	}
	if w.finished < w.entered {
		w.scheduled = w.due(w.next) // now, since the slab must not be read after its release
		if len(w.segmentEnds) > 0 {
			w.segmentEnds[w.finished%uint64(len(w.segmentEnds))] = w.taken
		}
		w.finished++
	}
	waited := false
	for status := feed.Pending; status != feed.Ready; waited = waited || status == feed.Pending {
		switch status = w.playlist.Segment(w.entered, &w.segment); status {
		case feed.Ended:
			return false, nil
		case feed.Pending:
			if err := w.useSpareTime(); err != nil || w.mustStop() {
				return false, err
			}
			pace.Nap(napTime)
		}
	}
	s := &w.segment
	if w.entered++; w.entered == 1 {
		w.origin = s.Position(s.From)
	}
	w.next, w.limit = s.From, int(min(uint64(s.Slab.Len()), w.end-s.Base.Packets))
	if w.due(w.limit-1) > w.lastDue {
		w.limit = s.From + sort.Search(w.limit-s.From, func(i int) bool { return w.due(s.From+i) > w.lastDue })
	}
	if waited && !w.virtual {
		if w.now = w.clock.Now(); !w.waits || w.now > w.due(s.From)+pace.Slack {
			w.underruns++
		}
	}
	return true, nil
}

// due is when packet i of the segment should leave.
func (w *worker) due(i int) int64 {
	if w.Schedule.Basis == ByPackets {
		return w.Schedule.Due(w.segment.Base.Packets + uint64(i) - w.origin.Packets)
	}
	at := w.segment.Position(i)
	if w.Schedule.Basis == ByBytes {
		return w.Schedule.Due(at.Bytes - w.origin.Bytes)
	}
	return w.Schedule.Due(at.Time - w.origin.Time) // 0 for the zero Schedule
}

// waitOutLastPlace counts the last packet's time in the schedule as part of the
// run. Otherwise its rate would seem too high.
func (w *worker) waitOutLastPlace() {
	switch places := int64(w.played() - w.start); {
	case w.CardPaces && places > 0: // the card completes a frame at the start of that time
		w.ended += w.scheduled / places
		w.clock.WaitUntil(w.ended)
	// Captured times end with the last packet, unless there is a duration.
	case w.paces() && (w.Schedule.Basis != ByTime || w.scheduled > w.lastDue):
		w.ended = max(w.ended, min(w.clock.WaitUntil(w.scheduled), w.scheduled))
	}
}

// sendNow sends the worker's share of packets that are outside the passes.
func (w *worker) sendNow(packets []*slab.Packet, passes uint64) error {
	for i := range packets {
		if w.dealer != nil && !w.dealer.owns(packets[i], uint64(i)) {
			continue
		}
		err := w.advance(packets[i:i+1], passes)
		for n := 0; n == 0 && err == nil; w.taken += uint64(n) {
			n, err = w.sender.Send(packets[i : i+1])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// useSpareTime collects completions.
func (w *worker) useSpareTime() error {
	_, err := w.sender.Poll()
	w.publishProgress()
	return err
}

func (w *worker) drain() error {
	for {
		if idle, err := w.sender.Poll(); idle || err != nil {
			return err
		}
	}
}

// publishProgress also gives back the segments whose packets have left.
func (w *worker) publishProgress() {
	completed := w.sender.Completed()
	if completed.Packets != w.progress.packets.Load() { // a store costs as much as a post
		w.progress.packets.Store(completed.Packets)
		w.progress.bytes.Store(completed.Bytes)
	}
	for ends := w.segmentEnds; len(ends) > 0 && w.released < w.finished && ends[w.released%uint64(len(ends))] <= completed.Packets; w.released++ {
		w.playlist.Release(w.released)
	}
}
