package replay

import (
	"slices"

	"github.com/udpreplay/udpreplay/internal/slab"
)

const (
	// maxHeld is how many flows may have a packet held back at once.
	maxHeld = 256
	// maxHold is how far ahead the next packet of its flow may be.
	maxHold = 1 << 16
)

// A picker chooses a lane's packets where the run has several threads or shards,
// and mistreats some where it has faults.
type picker struct {
	shard       Shard
	lane, lanes int
	sharers     int    // lanes in all shards
	start, end  uint64 // the run's places
	done        uint64 // places after that which the lane played in the run before

	// A draw below the first is dropped, below the second doubled, below the third held.
	drop, duplicate, reorder uint64
	seed                     uint64
	held                     []*slab.Packet
	// Faults count once their packets have left. Those that are waiting for that
	// do so until the sender has completed ticket packets.
	picked, handed, waiting, counted faultCounts
	ticket                           uint64
}

type faultCounts struct{ dropped, duplicated, reordered uint64 }

func newPicker(run *Run, c *course, resume uint64, lane, lanes int) *picker {
	const draws = 1 << 53
	f := run.Faults
	p := &picker{shard: run.Shard, lane: lane, lanes: lanes, start: c.start, end: c.end, done: max(resume, c.start) - c.start,
		drop: uint64(f.Drop * draws), duplicate: uint64((f.Drop + f.Duplicate) * draws), reorder: uint64(f.total() * draws),
		seed: scatter(f.Seed + 1), held: make([]*slab.Packet, 0, maxHeld)}
	p.shard.Count = max(p.shard.Count, 1)
	p.sharers = lanes * p.shard.Count
	return p
}

// owns reports whether the packet at that place of the run is this lane's.
func (p *picker) owns(packet *slab.Packet, place uint64) bool {
	return place >= p.done && p.dealt(packet, place)
}

func (p *picker) dealt(packet *slab.Packet, place uint64) bool {
	if p.sharers == 1 {
		return true
	}
	flow, shards := uint32(packet.Flow), uint32(p.shard.Count)
	if p.shard.ByFlow {
		return flow%shards == uint32(p.shard.Index) && flow/shards%uint32(p.lanes) == uint32(p.lane)
	}
	return flow%uint32(p.lanes) == uint32(p.lane) && (shards == 1 || place%uint64(shards) == uint64(p.shard.Index))
}

// firstOwn returns the index of the lane's next packet from i on, or end.
func (p *picker) firstOwn(seg *segment, i, end int) int {
	for i < end && !p.owns(seg.slab.At(i), seg.base.packets+uint64(i)-p.start) {
		i++
	}
	return i
}

// pick appends to batch what becomes of up to count packets from first on. It
// returns how many it looked at before the batch was full.
func (p *picker) pick(batch []*slab.Packet, seg *segment, first, count int) ([]*slab.Packet, int) {
	const mostPerPacket = 3 // itself, its double, and one that it overtakes
	for n := range count {
		if len(batch)+mostPerPacket > cap(batch) {
			return batch, n
		}
		packet, place := seg.slab.At(first+n), seg.base.packets+uint64(first+n)-p.start
		switch {
		case !p.owns(packet, place):
		case p.reorder == 0:
			batch = append(batch, packet)
		default:
			batch = p.mistreat(batch, seg, first+n, place)
		}
	}
	return batch, count
}

// draw is a number below 2^53 that depends only on the seed and the place.
func (p *picker) draw(place uint64) uint64 {
	const golden = 0x9e3779b97f4a7c15 // SplitMix64's step
	return scatter(p.seed+place*golden) >> 11
}

// willBeOvertaken reports whether the lane will send another packet of the flow
// of packet i, which has that place, before the segment's memory is reused.
func (p *picker) willBeOvertaken(seg *segment, i int, place uint64) bool {
	flow := seg.slab.At(i).Flow
	for n := range min(uint64(seg.slab.Len()-i), p.end-p.start-place, maxHold) {
		if next := seg.slab.At(i + int(n)); n > 0 && next.Flow == flow && p.owns(next, place+n) && p.draw(place+n) >= p.drop {
			return true
		}
	}
	return false
}

func (p *picker) mistreat(batch []*slab.Packet, seg *segment, i int, place uint64) []*slab.Packet {
	packet, draw := seg.slab.At(i), p.draw(place)
	overtaken := slices.IndexFunc(p.held, func(held *slab.Packet) bool { return held.Flow == packet.Flow })
	switch {
	case draw < p.drop:
		p.picked.dropped++
		return batch
	case draw < p.duplicate:
		p.picked.duplicated++
		batch = append(batch, packet)
	case draw < p.reorder && overtaken < 0 && len(p.held) < maxHeld && p.willBeOvertaken(seg, i, place):
		p.held = append(p.held, packet)
		return batch
	}
	batch = append(batch, packet)
	if overtaken >= 0 {
		p.picked.reordered++
		batch = append(batch, p.held[overtaken])
		p.held = slices.Delete(p.held, overtaken, overtaken+1)
	}
	return batch
}

// flush appends the packets still held when a duration or a signal ends the run.
// Nothing of their flows has passed them, so they count as no fault.
func (p *picker) flush(batch []*slab.Packet) []*slab.Packet {
	batch = append(batch, p.held...)
	p.held = p.held[:0]
	return batch
}

// taken says that the sender has taken all that was picked.
func (p *picker) taken() { p.handed = p.picked }

// account is given how many packets the sender has taken and completed.
func (p *picker) account(taken, completed uint64) {
	switch {
	case completed == taken:
		p.counted, p.waiting = p.handed, p.handed
	case completed >= p.ticket:
		p.counted, p.waiting, p.ticket = p.waiting, p.handed, taken
	}
}
