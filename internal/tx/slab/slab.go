// Package slab stores packets outside the Go heap, ready to be sent.
//
// A slab is the unit of memory. Frames fill it from the front and their index
// entries from the back, each entry followed by bytes that belong to the sender:
//
//	| headers payload | headers payload | ...  free  ... | entry 1, opaque | entry 0, opaque |
//
// Nothing in a slab has a pointer type: the garbage collector's write barrier
// would take the stale bytes of a recycled slab for pointers.
package slab

import "unsafe"

// A Packet is an index entry. It lives in the slab that holds its frame.
type Packet struct {
	Time  int64  // since the start of the pass; never less than the previous one's
	Bytes uint64 // payload bytes of the pass before this packet
	Path  uint32 // where it goes, as an index of the caller's table
	back  uint32 // distance from the payload up to this entry
	Size  uint16 // payload bytes
	Flow  uint16 // equal for packets whose order must hold
	Head  uint16 // header bytes before the payload
	Tail  uint16 // padding after it
}

const entrySize = int(unsafe.Sizeof(Packet{}))

// Data is the address of the payload.
func (p *Packet) Data() *byte { return (*byte)(unsafe.Add(unsafe.Pointer(p), -int(p.back))) }

// Payload is the UDP payload.
func (p *Packet) Payload() []byte { return unsafe.Slice(p.Data(), p.Size) }

// Frame is the headers, the payload and the padding.
func (p *Packet) Frame() []byte {
	start := unsafe.Add(unsafe.Pointer(p), -int(p.back)-int(p.Head))
	return unsafe.Slice((*byte)(start), int(p.Head)+int(p.Size)+int(p.Tail))
}

// Prefetch reads the payload into the cache, so that its send is not delayed
// by memory. It stops after a jumbo frame's worth, which takes about 1 µs. The
// result only keeps the compiler from dropping the reads.
//
//go:noinline
func (p *Packet) Prefetch() (sum byte) {
	const cacheLine, most = 64, 9000
	payload := p.Payload()
	for i := min(len(payload), most) - 1; i >= 0; i -= cacheLine {
		sum += payload[i]
	}
	return sum
}

// Opaque is the address of the packet's Layout.Opaque bytes, aligned to 8.
// They start out with any content.
func (p *Packet) Opaque() unsafe.Pointer { return unsafe.Add(unsafe.Pointer(p), entrySize) }

// A Layout is what a sender asks of the packets' memory. With the zero Layout
// and no headroom, neighbouring payloads touch, and so form one GSO buffer.
type Layout struct {
	Opaque   int // bytes after each entry, a multiple of 8
	MinFrame int // frames with headers are padded with zeros to this length
	// Boundary, if not 0, is a power of two. A frame that fits between two of its
	// multiples crosses none, and the headers of a longer one cross none.
	Boundary int
	// Staggered leaves a small gap now and then. The kernel copies payloads that touch to
	// places that touch, so without gaps the distance between the two, modulo a page, can
	// stay the same for a whole run. At a distance near 0, AMD's Zen 3 and 4 copy very slowly.
	Staggered bool
}

// With these, in bytes, the gaps of a 3 MiB pass spread that distance over the page.
const staggerInterval, staggerGap = 256 << 10, 320

// Footprint is the memory in bytes that packets with that much payload take,
// when each has headroom bytes of headers and opaque bytes for the sender.
func Footprint(packets, payloadBytes uint64, headroom, opaque int) uint64 {
	return payloadBytes + packets*uint64(entrySize+headroom+opaque)
}

// A Slab holds packets in order. One goroutine fills it; then any may read it.
type Slab struct {
	// Refilled says that it will be filled again, so that frames may come to lie anywhere in it.
	Refilled bool

	memory []byte
	layout Layout
	stride int // from entry to entry
	used   int // frame bytes
	count  int
}

// Len is the number of packets.
func (s *Slab) Len() int { return s.count }

// At returns packet i, which must be below Len.
func (s *Slab) At(i int) *Packet {
	return (*Packet)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(s.memory)), len(s.memory)-(i+1)*s.stride))
}

// Refer fills batch with the packets from first on, which must all exist.
func (s *Slab) Refer(batch []*Packet, first int) {
	// As integers, since the write barrier has no use for addresses outside the heap.
	addresses := unsafe.Slice((*uintptr)(unsafe.Pointer(unsafe.SliceData(batch))), len(batch))
	next, stride := uintptr(unsafe.Pointer(s.At(first))), uintptr(s.stride)
	for ; len(addresses) >= 4; addresses, next = addresses[4:], next-4*stride {
		addresses[0], addresses[1], addresses[2], addresses[3] = next, next-stride, next-2*stride, next-3*stride
	}
	for i := range addresses {
		addresses[i] = next - uintptr(i)*stride
	}
}

// Frames is the part that holds frames. It starts on a page.
func (s *Slab) Frames() []byte { return s.memory[:s.used] }

// Memory is all of the slab: what Frames may cover after a refill.
func (s *Slab) Memory() []byte { return s.memory }

// Free is the number of bytes left for frames and entries.
func (s *Slab) Free() int { return len(s.memory) - s.used - s.count*s.stride }

// Reset empties the slab. No sender may still be reading it.
func (s *Slab) Reset() { s.used, s.count = 0, 0 }

// AppendCopy appends a packet like original, whose headers and payload are at the
// start of frame. It returns nil if the slab is full.
func (s *Slab) AppendCopy(original *Packet, frame []byte) *Packet {
	p := s.Append(int(original.Head), frame[original.Head:][:original.Size])
	if p != nil {
		copy(p.Frame(), frame[:original.Head])
		p.Path, p.Flow = original.Path, original.Flow
	}
	return p
}

// Append copies in a payload of at most 65,535 bytes, with headroom bytes before
// it for the caller to fill. It returns nil if the slab is full.
func (s *Slab) Append(headroom int, payload []byte) *Packet {
	start, length := s.used, headroom+len(payload)
	tail := 0
	if headroom > 0 {
		tail = max(s.layout.MinFrame-length, 0)
	}
	if s.layout.Staggered && start/staggerInterval != (start+length)/staggerInterval {
		start += staggerGap
	}
	if boundary := s.layout.Boundary; boundary != 0 {
		unbroken := length + tail
		if unbroken > boundary {
			unbroken = headroom
		}
		if left := boundary - start&(boundary-1); left < unbroken {
			start += left
		}
	}
	entry := len(s.memory) - (s.count+1)*s.stride
	if start+length+tail > entry {
		return nil
	}
	copy(s.memory[start+headroom:], payload)
	if tail > 0 {
		clear(s.memory[start+length:][:tail])
	}
	p := s.At(s.count)
	*p = Packet{back: uint32(entry - start - headroom), Size: uint16(len(payload)), Head: uint16(headroom), Tail: uint16(tail)}
	s.used = start + length + tail
	s.count++
	return p
}
