package engine

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/feed"
	"github.com/udpreplay/udpreplay/internal/slab"
	"github.com/udpreplay/udpreplay/internal/units"
)

// heldPackets has room for a copy of one packet of each flow, which waits there until
// the flow's next packet has gone. It is a copy because the original's memory may be
// refilled or advanced first. Each flow belongs to one worker.
type heldPackets struct {
	flows      []heldPacket
	frames     []byte // mapped, so that only the part in use takes memory
	frameBytes int    // for each flow
}

type heldPacket struct {
	entry slab.Packet // its sizes, path and flow
	place uint64
	held  bool
}

func newHeldPackets(f *feed.Feed) (*heldPackets, error) {
	const largestFrame = 1<<16 + 128 // the longest payload, and its headers
	flows, frameBytes := f.Flows, f.LargestFrame
	if f.OnePass {
		flows = feed.MaxFlows
	}
	if f.Streamed { // what it will read is not certain
		frameBytes = largestFrame
	}
	frames, err := unix.Mmap(-1, 0, flows*frameBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("reserve %s of addresses for reordering: %w (see `ulimit -v`)", units.Size(int64(flows*frameBytes)), err)
	}
	return &heldPackets{make([]heldPacket, flows), frames, frameBytes}, nil
}

func (h *heldPackets) free() { _ = unix.Munmap(h.frames) }

func (h *heldPackets) has(flow uint16) bool { return h.flows[flow].held }

func (h *heldPackets) frame(flow uint16) []byte {
	return h.frames[int(flow)*h.frameBytes:][:h.frameBytes]
}

func (h *heldPackets) put(packet *slab.Packet, place uint64) {
	h.flows[packet.Flow] = heldPacket{*packet, place, true}
	copy(h.frame(packet.Flow), packet.Frame())
}

// hold holds back the worker's next packet.
func (w *worker) hold(packet *slab.Packet) (err error) {
	if w.feed.Counters != nil {
		err = w.advance([]*slab.Packet{packet}, w.segment.Passes)
	}
	w.held.put(packet, w.played())
	return err
}

// release copies a flow's held packet into the worker's scratch slab, from which a
// sender can read it. It returns nil if the batch's other copies have filled the slab.
func (w *worker) release(flow uint16) (*slab.Packet, error) {
	held, scratch := &w.held.flows[flow], w.feed.Scratch[w.index]
	if !w.copied && w.sender.Completed().Packets >= w.scratchTicket {
		scratch.Reset()
	}
	packet := scratch.AppendCopy(&held.entry, w.held.frame(flow))
	if packet == nil {
		if w.copied {
			return nil, nil
		}
		if err := w.drain(); err != nil {
			return nil, err
		}
		scratch.Reset()
		packet = scratch.AppendCopy(&held.entry, w.held.frame(flow))
	}
	if c := w.feed.Counters; c != nil { // it was advanced when it was held
		*c.State(packet) = feed.PacketState{Passes: w.segment.Passes}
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
		if w.dealer.owns(packet, base+uint64(i)-w.start) && w.held.flows[packet.Flow].place == base+uint64(i) {
			w.held.flows[packet.Flow].held = false
		}
	}
	for k := keep; k < b.length; k++ {
		if b.effects[k].fault() == reordered && b.heldPlaces[k] < base+uint64(next) {
			w.held.put(b.packets[k], b.heldPlaces[k])
		}
	}
}

// sendHeld sends the packets that are still held when the run ends. No packet of
// their flows has overtaken them, so they count as no fault. Those for which a
// stopped run has no time left count as dropped.
func (w *worker) sendHeld() error {
	if w.held == nil {
		return nil
	}
	b := &w.batch
	inTime := b.sent == b.length
	for k := b.sent; k < b.length; k++ {
		if b.effects[k].fault() == reordered {
			w.faults.countDrops(1)
		}
	}
	for number := range w.held.flows {
		if flow := uint16(number); !w.dealer.ownsFlow(flow) || !w.held.has(flow) {
			continue
		} else if inTime = inTime && !w.mustStop(); inTime {
			b.reset(w.next)
			packet, err := w.release(flow)
			if err == nil {
				b.add(packet, w.next, 0, noFault)
				err = w.attachCopies()
			}
			if err == nil {
				inTime, err = w.sendBatch()
			}
			if err != nil {
				return err
			}
		}
		if !inTime {
			w.faults.countDrops(1)
		}
	}
	return nil
}
