package engine

import (
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// heldPackets has room for a copy of one packet of each flow, which waits there until
// the flow's next packet has gone. It is a copy because the original's memory may be
// refilled or advanced first. Each flow belongs to one worker.
type heldPackets []heldPacket

type heldPacket struct {
	entry  slab.Packet // its sizes, path and flow
	frame  []byte
	origin origin
	held   bool
}

func (h *heldPacket) room() int { return copyRoom(&h.entry) }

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

func (h heldPackets) put(packet *slab.Packet, o origin) {
	h[packet.Flow] = heldPacket{*packet, append(h[packet.Flow].frame[:0], packet.Frame()...), o, true}
}

// hold holds back the worker's next packet.
func (w *worker) hold(packet *slab.Packet, o origin) error {
	err := w.advanceNow(packet)
	w.run.held.put(packet, o)
	return err
}

// release returns a copy of a held packet, for which there must be room.
func (w *worker) release(held *heldPacket) *slab.Packet {
	held.held = false
	return w.copyOf(&held.entry, held.frame)
}

// undoReordering restores the held packets to what they were before the segment's
// packet next, whose turn begins at the batch's packet keep.
func (w *worker) undoReordering(keep, next int) {
	b, base := &w.batch, w.segment.Base.Packets
	for i := next; i < w.next; i++ {
		packet := w.segment.Slab.At(i)
		if w.dealer.owns(packet, base+uint64(i)-w.run.start) && w.run.held[packet.Flow].origin.place == base+uint64(i) {
			w.run.held[packet.Flow].held = false
		}
	}
	for k := keep; k < b.length; k++ {
		if b.effects[k]&reordered != 0 && b.heldOrigins[k].place < base+uint64(next) {
			w.run.held.put(b.packets[k], b.heldOrigins[k])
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
		if unsent&reordered != 0 {
			w.faults.countDrops(oneDrop)
		}
	}
	for flow := range w.run.held {
		if !w.dealer.ownsFlow(uint16(flow)) || !w.run.held[flow].held {
			continue
		}
		if sent, err := w.sendHeldPacket(uint16(flow)); err != nil {
			return err
		} else if !sent {
			w.faults.countDrops(oneDrop)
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
	held := &w.run.held[flow]
	if _, err = w.makeRoomForCopies(held.room()); err == nil {
		w.add(w.release(held), 0, 0)
		err = w.attachCopies()
	}
	if err != nil {
		return false, err
	}
	return w.sendBatch()
}
