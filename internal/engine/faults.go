package engine

import (
	"github.com/udpreplay/udpreplay/internal/loss"
	"github.com/udpreplay/udpreplay/internal/slab"
	"github.com/udpreplay/udpreplay/internal/splitmix"
)

// maxUnconfirmed is more than the packets that any sender has taken and not completed.
const maxUnconfirmed = 1 << 17

// Faults is a replay.Faults.
type Faults struct {
	Drop, Duplicate, Reorder float64
	Seed                     uint64
}

// Total is the share of packets that get any fault.
func (f Faults) Total() float64 { return f.Drop + f.Duplicate + f.Reorder }

type fault uint32

const (
	noFault fault = iota
	duplicated
	reordered
	dropped
)

// An effect is the faults that a receiver can see once a packet has left: the drops
// just before it, and whether it is itself a duplicate or a late packet.
type effect uint32

func newEffect(drops uint32, own fault) effect { return effect(drops<<2 | uint32(own)) }

func (e effect) fault() fault { return fault(e & 3) }

func (e effect) losses() loss.Counts {
	losses := loss.Counts{Missing: uint64(e >> 2)}
	switch e.fault() {
	case duplicated:
		losses.Duplicated = 1
	case reordered:
		losses.Reordered = 1
	}
	return losses
}

// An injector chooses one worker's faults, and counts them.
type injector struct {
	// A draw below the first is dropped, below the second doubled, below the third held back.
	drop, duplicate, reorder uint64
	seed                     uint64

	counts loss.Counts
	// recent has the effects of the last packets that the sender took, by their numbers, so
	// that a failure can take them back. dropsSince were counted after the last of them.
	recent     [maxUnconfirmed]effect
	dropsSince uint32
}

func newInjector(f Faults) *injector {
	const draws = 1 << 53
	return &injector{drop: uint64(f.Drop * draws), duplicate: uint64((f.Drop + f.Duplicate) * draws),
		reorder: uint64(f.Total() * draws), seed: splitmix.Mix(f.Seed + 1)}
}

// choose depends only on the seed and the place in the run. Users rely on a seed
// giving the same faults in every release.
func (f *injector) choose(place uint64) fault {
	switch draw := splitmix.At(f.seed, place) >> 11; {
	case draw >= f.reorder:
		return noFault
	case draw < f.drop:
		return dropped
	case draw < f.duplicate:
		return duplicated
	}
	return reordered
}

// addWithFault adds to the batch what is sent in the turn of the worker's next packet.
// It does nothing if that does not fit.
func (w *worker) addWithFault(packet *slab.Packet, place uint64, due int64) (fits bool, err error) {
	b, fault := &w.batch, w.faults.choose(place)
	if fault == dropped {
		b.droppedAfter++
		return true, nil
	}
	var overtaken *slab.Packet
	if w.run.held != nil && w.run.held[packet.Flow].held {
		if overtaken, err = w.release(packet.Flow); overtaken == nil {
			return false, err
		}
	} else if fault == reordered && w.feed.FlowGoesOn(packet.Flow, w.played(), w.end) {
		return true, w.hold(packet)
	}
	if b.add(packet, w.next, due, noFault); fault == duplicated {
		b.add(packet, w.next, due, duplicated)
	}
	if overtaken != nil {
		b.heldPlaces[b.length] = w.run.held[packet.Flow].place
		b.add(overtaken, w.next, due, reordered)
	}
	return true, nil
}

// count is given the effects of packets that the sender took, and the first one's number.
func (f *injector) count(effects []effect, number uint64) {
	for i, e := range effects {
		if e != 0 {
			f.counts = f.counts.Plus(e.losses())
		}
		f.recent[(number+uint64(i))%maxUnconfirmed], f.dropsSince = e+newEffect(f.dropsSince, noFault), 0
	}
}

// countDrops counts drops that no packet has followed yet.
func (f *injector) countDrops(drops uint32) {
	f.counts.Missing += uint64(drops)
	f.dropsSince = min(f.dropsSince+drops, 1<<29)
}

// countsUpTo leaves out the faults after the last packet that has completed.
func (f *injector) countsUpTo(completed, taken uint64) loss.Counts {
	var unseen loss.Counts
	if completed < taken {
		unseen.Missing = uint64(f.dropsSince)
	}
	for number := completed; number < taken; number++ {
		unseen = unseen.Plus(f.recent[number%maxUnconfirmed].losses())
	}
	return f.counts.Minus(unseen)
}
