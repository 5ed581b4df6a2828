package engine

import (
	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// A packet that is held back or corrupted is sent as a copy, from the worker's scratch slab.

// copyRoom is the most that a copy takes there, with its index entry and any padding.
func copyRoom(packet *slab.Packet) int {
	const entryAndPadding = 256 + 4096
	return int(packet.Head) + int(packet.Size) + entryAndPadding
}

// makeRoomForCopies reports whether the scratch slab has so many bytes free. It has not
// if the batch's other copies have filled it.
func (w *worker) makeRoomForCopies(bytes int) (bool, error) {
	scratch := w.feed.Scratch[w.index]
	switch {
	case bytes == 0 || w.copied:
		return scratch.Free() >= bytes, nil
	case scratch.Free() < bytes:
		if err := w.drain(); err != nil {
			return false, err
		}
	case w.sender.Completed().Packets < w.scratchTicket:
		return true, nil
	}
	scratch.Reset()
	return true, nil
}

// copyOf is given a frame whose counters have been advanced. There must be room for it.
func (w *worker) copyOf(entry *slab.Packet, frame []byte) *slab.Packet {
	packet := w.feed.Scratch[w.index].AppendCopy(entry, frame)
	if c := w.feed.Counters; c != nil {
		*c.State(packet) = feed.PacketState{Passes: w.segment.Passes, Stamp: c.Stamp}
	}
	w.copied = true
	return packet
}

// attachCopies readies the packets that the batch has in the scratch slab.
func (w *worker) attachCopies() error {
	if !w.copied {
		return nil
	}
	w.copied, w.scratchTicket = false, w.taken+uint64(w.batch.length)
	return w.backend.Attach(w.feed.Scratch[w.index])
}

// corrupts reports whether the choice is a corruption, and the packet has bytes for it.
func (c *choice) corrupts(packet *slab.Packet, o origin) bool {
	switch c.action {
	case fault.CorruptHeader:
		return o.header > 0
	case fault.CorruptPayload:
		return packet.Size > o.header
	}
	return c.action == fault.Truncate && packet.Size > 1
}

// corruptCopy inverts one bit of a copy, or cuts it short. Its IP and UDP headers are
// right, so that it reaches the receiver.
func (w *worker) corruptCopy(entry *slab.Packet, frame []byte, o origin, c choice) *slab.Packet {
	shape := *entry
	if c.action == fault.Truncate {
		shape.Size = 1 + uint16(c.random%uint64(entry.Size-1))
	}
	packet := w.copyOf(&shape, frame)
	if part := packet.Payload(); c.action != fault.Truncate {
		if c.action == fault.CorruptHeader {
			part = part[:o.header]
		} else {
			part = part[o.header:]
		}
		part[c.random>>3%uint64(len(part))] ^= 1 << (c.random & 7)
	}
	if template := w.paths.At(packet.Path).Template; template != nil && packet.Head > 0 {
		template.Fill(packet.Frame()[:int(packet.Head)+int(packet.Size)], uint16(o.place))
	}
	return packet
}
