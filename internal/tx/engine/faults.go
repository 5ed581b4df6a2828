package engine

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// mostPerPlace is a packet, its duplicate, and one that it overtakes.
const mostPerPlace = 3

// A faultStage carries out one worker's faults, and counts them. It deals only what is due,
// so none of its batches is ever taken back.
type faultStage struct {
	chooser  fault.Chooser
	feed     *feed.Feed
	advancer *advancer
	copier   copier
	held     heldPackets // nil unless packets are reordered
	delays   *delayQueue // nil unless packets are delayed
	skews    *heapSkews  // nil unless times can be skewed
	tally    faultTally
	// abandoned counts the packets that a stopped run had begun, and had no time for.
	abandoned uint64
}

// An origin is what faults need to know of a packet, which its copies do not carry.
type origin struct {
	place  uint64
	heap   uint64 // 0 if it is in none
	header uint16 // bytes
	skewed bool
}

// deal fills the batch with what is due by the horizon: the worker's own packets before the
// index limit, with their faults, and the delayed packets among them.
func (f *faultStage) deal(b *batch, c *cursor, t *timeline, d *dealer, limit int, horizon int64) (err error) {
	limit = min(limit, c.next+maxBatch)
	for fits := true; fits && c.next < limit && b.length+mostPerPlace <= maxFaultyBatch; {
		switch due, delayedDue := t.due(&c.segment, c.next), f.delays.nextDue(); {
		case min(due, delayedDue) > horizon:
			fits = false
			if b.length == 0 {
				b.idleUntil = min(due, delayedDue)
			}
		case delayedDue <= due:
			fits, err = f.addDelayed(b, c)
		case !d.owns(&c.segment, c.next):
			c.next++
		default:
			if fits, err = f.addNext(b, c, c.place()-d.first, due); fits {
				c.next++
			}
		}
		if err != nil {
			return err
		}
	}
	return f.copier.attach(b.length)
}

// addNext adds what is sent in the turn of the cursor's packet, which has that number in
// the run. It does nothing if that does not fit.
func (f *faultStage) addNext(b *batch, c *cursor, number uint64, due int64) (fits bool, err error) {
	packet, passes := c.packet(), c.segment.Passes
	from, marks := origin{place: c.place()}, feed.Marks{}
	if f.feed.Marked() {
		marks = *f.feed.Marks(packet)
		from.header = marks.Header
		from.heap, _ = f.feed.After(&marks, passes)
	}
	choice := f.chooser.Choose(number, due, marks.Targets, marks.Sample)
	if choice.Action == fault.Drop {
		b.drops += oneDrop + f.tally.noteHeap(from)
		return true, nil
	}
	if f.skews != nil {
		if from.skewed, err = f.skew(packet, passes, f.skews.agree(from.heap, choice.Steps)); err != nil {
			return false, err
		}
	}
	overtaken := f.held.of(packet.Flow)
	switch {
	case choice.Delay > 0:
		if err := f.advancer.advanceToCopy(packet, passes); err != nil {
			return false, err
		}
		return true, f.delays.push(packet, from, choice, due)
	case choice.Action == fault.Reorder && overtaken == nil && f.feed.FlowGoesOn(packet.Flow, from.place, c.end):
		err := f.advancer.advanceToCopy(packet, passes)
		f.held.put(packet, from)
		return true, err
	}
	corrupts, room := choice.Corrupts(int(packet.Size), int(from.header)), 0
	if corrupts {
		room += copyRoom(packet)
	}
	if overtaken != nil {
		room += copyRoom(&overtaken.entry)
	}
	if fits, err := f.copier.makeRoom(room); !fits {
		return false, err
	}
	if corrupts {
		if err := f.advancer.advanceToCopy(packet, passes); err != nil {
			return false, err
		}
		own := corrupted + f.skewOf(from) + f.tally.noteHeap(from)
		b.add(f.copier.corrupt(packet, packet.Front(), packet.Body(), passes, from, choice), c.next, due, own)
	} else {
		b.add(packet, c.next, due, f.skewOf(from))
	}
	if choice.Action == fault.Duplicate {
		b.add(packet, c.next, due, duplicated+f.tally.noteHeap(from))
	}
	if overtaken != nil {
		b.add(f.release(overtaken, passes), c.next, due, reordered+f.skewOf(overtaken.origin)+f.tally.noteHeap(overtaken.origin))
	}
	return true, nil
}

