package engine

import (
	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// A copier owns a worker's scratch slab. A packet that is held back or corrupted is sent from
// there, since its own memory may be refilled or advanced first.
type copier struct {
	slab     *slab.Slab
	backend  send.Backend
	paths    *send.Paths
	outlet   *outlet
	advancer *advancer

	ticket uint64 // how many packets must have completed before the slab is free
	inUse  bool   // the batch being prepared has packets in it
}

// copyRoom is the most that a copy takes, with its index entry and any padding.
func copyRoom(packet *slab.Packet) int {
	const entryAndPadding = 256 + 4096
	return int(packet.Headers) + int(packet.Size) + entryAndPadding
}

// makeRoom reports whether so many bytes are free. They are not if the batch's other
// copies have filled the slab.
func (c *copier) makeRoom(bytes int) (bool, error) {
	switch {
	case bytes == 0 || c.inUse:
		return c.slab.Free() >= bytes, nil
	case c.slab.Free() < bytes:
		if err := c.outlet.drain(); err != nil {
			return false, err
		}
	case c.outlet.completed() < c.ticket:
		return true, nil
	}
	c.slab.Reset()
	return true, nil
}

// copy is given a frame whose counters have been advanced. There must be room for it.
func (c *copier) copy(entry *slab.Packet, front, body []byte, passes uint64) *slab.Packet {
	packet := c.slab.AppendCopy(entry, front, body)
	c.advancer.exempt(packet, passes)
	c.inUse = true
	return packet
}

// corrupt is like copy, but spoils the payload. The IP and UDP headers are right, so that
// the packet reaches the receiver.
func (c *copier) corrupt(entry *slab.Packet, front, body []byte, passes uint64, from origin, choice fault.Choice) *slab.Packet {
	shape := *entry
	shape.Size = uint16(choice.Length(int(entry.Size)))
	packet := c.copy(&shape, front, body, passes)
	choice.FlipBit(packet.Head(), int(from.header))
	if template := c.paths.At(packet.Path).Template; template != nil && packet.Headers > 0 {
		template.Fill(packet.Front()[:int(packet.Headers)+int(packet.Size)], uint16(from.place))
	}
	return packet
}

// attach readies the copies in a batch of that length.
func (c *copier) attach(length int) error {
	if !c.inUse {
		return nil
	}
	c.inUse, c.ticket = false, c.outlet.taken+uint64(length)
	return c.backend.Attach(c.slab)
}

// heldPackets has room for a copy of one packet of each flow, which waits there until the
// worker's next packet of that flow has gone.
type heldPackets []heldPacket

type heldPacket struct {
	entry  slab.Packet // its sizes, path and flow
	frame  []byte
	origin origin
	held   bool
}

// newHeldPackets makes room for the flows that are known, up to a limit. Any other flow
// gets its room when it first holds a packet: the one allocation that a run can make.
func newHeldPackets(f *feed.Feed, workers int) heldPackets {
	const mostBytes = 16 << 20 // in all workers
	held := make(heldPackets, f.Flows)
	if !f.Kind.KnowsTotals() {
		held = make(heldPackets, feed.MaxFlows)
	}
	flows := min(f.Flows, mostBytes/workers/f.LargestFrame)
	frames := make([]byte, flows*f.LargestFrame)
	for i := range flows {
		held[i].frame = frames[i*f.LargestFrame:][:0:f.LargestFrame]
	}
	return held
}

// of is nil unless a packet of that flow is held.
func (h heldPackets) of(flow uint16) *heldPacket {
	if h == nil || !h[flow].held {
		return nil
	}
	return &h[flow]
}

func (h heldPackets) put(packet *slab.Packet, from origin) {
	h[packet.Flow] = heldPacket{*packet, packet.AppendFrame(h[packet.Flow].frame[:0]), from, true}
}
