package capgen

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/udpreplay/udpreplay/pcap"
)

var be, le = binary.BigEndian, binary.LittleEndian

// IP protocol numbers.
const (
	ICMP = 1
	TCP  = 6
	UDP  = 17
	GRE  = 47
)

// Frame returns a datagram in a plain Ethernet frame.
func Frame(d *pcap.Datagram) []byte { return Ethernet(Packet(d)) }

// Packet returns a datagram in a plain IP packet.
func Packet(d *pcap.Datagram) []byte { return IPOf(d).Packet(Segment(d)) }

// Segment returns a datagram's UDP header, with no checksum, and payload.
func Segment(d *pcap.Datagram) []byte {
	header := be.AppendUint16(be.AppendUint16(nil, d.Src.Port()), d.Dst.Port())
	return append(be.AppendUint16(be.AppendUint16(header, uint16(8+len(d.Payload))), 0), d.Payload...)
}

// CheckedSegment is like Segment, with the checksum.
func CheckedSegment(d *pcap.Datagram) []byte {
	segment := Segment(d)
	sum := UDP + uint64(len(segment))
	covered := slices.Concat(d.Src.Addr().AsSlice(), d.Dst.Addr().AsSlice(), segment, make([]byte, len(segment)%2))
	for word := range slices.Chunk(covered, 2) {
		sum += uint64(be.Uint16(word))
	}
	be.PutUint16(segment[6:], ^uint16(sum%0xffff))
	return segment
}

// IP describes an IPv4 or IPv6 header.
type IP struct {
	Src, Dst netip.Addr
	Protocol uint8
	ID       uint32
	// Options is the number of words of IPv4 options, or of IPv6 extension
	// headers, up to 10. IPv6 fragments have those before the fragment header.
	Options      int
	DontFragment bool
}

// IPOf returns the plain header for a datagram.
func IPOf(d *pcap.Datagram) IP { return IP{Src: d.Src.Addr(), Dst: d.Dst.Addr(), Protocol: UDP} }

// Packet returns an unfragmented packet.
func (h IP) Packet(data []byte) []byte {
	if h.Src.Is4() {
		return h.Fragment(data, 0, false)
	}
	return h.ipv6(h.Protocol, data)
}

// Fragments cuts data into packets that carry size bytes, a multiple of 8.
func (h IP) Fragments(data []byte, size int) [][]byte {
	var packets [][]byte
	for at := 0; at < len(data); at += size {
		end := min(at+size, len(data))
		packets = append(packets, h.Fragment(data[at:end], at, end < len(data)))
	}
	return packets
}

// Fragment returns the packet that carries data from offset on.
func (h IP) Fragment(data []byte, offset int, more bool) []byte {
	if h.Src.Is6() {
		header := be.AppendUint16([]byte{h.Protocol, 0}, uint16(offset)|bitIf(more, 1))
		return h.ipv6(44, append(be.AppendUint32(header, h.ID), data...))
	}
	words := 5 + h.Options
	packet := be.AppendUint16([]byte{0x40 | byte(words), 0}, uint16(4*words+len(data)))
	packet = be.AppendUint16(packet, uint16(h.ID))
	packet = be.AppendUint16(packet, uint16(offset/8)|bitIf(more, 0x2000)|bitIf(h.DontFragment, 0x4000))
	const noOperation = 1
	packet = slices.Concat(packet, []byte{64, h.Protocol, 0, 0}, h.Src.AsSlice(), h.Dst.AsSlice(),
		slices.Repeat([]byte{noOperation}, 4*h.Options))
	var sum uint32
	for word := range slices.Chunk(packet, 2) {
		sum += uint32(be.Uint16(word))
	}
	be.PutUint16(packet[10:], ^uint16(sum%0xffff))
	return append(packet, data...)
}

func (h IP) ipv6(next uint8, data []byte) []byte {
	const hopByHop, routing, authentication, destination = 0, 43, 51, 60
	for i := h.Options - 1; i >= 0; i-- {
		kind := []uint8{hopByHop, destination, routing, authentication, destination}[min(i, 4)]
		header := make([]byte, 16)
		header[0], header[1] = next, 1
		if kind == authentication {
			header[1] = 2 // it counts in other units
		}
		next, data = kind, append(header, data...)
	}
	return slices.Concat(be.AppendUint16([]byte{0x60, 0, 0, 0}, uint16(len(data))), []byte{next, 64},
		h.Src.AsSlice(), h.Dst.AsSlice(), data)
}

func bitIf(set bool, bit uint16) uint16 {
	if set {
		return bit
	}
	return 0
}