// release returns a copy of a held packet, for which there must be room.
func (f *faultStage) release(held *heldPacket, passes uint64) *slab.Packet {
	held.held = false
	return f.copier.copy(&held.entry, held.frame, nil, passes)
}

// addDelayed adds the earliest delayed packet, if it fits.
func (f *faultStage) addDelayed(b *batch, c *cursor) (fits bool, err error) {
	kept, frame, due := f.delays.earliest()
	if fits, err := f.copier.makeRoom(copyRoom(&kept.entry)); !fits {
		return false, err
	}
	own, passes := delayed+f.skewOf(kept.origin)+f.tally.noteHeap(kept.origin), c.segment.Passes
	if kept.choice.Corrupts(int(kept.entry.Size), int(kept.origin.header)) {
		b.add(f.copier.corrupt(&kept.entry, frame, nil, passes, kept.origin, kept.choice), c.next, due, own+corrupted)
	} else {
		b.add(f.copier.copy(&kept.entry, frame, nil, passes), c.next, due, own)
	}
	if kept.choice.Action == fault.Duplicate {
		b.add(b.packets[b.length-1], c.next, due, duplicated)
	}
	f.delays.pop()
	return true, nil
}

// dealDelayed makes a batch of only the earliest delayed packet.
func (f *faultStage) dealDelayed(b *batch, c *cursor) error {
	b.reset(c.next)
	if _, err := f.addDelayed(b, c); err != nil {
		return err
	}
	return f.copier.attach(b.length)
}

// dealHeld makes a batch of only a packet that is still held when the run ends. No packet
// of its flow has overtaken it, so it counts as no fault.
func (f *faultStage) dealHeld(b *batch, c *cursor, held *heldPacket) error {
	b.reset(c.next)
	if _, err := f.copier.makeRoom(copyRoom(&held.entry)); err != nil {
		return err
	}
	b.add(f.release(held, c.segment.Passes), c.next, 0, f.skewOf(held.origin))
	return f.copier.attach(b.length)
}

// abandon counts the rest of a batch, for which a stopped run has no time left.
func (f *faultStage) abandon(b *batch) {
	for _, e := range b.effects[b.sent:b.length] {
		f.tally.countDrops(e &^ (oneDrop - 1))
		if e&duplicated == 0 {
			f.abandoned++
		}
	}
	f.tally.countDrops(b.drops)
	b.reset(b.from)
}

// newFaultStage readies the faults of one worker's part in a run. It is nil if there can be none.
func newFaultStage(w *worker) (_ *faultStage, err error) {
	o, plan, workers := w.options, &w.run.Plan, len(w.run.workers)
	if !plan.mayHaveFaults() {
		return nil, nil
	}
	f := &faultStage{chooser: fault.NewChooser(plan.Rules, plan.Seed), feed: o.Feed, advancer: &w.advancer,
		copier: copier{slab: o.Feed.Scratch[w.index], backend: o.Backend, paths: o.Paths, outlet: w.outlet, advancer: &w.advancer}}
	f.tally.heaps = cmp.Or(w.run.faultyHeaps, new(heapSet))
	mayHave := func(actions ...fault.Action) bool {
		return plan.Commanded || slices.ContainsFunc(plan.Rules, func(r *fault.Rule) bool { return slices.Contains(actions, r.Action) })
	}
	if mayHave(fault.Reorder) {
		f.held = newHeldPackets(o.Feed, workers)
	}
	if mayHave(fault.Skew) && o.Feed.CanSkew() {
		f.skews = new(heapSkews)
	}
	if mayHave(fault.Delay) {
		if f.delays, err = newDelayQueue(o.Feed, plan.DelayMemory/int64(workers)); err != nil {
			return nil, fmt.Errorf("map the memory for delayed packets: %w", err)
		}
	}
	// The first call may register the slab, which threads must not do.
	if mayHave(fault.Reorder, fault.Delay, fault.CorruptHeader, fault.CorruptPayload, fault.Truncate) {
		if err := o.Backend.Attach(f.copier.slab); err != nil {
			f.close()
			return nil, err
		}
	}
	return f, nil
}

// close does nothing on a nil stage, and is safe twice.
func (f *faultStage) close() {
	if f != nil && f.delays != nil {
		f.delays.close()
		f.delays = nil
	}
}
