package engine

import (
	"sort"

	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// napTime is how long a worker waits for another thread before it looks again, in ns.
const napTime, longestNap = 20_000, 500_000

// A worker is one thread's send loop.
type worker struct {
	index     int
	sender    send.Sender
	outage    *outageSender // the same, if it rides out a link that is down; else nil
	paths     *send.Paths
	backend   send.Backend
	feed      *feed.Feed
	regrouper *regrouper // nil unless it regroups
	taken     uint64     // packets that the sender has taken, over its life
	// resume is the place at which its next run starts. It stays 0 unless counters advance.
	resume    uint64
	progress  progress
	published uint64 // packets that had completed when progress was last stored
	// segmentEnds holds the value of taken at the end of each segment that is not yet
	// released, by its number modulo the length. It is empty unless the feed is streamed.
	segmentEnds []uint64

	batch batch
	workerRun
}

// workerRun is what a worker has anew for each run.
type workerRun struct {
	run    *run        // shared with the other workers
	dealer *dealer     // nil if every packet goes, once
	faults *injector   // nil without faults
	delays *delayQueue // nil unless faults delay packets
	pacer  *pace.Pacer
	origin feed.Position // of the place resume, which is due at 0

	end uint64 // the first place that it will not play
	// No packet that is due after lastDue belongs to the run. At the deadline it stops, whatever is left.
	lastDue, deadline int64
	burstDue          int64  // of the last packet that was let through
	gapKeptAt         uint64 // the place before which it last waited out the loop gap, if it is not paced
	waits             bool   // for due times
	now               int64  // the last reading of the clock
	// While finishing, a worker stops only at stopAt, which is set when it is told to stop.
	finishing bool
	stopAt    int64

	// scratchTicket is how many packets must have completed before the scratch slab is free.
	scratchTicket uint64
	copied        bool // the batch being prepared has packets in that slab

	cpuSharing

	segment feed.Segment
	// next is the index of the segment's first packet that is in no batch yet, and limit
	// that of the first one after the segment or the run.
	next, limit                 int
	entered, finished, released uint64 // segments

	// These are its results.
	began, ended int64
	scheduled    int64 // when the first packet that was not played is due
	overhang     int64 // how long after that the last delayed packet was due
	waited       int64 // how long it had nothing that the pacer let it send
	underruns    uint64
	abandoned    uint64 // packets that a stopped run had begun, and had no time for
}

func newWorker(options *Options, sender send.Sender, index int) *worker {
	w := &worker{index: index, sender: sender, backend: options.Backend, feed: options.Feed, paths: options.Paths}
	if options.Link != nil {
		w.outage = &outageSender{Sender: sender, link: options.Link}
		w.sender = w.outage
	}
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
	w.workerRun = workerRun{run: r, pacer: pace.NewPacer(r.CatchUp), end: w.resume + r.Places, waits: r.paces(), stopAt: pace.Never,
		lastDue: r.lastDue, deadline: r.deadline, burstDue: -1}
	w.segment.Base.Packets = r.start
	w.batch.reset(0)
	if r.Faults.Total() > 0 || len(r.Rules) > 0 {
		w.faults = newInjector(r.Faults, r.Rules)
	}
	if len(r.delays) > 0 {
		w.delays = r.delays[w.index]
	}
	if w.outage != nil {
		w.outage.paced, w.outage.unconfirmed = w.waits, 0
	}
	if workers > 1 || r.Shard.Count > 1 || w.faults != nil {
		w.dealer = newDealer(r.Shard, w.index, workers)
	}
}

// play sends the worker's part of the run, and returns when all of it has left.
func (w *worker) play() (err error) {
	if w.beginSharing(); w.priority != nil {
		defer w.priority.Release()
	}
	w.began = w.waitUntil(0)
	if w.run.opens {
		err = w.sendNow(w.feed.Counters.Opening, w.dealer, 0)
	}
	if err == nil {
		err = w.playBatches()
	}
	if err == nil && w.run.WholeSteps && !w.run.stop.IsSet() {
		err = w.playToBoundary()
	}
	if err = w.finish(err); err != nil {
		w.run.stop.Set()
	}
	w.publishProgress()
	if w.ended = w.run.clock.Now(); err == nil {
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
		if err == nil && !w.waits {
			limit, err = w.holdUnpaced(limit)
		}
		if err == nil {
			err = w.prepareBatch(limit)
		}
		if err != nil {
			return err
		}
	}
}

// playToBoundary goes on past the run's time, at its rate, until no heap or timestamp is cut.
func (w *worker) playToBoundary() error {
	w.end, w.lastDue, w.deadline = min(w.end, w.feed.NextBoundary(w.played())), pace.Never-1, pace.Never
	if w.finished < w.entered {
		w.limit = int(min(uint64(w.segment.Slab.Len()), w.end-w.segment.Base.Packets))
	}
	return w.playBatches()
}

// played is the place of the first packet that is in no batch yet.
func (w *worker) played() uint64 { return w.segment.Base.Packets + uint64(w.next) }

// mustStop reports whether the run was stopped, or its time is up.
func (w *worker) mustStop() bool {
	if w.waits || w.finishing || w.deadline != pace.Never {
		w.now = w.run.clock.Now()
	}
	if w.now >= w.nextCheck {
		w.checkCPU()
	}
	told := w.run.stop.IsSet() || w.now >= w.deadline
	if told && w.finishing {
		w.stopAt = min(w.stopAt, w.now+grace)
		return w.now >= w.stopAt
	}
	return told
}

// enterSegment moves on to the next segment, and reports whether the run has one.
func (w *worker) enterSegment() (bool, error) {
	s, inSegment := &w.segment, w.finished < w.entered
	if w.played() >= w.end || inSegment && w.next < s.Slab.Len() {
		return false, nil
	}
	if inSegment {
		w.leaveSegment()
	}
	ready, waited, err := w.awaitSegment()
	if !ready {
		return false, err
	}
	w.entered++
	w.next, w.limit = s.From, int(min(uint64(s.Slab.Len()), w.end-s.Base.Packets))
	if w.resume >= s.Base.Packets { // it may have played further than others in the run before
		w.next = int(min(w.resume-s.Base.Packets, uint64(w.limit)))
		w.origin = s.Position(w.next)
	}
	if first := w.next; first < w.limit && w.evenDue(w.limit-1) > w.lastDue { // which may cut a burst short
		w.limit = first + sort.Search(w.limit-first, func(i int) bool { return w.evenDue(first+i) > w.lastDue })
	}
	if waited && !w.run.virtual {
		if w.now = w.run.clock.Now(); !w.waits && !w.feed.Unbuffered || w.waits && w.now > w.due(w.next)+pace.Slack {
			w.underruns++
		}
	}
	return true, nil
}

// leaveSegment lets the segment be released once its packets have left. Its slab must not
// be read from then on.
func (w *worker) leaveSegment() {
	w.scheduled = w.evenDue(w.next)
	if len(w.segmentEnds) > 0 {
		w.segmentEnds[w.finished%uint64(len(w.segmentEnds))] = w.taken
	}
	w.finished++
}

// awaitSegment fetches the next segment, and waits for a feed that is behind.
func (w *worker) awaitSegment() (ready, waited bool, err error) {
	for nap := int64(napTime); ; waited = true {
		if status := w.run.playlist.Segment(w.entered, &w.segment); status != feed.Pending {
			return status == feed.Ready, waited, nil
		}
		if err := w.useSpareTime(); err != nil || w.mustStop() {
			return false, waited, err
		}
		if w.nap(nap); w.feed.Unbuffered { // its pipe may be silent for hours
			nap = min(nap+nap/16, longestNap)
		}
	}
}

// due is when packet i of the segment should leave.
func (w *worker) due(i int) int64 {
	s := &w.run.Schedule
	if s.Burst == 0 {
		return w.evenDue(i)
	}
	place := w.segment.Base.Packets + uint64(i) - w.origin.Packets
	return w.withLoopGaps(s.shapedDue(place-place%s.Burst), i)
}

// evenDue is when it would leave if there were no bursts.
func (w *worker) evenDue(i int) int64 { return w.withLoopGaps(w.gaplessDue(i), i) }

func (w *worker) withLoopGaps(due int64, i int) int64 {
	if s := &w.run.Schedule; s.LoopGap == 0 || s.Basis == Unpaced {
		return due
	}
	return min(due+w.loopGapsBefore(i), pace.Never)
}

func (w *worker) gaplessDue(i int) int64 {
	s := &w.run.Schedule
	if s.Basis == ByPackets {
		return s.shapedDue(w.segment.Base.Packets + uint64(i) - w.origin.Packets)
	}
	at := w.segment.Position(i)
	if s.Basis == ByBytes {
		return s.shapedDue(at.Bytes - w.origin.Bytes)
	}
	return s.shapedDue(at.Time - w.origin.Time + w.run.lead) // 0 for the zero Schedule
}

// sendNow sends packets that are outside the passes: those that the dealer owns, if there is one.
func (w *worker) sendNow(packets []*slab.Packet, dealer *dealer, passes uint64) error {
	for i := range packets {
		if dealer != nil && !dealer.owns(packets[i], uint64(i)) {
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
