package engine

import (
	"github.com/udpreplay/udpreplay/internal/feed"
	"github.com/udpreplay/udpreplay/internal/slab"
)

// heldPackets has room for a copy of one packet of each flow, which waits there until
// the flow's next packet has gone. It is a copy because the original's memory may be
// refilled or advanced first. Each flow belongs to one worker.
type heldPackets []heldPacket

type heldPacket struct {
	entry slab.Packet // its sizes, path and flow
	frame []byte
	place uint64
	held  bool
}

// newHeldPackets makes room for the flows that are known, up to a limit. Any other flow
// gets its room when it first holds a packet: the one allocation that a run can make.
func newHeldPackets(f *feed.Feed) heldPackets {
	const mostBytes = 16 << 20
	held := make(heldPackets, f.Flows)
	if f.OnePass {
		held = make(heldPackets, feed.MaxFlows)
	}
	flows := min(f.Flows, mostBytes/f.LargestFrame)
	frames := make([]byte, flows*f.LargestFrame)
	for i := range flows {
		held[i].frame = frames[i*f.LargestFrame:][:0:f.LargestFrame]
	}
	return held
}

func (h heldPackets) put(packet *slab.Packet, place uint64) {
	h[packet.Flow] = heldPacket{*packet, append(h[packet.Flow].frame[:0], packet.Frame()...), place, true}
}

// hold holds back the worker's next packet.
func (w *worker) hold(packet *slab.Packet) (err error) {
	if w.feed.Counters != nil {
		err = w.advance([]*slab.Packet{packet}, w.segment.Passes)
	}
	w.run.held.put(packet, w.played())
	return err
}

// release copies a flow's held packet into the worker's scratch slab, from which a
// sender can read it. It returns nil if the batch's other copies have filled the slab.
func (w *worker) release(flow uint16) (*slab.Packet, error) {
	held, scratch := &w.run.held[flow], w.feed.Scratch[w.index]
	if !w.copied && w.sender.Completed().Packets >= w.scratchTicket {
		scratch.Reset()
	}
	packet := scratch.AppendCopy(&held.entry, held.frame)
	if packet == nil {
		if w.copied {
			return nil, nil
		}
		if err := w.drain(); err != nil {
			return nil, err
		}
		scratch.Reset()
		packet = scratch.AppendCopy(&held.entry, held.frame)
	}
	if c := w.feed.Counters; c != nil { // it was advanced when it was held
		*c.State(packet) = feed.PacketState{Passes: w.segment.Passes, Stamp: c.Stamp}
	}
	w.copied, held.held = true, false
	return packet, nil
}

// attachCopies readies the packets that the batch has in the scratch slab.
func (w *worker) attachCopies() error {
	if !w.copied {
		return nil
	}
	w.copied, w.scratchTicket = false, w.taken+uint64(w.batch.length)
	return w.backend.Attach(w.feed.Scratch[w.index])
}

// undoReordering restores the held packets to what they were before the segment's
// packet next, whose turn begins at the batch's packet keep.
func (w *worker) undoReordering(keep, next int) {
	b, base := &w.batch, w.segment.Base.Packets
	for i := next; i < w.next; i++ {
		packet := w.segment.Slab.At(i)
		if w.dealer.owns(packet, base+uint64(i)-w.run.start) && w.run.held[packet.Flow].place == base+uint64(i) {
			w.run.held[packet.Flow].held = false
		}
	}
	for k := keep; k < b.length; k++ {
		if b.effects[k].fault() == reordered && b.heldPlaces[k] < base+uint64(next) {
			w.run.held.put(b.packets[k], b.heldPlaces[k])
		}
	}
}

// sendHeld sends the packets that are still held when the run ends. No packet of
// their flows has overtaken them, so they count as no fault. Those for which a
// stopped run has no time left count as dropped.
func (w *worker) sendHeld() error {
	if w.run.held == nil {
		return nil
	}
	b := &w.batch
	for _, unsent := range b.effects[b.sent:b.length] {
		if unsent.fault() == reordered {
			w.faults.countDrops(1)
		}
	}
	for flow := range w.run.held {
		if !w.dealer.ownsFlow(uint16(flow)) || !w.run.held[flow].held {
			continue
		}
		if sent, err := w.sendHeldPacket(uint16(flow)); err != nil {
			return err
		} else if !sent {
			w.faults.countDrops(1)
		}
	}
	return nil
}

// sendHeldPacket reports whether there was time to send it.
func (w *worker) sendHeldPacket(flow uint16) (sent bool, err error) {
	if w.mustStop() {
		return false, nil
	}
	w.batch.reset(w.next)
	packet, err := w.release(flow)
	if err == nil {
		w.batch.add(packet, w.next, 0, noFault)
		err = w.attachCopies()
	}
	if err != nil {
		return false, err
	}
	return w.sendBatch()
}
