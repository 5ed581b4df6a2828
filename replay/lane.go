package replay

import (
	"sort"
	"sync/atomic"
	"unsafe"

	"github.com/udpreplay/udpreplay/internal/pace"
	"github.com/udpreplay/udpreplay/internal/prefetch"
	"github.com/udpreplay/udpreplay/internal/send"
	"github.com/udpreplay/udpreplay/internal/slab"
)

const (
	// maxBatch is the most packets that are picked at once, and so regrouped.
	maxBatch = 1024
	// A wait shorter than this, in ns, is no time to collect completions or prefetch.
	idleEnough = 3000
	// prefetchAhead is how many packets ahead the counters of a paced run are fetched from memory.
	prefetchAhead = 6
	// underrunPause is how long a lane waits for the reader before it looks again, in ns.
	underrunPause = 20_000
	// hardwareBatch is how much of the schedule is picked at once where the NIC paces, in ns.
	hardwareBatch = 50_000_000
)

// A lane is one thread's send loop. It allocates nothing.
type lane struct {
	sender    send.Sender
	advancer  *advancer // nil unless counters advance
	regrouper *regrouper
	taken     uint64 // packets that the sender has taken, over its life
	resume    uint64 // where counters advance: the place up to which it has played
	batch     [maxBatch]*slab.Packet
	// tickets holds, for each segment not yet released, the value of taken at its end.
	tickets  []uint64
	progress struct{ packets, bytes atomic.Uint64 }

	laneRun
}

// laneRun is what a lane has anew for each run.
type laneRun struct {
	*course
	picker *picker // nil if every packet goes, once
	pacer  *pace.Pacer
	origin position // of the run's first packet

	played, released uint64 // segments
	// following is the first packet that the last wait found not yet due.
	following struct {
		place uint64
		due   int64
	}
	lastRead int64 // the time at the end of the last wait

	// These are its results. Times are ns after the planned start.
	began, ended int64
	reached      uint64 // the place of the first packet that was not played
	scheduled    int64  // when that one is due
	lastDueTime  int64  // when the one before it was
	underruns    uint64
}

// enter readies the lane for a run, as one of count.
func (l *lane) enter(c *course, run *Run, index, count int) {
	l.laneRun = laneRun{course: c, pacer: pace.NewPacer(c.catchUp), reached: c.start}
	if count > 1 || run.Shard.Count > 1 || run.Faults.total() > 0 {
		l.picker = newPicker(run, c, l.resume, index, count)
	}
}

// share picks the lane's own from packets that are sent outside the passes.
func (l *lane) share(packets []*slab.Packet) (own []*slab.Packet) {
	for i, p := range packets {
		if l.picker == nil || l.picker.dealt(p, uint64(i)) {
			own = append(own, p)
		}
	}
	return own
}

// play sends the lane's part of the run, and returns when all of it has left.
func (l *lane) play(opening []*slab.Packet) error {
	l.began = l.clock.WaitUntil(0)
	_, err := l.transmit(opening, 0)
	if err == nil {
		err = l.playSegments()
	}
	if err == nil {
		err = l.drain()
	}
	l.account()
	l.ended, l.scheduled = l.clock.Now(), min(l.scheduled, l.lastDue+1)
	if err == nil && l.hardware && l.reached > l.start {
		// The card completes a frame at the start of its place in the schedule.
		l.ended += max(l.scheduled-l.lastDueTime, 0)
		l.clock.WaitUntil(l.ended)
	}
	// The last packet's place belongs to the run, or its rate would seem too high.
	// But captured times end with the last packet, unless there is a duration.
	if err == nil && l.waits && (l.basis != byTime || l.scheduled > l.lastDue) {
		l.ended = max(l.ended, min(l.clock.WaitUntil(l.scheduled), l.scheduled))
	}
	return err
}

