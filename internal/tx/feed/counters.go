package feed

import (
	"errors"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// A PacketState follows the sender's opaque bytes in each packet of a stream
// whose counters advance. The send loop keeps its exported fields.
type PacketState struct {
	Passes uint64 // how many the send loop has added to the payload
	// Ticket is a count of its sender's packets. When that many have completed,
	// this one is not in flight.
	Ticket uint64
	Stamp  loop.Stamp // how far it has moved the payload's time
	recipe loop.Recipe
	Skew   int32 // by how many steps a fault has set that time wrong
}

const packetStateBytes = int(unsafe.Sizeof(PacketState{}))

// Counters make each pass continue the counters of the one before.
type Counters struct {
	Plan *loop.Plan
	// Stamp is the one with which the next run begins.
	Stamp loop.Stamp
	// These packets are sent once, before the first pass and after the last.
	Opening, Closing []*slab.Packet

	skewed atomic.Bool
	slab   *slab.Slab // holds those
	offset int        // of the PacketState in a packet's opaque bytes
}

// State is the packet's own state.
func (c *Counters) State(p *slab.Packet) *PacketState {
	return (*PacketState)(unsafe.Add(p.Opaque(), c.offset))
}

// Add moves a packet's counters on, and amends the UDP checksum of a frame. The
// packet must not be in flight.
func (c *Counters) Add(p *slab.Packet, passes uint64) {
	c.Plan.Advance(c.State(p).recipe, p.Head(), checksumOf(p), passes)
}

// Restamp brings a packet to a later stamp. It must not be in flight.
func (c *Counters) Restamp(p *slab.Packet, stamp loop.Stamp) {
	state := c.State(p)
	c.Plan.Restamp(state.recipe, p.Head(), checksumOf(p), state.Stamp, stamp)
	state.Stamp = stamp
}

// checksumOf is nil unless the packet is a frame.
func checksumOf(p *slab.Packet) *[2]byte {
	if p.Headers == 0 {
		return nil
	}
	return (*[2]byte)(unsafe.Add(unsafe.Pointer(p.Data()), -2))
}

// hasBodies reports whether a packet that opens or closes the stream has a body. c may be nil.
func (c *Counters) hasBodies() bool {
	return c != nil && slices.ContainsFunc(slices.Concat(c.Opening, c.Closing), func(p *slab.Packet) bool { return p.BodySize > 0 })
}

// keep lists a packet that opens or closes the stream. It is nil if it did not fit.
func (c *Counters) keep(role loop.Role, packet *slab.Packet) error {
	switch {
	case packet == nil:
		return errors.New("the capture's start and stop packets do not fit in one slab: raise --memory, or choose fewer flows with --match")
	case role == loop.Opening:
		c.Opening = append(c.Opening, packet)
	default:
		c.Closing = append(c.Closing, packet)
	}
	return nil
}
