package engine

import (
	"github.com/udpreplay/udpreplay/internal/base/splitmix"
	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// draws is how many values a random draw can have.
const draws = 1 << 53

// Faults is a replay.Faults.
type Faults struct {
	Drop, Duplicate, Reorder float64
	Seed                     uint64
}

// Total is the share of packets that get any fault.
func (f Faults) Total() float64 { return f.Drop + f.Duplicate + f.Reorder }

// An injector chooses one worker's faults, and counts them.
type injector struct {
	// A draw below the first is dropped, below the second doubled, below the third held back.
	drop, duplicate, reorder uint64
	seed                     uint64
	rules                    []seededRule // those that Faults cannot express
	faultTally
}

type seededRule struct {
	*fault.Rule
	target    uint32 // its bit in a packet's marks
	threshold uint64
	seed      uint64
}

func newInjector(f Faults, rules []fault.Rule) *injector {
	in := &injector{drop: uint64(f.Drop * draws), duplicate: uint64((f.Drop + f.Duplicate) * draws),
		reorder: uint64(f.Total() * draws), seed: splitmix.Mix(f.Seed + 1)}
	for i := range rules {
		if r := &rules[i]; !r.Plain() {
			in.rules = append(in.rules, seededRule{r, 1 << i, uint64(r.Share * draws), splitmix.Mix(in.seed ^ uint64(len(in.rules)+1))})
		}
	}
	return in
}

// A choice is what is done to one packet.
type choice struct {
	action fault.Action // never a delay
	delay  int64        // in ns
	random uint64       // picks the bit or the length of a corruption
}

// choose depends only on the seed, the place in the run and its due time. Users rely on a
// seed giving the same faults in every release.
func (f *injector) choose(place uint64, due int64, targets uint32) choice {
	c := choice{action: fault.None}
	switch draw := splitmix.At(f.seed, place) >> 11; {
	case draw >= f.reorder:
	case draw < f.drop:
		c.action = fault.Drop
	case draw < f.duplicate:
		c.action = fault.Duplicate
	default:
		c.action = fault.Reorder
	}
	for i := range f.rules {
		r := &f.rules[i]
		if targets&r.target == 0 || !r.AppliesAt(due) {
			continue
		}
		switch draw := splitmix.At(r.seed, place); {
		case draw>>11 >= r.threshold:
		case r.Action == fault.Delay:
			c.delay += int64(r.Delay) + int64(splitmix.Mix(draw)%uint64(r.Jitter+1))
		case r.Action < c.action:
			c.action, c.random = r.Action, splitmix.Mix(draw)
		}
	}
	return c
}

// addWithFault adds to the batch what is sent in the turn of the worker's next packet.
// It does nothing if that does not fit.
func (w *worker) addWithFault(packet *slab.Packet, place uint64, due int64) (fits bool, err error) {
	b, origin := &w.batch, w.originOf(packet)
	c := w.faults.choose(place, due, origin.targets)
	switch {
	case c.action == fault.Drop:
		b.pending += oneDrop + w.faults.noteHeap(origin)
		return true, nil
	case c.delay > 0:
		return true, w.delay(packet, origin, c, due)
	}
	overtakes := w.run.held != nil && w.run.held[packet.Flow].held
	if c.action == fault.Reorder && !overtakes && w.feed.FlowGoesOn(packet.Flow, w.played(), w.end) {
		return true, w.hold(packet, origin)
	}
	copies := 0
	if overtakes {
		copies += w.run.held[packet.Flow].room()
	}
	corrupts := c.corrupts(packet, origin)
	if corrupts {
		copies += copyRoom(packet)
	}
	if fits, err := w.makeRoomForCopies(copies); !fits {
		return false, err
	}
	if corrupts {
		if err := w.advanceNow(packet); err != nil {
			return false, err
		}
		w.add(w.corruptCopy(packet, packet.Frame(), origin, c), due, corrupted+w.faults.noteHeap(origin))
	} else if w.add(packet, due, 0); c.action == fault.Duplicate {
		w.add(packet, due, duplicated+w.faults.noteHeap(origin))
	}
	if overtakes {
		held := &w.run.held[packet.Flow]
		b.heldOrigins[b.length] = held.origin
		w.add(w.release(held), due, reordered+w.faults.noteHeapAt(held.origin, w.played()))
	}
	return true, nil
}

// An origin is what faults need to know of a packet, which its copies do not carry.
type origin struct {
	place   uint64
	heap    uint64 // one more than the place of the heap's first packet; 0 if it is in none
	targets uint32
	header  uint16
}

// originOf is for the worker's next packet.
func (w *worker) originOf(packet *slab.Packet) origin {
	o := origin{place: w.played()}
	if w.feed.Marked() {
		marks := w.feed.Marks(packet)
		if o.targets, o.header = marks.Targets, marks.Header; marks.InHeap > 0 {
			o.heap = o.place + 2 - uint64(marks.InHeap)
		}
	}
	return o
}