func (l *lane) playSegments() error {
	var seg segment
	for more := true; more; l.played++ {
		if ready, err := l.nextSegment(&seg); !ready {
			return err
		}
		if l.played == 0 {
			l.origin = seg.position(seg.from)
		}
		next, err := l.playSegment(&seg)
		if err != nil {
			return err
		}
		l.reached, l.scheduled = seg.base.packets+uint64(next), l.due(&seg, next)
		if next > seg.from {
			l.lastDueTime = l.due(&seg, next-1)
		}
		more = next == seg.slab.Len() && l.reached < l.end
		if len(l.tickets) > 0 {
			l.tickets[l.played%uint64(len(l.tickets))] = l.taken
		}
	}
	return nil
}

// nextSegment reports whether there is one. It waits for a reader that is behind.
func (l *lane) nextSegment(seg *segment) (bool, error) {
	for waited := false; !l.stop.IsSet(); waited = true {
		switch l.tape.segment(l.played, seg) {
		case tapeEnded:
			return false, nil
		case segmentReady:
			if waited && l.realTime && (!l.waits || l.clock.Now() > l.due(seg, seg.from)+pace.Slack) {
				l.underruns++
			}
			return true, nil
		}
		if err := l.idle(); err != nil || l.expired() {
			return false, err
		}
		pace.Nap(underrunPause)
	}
	return false, nil
}

// playSegment returns the index of the first packet that it did not play.
func (l *lane) playSegment(seg *segment) (next int, err error) {
	end := int(min(uint64(seg.slab.Len()), l.end-seg.base.packets))
	if l.due(seg, end-1) > l.lastDue {
		end = seg.from + sort.Search(end-seg.from, func(i int) bool { return l.due(seg, seg.from+i) > l.lastDue })
	}
	for next = seg.from; next < end && !l.stop.IsSet() && !l.expiredAtLastWait(); {
		count := min(end-next, maxBatch)
		if l.picker != nil {
			if next = l.picker.firstOwn(seg, next, end); next == end {
				err = l.letPass(seg, end-1)
				break
			}
			count = min(end-next, maxBatch*l.picker.sharers)
		}
		var now int64
		if l.basis != unpaced {
			if count, now, err = l.awaitDue(seg, next, count); count == 0 {
				break
			}
		}
		batch := l.batch[:min(count, maxBatch)]
		if l.picker == nil {
			seg.slab.Refer(batch, next)
		} else {
			batch, count = l.picker.pick(l.batch[:0], seg, next, count)
		}
		if ahead := next + count + prefetchAhead; l.advancer != nil && ahead < end {
			prefetch.TwoLines(unsafe.Add(unsafe.Pointer(seg.slab.At(ahead).Data()), -2)) // from the UDP checksum on
		}
		if l.waits && l.pacer.Behind() {
			l.pacer.Played(now, l.due(seg, next+count-1))
		}
		unsent, err := l.transmit(batch, seg.passes)
		if next += count - min(unsent, count); err != nil || unsent > 0 {
			return next, err
		}
	}
	if l.picker != nil && err == nil {
		_, err = l.transmit(l.picker.flush(l.batch[:0]), seg.passes)
	}
	return next, err
}

// letPass waits out another lane's packet, so that a lane with few of its own
// does not race ahead through the tape.
func (l *lane) letPass(seg *segment, i int) error {
	if !l.waits || !l.realTime {
		return nil
	}
	err := l.idle()
	l.clock.WaitUntil(l.due(seg, i))
	return err
}

// due is when packet i of the segment should leave, in ns after the start.
func (l *lane) due(seg *segment, i int) int64 {
	if l.basis == byPackets {
		return l.schedule.Due(seg.base.packets + uint64(i) - l.origin.packets)
	}
	at := seg.position(i)
	if l.basis == byBytes {
		return l.schedule.Due(at.bytes - l.origin.bytes)
	}
	return l.schedule.Due(at.time - l.origin.time) // 0 for the zero schedule of an unpaced run
}

