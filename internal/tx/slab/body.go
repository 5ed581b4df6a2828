package slab

import (
	"bytes"
	"unsafe"
)

// All sizes are in bytes.
const (
	page, cacheLine = 4096, 64
	// The fronts of packets with bodies lie together in blocks of this size, so that changing
	// one after another touches little memory.
	frontBlock   = 4 * page
	shortestHead = 64
	// LongestHead is that of a packet with a body. One whose changing bytes reach further stays in one piece.
	LongestHead = 512
)

// HeadSize says where to cut a payload of that size, whose first so many bytes may change. It
// is the whole size if the payload should stay in one piece. Otherwise it is even.
func (l *Layout) HeadSize(size, changing int) int {
	head := (max(changing, shortestHead) + 1) &^ 1
	// A body of whole pages is the cheapest to lend to the kernel.
	if rest := size % page; rest%2 == 0 && rest >= changing && rest > 0 && rest <= LongestHead {
		head = rest
	}
	if l.MinBody == 0 || head > LongestHead || size-head < l.MinBody {
		return size
	}
	return head
}

// AppendApart is like Append, but stores the body apart. With share, a body that equals the
// one before is not stored again.
func (s *Slab) AppendApart(headroom int, head, body []byte, share bool) *Packet {
	if share && s.count > 0 {
		if before := s.At(s.count - 1).Body(); bytes.Equal(before, body) {
			return s.appendFront(headroom, head, before)
		}
	}
	start := roundUp(s.used, cacheLine)
	if aligned := roundUp(start, page); aligned-start <= len(body)/8 {
		start = aligned
	}
	if s.Free() < start-s.used+len(body)+page+frontBlock+s.stride {
		return nil
	}
	s.used = start + copy(s.memory[start:], body)
	return s.appendFront(headroom, head, s.memory[start:s.used])
}

// AppendAgain appends a copy of one of the slab's own packets. The two share any body.
func (s *Slab) AppendAgain(original *Packet) *Packet {
	if original.BodySize == 0 {
		return s.AppendCopy(original, original.Front(), nil)
	}
	p := s.appendFront(int(original.Headers), original.Head(), original.Body())
	if p != nil {
		copy(p.Front(), original.Front())
		p.Path, p.Flow = original.Path, original.Flow
	}
	return p
}

// Footprint is how much AppendAgain takes for a packet, without any padding to a boundary.
func (s *Slab) Footprint(p *Packet) int { return s.stride + bodyLinkSize + len(p.Front()) }

// appendFront is given a body that lies in the slab.
func (s *Slab) appendFront(headroom int, head, body []byte) *Packet {
	length := roundUp(bodyLinkSize+headroom+len(head), bodyLinkSize)
	if s.nextFront+length > s.frontsEnd {
		start := roundUp(s.used, page)
		if s.Free() < start-s.used+frontBlock+s.stride {
			return nil
		}
		s.nextFront, s.frontsEnd, s.used = start, start+frontBlock, start+frontBlock
	} else if s.Free() < s.stride {
		return nil
	}
	p := s.addEntry(s.nextFront+bodyLinkSize, headroom, len(head)+len(body))
	p.BodySize = uint16(len(body))
	*p.bodyLink() = uint32(uintptr(unsafe.Pointer(p)) - uintptr(unsafe.Pointer(&body[0])))
	copy(p.Head(), head)
	s.nextFront += length
	return p
}

func roundUp(n, powerOfTwo int) int { return (n + powerOfTwo - 1) &^ (powerOfTwo - 1) }
