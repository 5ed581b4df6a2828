package slab

import "unsafe"

// A Packet is an index entry. It lives in the slab that holds its frame.
//
// Its payload is a head, which follows the headers and may be changed, and a body, which lies
// apart, is written once and may be shared. A packet that is in one piece is all head.
type Packet struct {
	Time     int64  // since the start of the pass; never less than the previous one's
	Bytes    uint64 // payload bytes of the pass before this packet
	Path     uint32 // where it goes, as an index of the caller's table
	back     uint32 // distance from the payload up to this entry
	Size     uint16 // payload bytes
	Flow     uint16 // equal for packets of one captured source and destination
	BodySize uint16 // how many of those bytes lie apart
	Headers  uint8  // bytes of Ethernet, IP and UDP headers before the payload
	Padding  uint8  // bytes after it
}

const (
	entrySize = int(unsafe.Sizeof(Packet{}))
	// The distance from a body up to the entry stands before the headers, in so many bytes.
	bodyLinkSize = 4
)

// Data is the address of the payload's head.
func (p *Packet) Data() *byte { return (*byte)(unsafe.Add(unsafe.Pointer(p), -int(p.back))) }

// Head is the part of the UDP payload that may be changed.
func (p *Packet) Head() []byte { return unsafe.Slice(p.Data(), p.Size-p.BodySize) }

// Body is the rest of it.
func (p *Packet) Body() []byte {
	if p.BodySize == 0 {
		return nil
	}
	return unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(p), -int(*p.bodyLink()))), p.BodySize)
}

func (p *Packet) bodyLink() *uint32 {
	return (*uint32)(unsafe.Add(unsafe.Pointer(p), -int(p.back)-int(p.Headers)-bodyLinkSize))
}

// Front is the frame without the body: the headers, the head and any padding.
func (p *Packet) Front() []byte {
	start := unsafe.Add(unsafe.Pointer(p), -int(p.back)-int(p.Headers))
	return unsafe.Slice((*byte)(start), int(p.Headers)+int(p.Size-p.BodySize)+int(p.Padding))
}

// AppendPayload appends the whole payload to a buffer.
func (p *Packet) AppendPayload(to []byte) []byte { return append(append(to, p.Head()...), p.Body()...) }

// AppendFrame appends the whole frame to a buffer.
func (p *Packet) AppendFrame(to []byte) []byte { return append(append(to, p.Front()...), p.Body()...) }

// Prefetch reads the payload into the cache, so that its send is not delayed
// by memory. It stops after a jumbo frame's worth, which takes about 1 µs. The
// result only keeps the compiler from dropping the reads.
//
//go:noinline
func (p *Packet) Prefetch() (sum byte) {
	const most = 9000
	for _, part := range [...][]byte{p.Body(), p.Head()} {
		for i := min(len(part), most) - 1; i >= 0; i -= cacheLine {
			sum += part[i]
		}
	}
	return sum
}

// Opaque is the address of the packet's Layout.Opaque bytes, aligned to 8.
// They start out with any content.
func (p *Packet) Opaque() unsafe.Pointer { return unsafe.Add(unsafe.Pointer(p), entrySize) }