// awaitDue waits for packet first, and returns how many from there on are due,
// up to most, and the time. The count is 0 if the run is stopped.
func (l *lane) awaitDue(seg *segment, first, most int) (count int, now int64, err error) {
	due := l.following.due
	if l.following.place != seg.base.packets+uint64(first) {
		due = l.due(seg, first)
	}
	horizon := due + hardwareBatch
	if l.waits {
		if due-l.lastRead <= idleEnough { // the wait's own reading of the clock will do
			now = l.clock.WaitUntil(due)
		} else {
			now = l.clock.Now()
		}
		for {
			var wake int64
			if horizon, wake = l.pacer.Admit(now, due); horizon >= due {
				l.lastRead = now
				break
			}
			if wake-now > idleEnough && l.realTime {
				if err := l.idle(); err != nil {
					return 0, 0, err
				}
				seg.slab.At(first).Prefetch()
			}
			if now = l.clock.WaitUntil(wake); now < wake {
				return 0, 0, nil
			}
		}
	}
	for count = 1; count < most; count++ {
		if due := l.due(seg, first+count); due > horizon {
			l.following.place, l.following.due = seg.base.packets+uint64(first+count), due
			break
		}
	}
	return count, now, nil
}

// expired reports whether the run's time is up, whatever is left to send.
func (l *lane) expired() bool { return l.deadline != pace.Never && l.clock.Now() >= l.deadline }

// expiredAtLastWait is expired for a loop that has just read the clock if it waits.
func (l *lane) expiredAtLastWait() bool {
	if l.waits {
		return l.lastRead >= l.deadline
	}
	return l.expired()
}

// transmit hands a batch to the sender. If the run ends while the queue is
// full, it returns how many packets are left over.
func (l *lane) transmit(batch []*slab.Packet, passes uint64) (unsent int, err error) {
	if l.advancer != nil {
		if err := l.advance(batch, passes); err != nil {
			return 0, err
		}
	}
	if l.regrouper != nil {
		l.regrouper.sort(batch)
	}
	for len(batch) > 0 {
		n, err := l.sender.Send(batch)
		l.taken += uint64(n)
		if batch = batch[n:]; err != nil {
			return len(batch), err
		}
		if len(batch) > 0 && l.mayCutBatches && (l.stop.IsSet() || l.expired()) {
			break
		}
	}
	if l.picker != nil {
		l.picker.taken()
	}
	l.account()
	return len(batch), nil
}

// advance brings the packets' counters to this pass, each once it has left the queue.
func (l *lane) advance(batch []*slab.Packet, passes uint64) error {
	completed, ticket := l.sender.Completed().Packets, l.taken+uint64(len(batch))
	for _, p := range batch {
		state := l.advancer.state(p)
		if state.passes != passes {
			for ; completed < state.ticket; completed = l.sender.Completed().Packets {
				if _, err := l.sender.Poll(); err != nil {
					return err
				}
			}
			l.advancer.add(p, passes-state.passes)
			state.passes = passes
		}
		state.ticket = ticket
	}
	return nil
}

// idle uses a spare moment to collect completions.
func (l *lane) idle() error {
	_, err := l.sender.Poll()
	l.account()
	return err
}

func (l *lane) drain() error {
	for {
		if idle, err := l.sender.Poll(); idle || err != nil {
			return err
		}
	}
}

// account publishes the progress, and gives back the segments that have left.
func (l *lane) account() {
	completed := l.sender.Completed()
	if l.picker != nil {
		l.picker.account(l.taken, completed.Packets)
	}
	if completed.Packets != l.progress.packets.Load() { // a store costs as much as a post
		l.progress.packets.Store(completed.Packets)
		l.progress.bytes.Store(completed.Bytes)
	}
	for ; len(l.tickets) > 0 && l.released < l.played && l.tickets[l.released%uint64(len(l.tickets))] <= completed.Packets; l.released++ {
		l.tape.release(l.released)
	}
}
