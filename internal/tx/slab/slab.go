// Package slab stores packets outside the Go heap, ready to be sent.
//
// A slab is the unit of memory. Frames fill it from the front and their index
// entries from the back, each entry followed by bytes that belong to the sender:
//
//	| headers payload | headers payload | ...  free  ... | entry 1, opaque | entry 0, opaque |
//
// Among the frames may lie bodies, and blocks with the fronts of their packets.
//
// Nothing in a slab has a pointer type: the garbage collector's write barrier
// would take the stale bytes of a recycled slab for pointers.
package slab

import "unsafe"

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
	// MinBody is the smallest body that is worth storing apart, or 0 if the sender cannot gather one.
	MinBody int
}

// With these, in bytes, the gaps of a 3 MiB pass spread that distance over the page.
const staggerInterval, staggerGap = 256 << 10, 320

// Footprint is the memory in bytes that packets take, if their frames have so many in all, and each has opaque bytes for the sender.
func Footprint(packets, frameBytes uint64, opaque int) uint64 {
	return frameBytes + packets*uint64(entrySize+opaque)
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
	// The next front of a packet with a body goes into this part of the frames.
	nextFront, frontsEnd int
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
func (s *Slab) Reset() { s.used, s.count, s.nextFront, s.frontsEnd = 0, 0, 0, 0 }

// AppendCopy appends a packet like original, in one piece. Its frame is as much of front and then
// body as original's size takes. It returns nil if the slab is full.
func (s *Slab) AppendCopy(original *Packet, front, body []byte) *Packet {
	p := s.reserve(int(original.Headers), int(original.Size))
	if p != nil {
		frame := p.Front()[:int(p.Headers)+int(p.Size)]
		copy(frame[copy(frame, front):], body)
		p.Path, p.Flow = original.Path, original.Flow
	}
	return p
}

// Append copies in a payload of at most 65,535 bytes, with headroom bytes before
// it for the caller to fill. It returns nil if the slab is full.
func (s *Slab) Append(headroom int, payload []byte) *Packet {
	p := s.reserve(headroom, len(payload))
	if p != nil {
		copy(p.Head(), payload)
	}
	return p
}

// reserve appends a packet in one piece, and writes only its padding.
func (s *Slab) reserve(headroom, size int) *Packet {
	start, length := s.used, headroom+size
	padding := 0
	if headroom > 0 {
		padding = max(s.layout.MinFrame-length, 0)
	}
	if s.layout.Staggered && start/staggerInterval != (start+length)/staggerInterval {
		start += staggerGap
	}
	if boundary := s.layout.Boundary; boundary != 0 {
		unbroken := length + padding
		if unbroken > boundary {
			unbroken = headroom
		}
		if left := boundary - start&(boundary-1); left < unbroken {
			start += left
		}
	}
	if start+length+padding > len(s.memory)-(s.count+1)*s.stride {
		return nil
	}
	p := s.addEntry(start, headroom, size)
	if padding > 0 {
		p.Padding = uint8(padding)
		clear(s.memory[start+length:][:padding])
	}
	s.used = start + length + padding
	return p
}

// addEntry is given the offset of the packet's headers. There must be room for it.
func (s *Slab) addEntry(start, headroom, size int) *Packet {
	p, entry := s.At(s.count), len(s.memory)-(s.count+1)*s.stride
	*p = Packet{back: uint32(entry - start - headroom), Size: uint16(size), Headers: uint8(headroom)}
	s.count++
	return p
}
