package capgen

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
)

// LinkEthernet is the link type of Ethernet and Frame.
const LinkEthernet = 1

// PseudowireLabel is the MPLS label under which Links carries Ethernet.
const PseudowireLabel = 17

// A Link is one way to wrap an IP packet.
type Link struct {
	Name string
	Type uint16
	Wrap func(packet []byte) []byte
}

// Links lists the wrappings that fit both IPv4 and IPv6.
var Links = slices.Concat(wiredLinks, wifiLinks, Tunnels)

var wiredLinks = []Link{
	{"ethernet", LinkEthernet, Ethernet},
	{"fcs", LinkEthernet, func(p []byte) []byte { return withFCS(Ethernet(p)) }},
	{"vlan", LinkEthernet, func(p []byte) []byte { return EthernetOf(0x8100, tag(etherType(p), p)) }},
	{"stacked-vlans", LinkEthernet, func(p []byte) []byte {
		return EthernetOf(0x9100, tag(0x88a8, tag(0x8100, tag(etherType(p), p))))
	}},
	{"mpls", LinkEthernet, func(p []byte) []byte { return EthernetOf(0x8847, labels(16, p)) }},
	{"mpls-pseudowire", LinkEthernet, func(p []byte) []byte {
		return EthernetOf(0x8847, labels(PseudowireLabel, append(make([]byte, 4), Ethernet(p)...)))
	}},
	{"pppoe", LinkEthernet, func(p []byte) []byte {
		header := be.AppendUint16([]byte{0x11, 0, 0, 1}, uint16(len(p)+2))
		return EthernetOf(0x8864, slices.Concat(header, []byte{0, byFamily[byte](p, 0x21, 0x57)}, p))
	}},
	{"snap", LinkEthernet, func(p []byte) []byte { return EthernetOf(uint16(min(len(p)+8, 1500)), snap(p)) }},
	{"vn-tag", LinkEthernet, func(p []byte) []byte {
		return EthernetOf(0x8926, append([]byte{0, 1}, tag(0x8100, tag(etherType(p), p))...))
	}},
	{"fabricpath", LinkEthernet, func(p []byte) []byte {
		return EthernetOf(0x8903, append([]byte{0, 0x60}, withFCS(Ethernet(p))...))
	}},
	{"arista-64", LinkEthernet, func(p []byte) []byte { return arista(0x10, 8, p) }},
	{"arista-48", LinkEthernet, func(p []byte) []byte { return arista(0x120, 6, p) }},
	{"nflog", 239, func(p []byte) []byte { return nflog(le, p) }},
	{"nflog-big-endian", 239, func(p []byte) []byte { return nflog(be, p) }},
	{"pktap", 258, pktap},
	{"pktap-as-user2", 149, pktap},
	{"ppp", 9, func(p []byte) []byte { return append([]byte{0xff, 3, 0, byFamily[byte](p, 0x21, 0x57)}, p...) }},
	{"ppp-compressed", 9, func(p []byte) []byte { return append([]byte{byFamily[byte](p, 0x21, 0x57)}, p...) }},
	{"mpacket", 274, func(p []byte) []byte {
		return append([]byte("\x55\x55\x55\x55\x55\x55\x55\xd5"), withFCS(Ethernet(p))...)
	}},
	{"erf", 197, func(p []byte) []byte { return ERF{Extensions: 2}.Append(nil, Record{Time: Start, Frame: Ethernet(p)}) }},
	{"sll", 113, func(p []byte) []byte {
		return append(be.AppendUint16([]byte{0, 0, 0, 1, 0, 6, 2, 0, 0, 0, 0, 1, 0, 0}, etherType(p)), p...)
	}},
	{"sll2", 276, func(p []byte) []byte {
		return slices.Concat(be.AppendUint16(nil, etherType(p)), []byte{0, 0, 0, 0, 0, 2, 0, 1, 0, 6, 2, 0, 0, 0, 0, 1, 0, 0}, p)
	}},
	{"null", 0, func(p []byte) []byte { return append([]byte{byFamily[byte](p, 2, 30), 0, 0, 0}, p...) }},
	{"null-big-endian", 0, func(p []byte) []byte { return append([]byte{0, 0, 0, byFamily[byte](p, 2, 28)}, p...) }},
	{"loop", 108, func(p []byte) []byte { return append([]byte{0, 0, 0, byFamily[byte](p, 2, 24)}, p...) }},
	{"raw", 101, slices.Clone[[]byte]},
}

// Ethernet wraps an IP packet.
func Ethernet(packet []byte) []byte { return EthernetOf(etherType(packet), packet) }

// EthernetOf wraps anything, and pads it to the shortest frame.
func EthernetOf(etherType uint16, data []byte) []byte {
	header := be.AppendUint16([]byte{2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1}, etherType)
	return slices.Concat(header, data, make([]byte, max(46-len(data), 0)))
}

func withFCS(frame []byte) []byte { return le.AppendUint32(frame, crc32.ChecksumIEEE(frame)) }

func snap(packet []byte) []byte {
	return append(be.AppendUint16([]byte{0xaa, 0xaa, 3, 0, 0, 0}, etherType(packet)), packet...)
}

func pktap(packet []byte) []byte {
	return slices.Concat(appendWords(nil, le, 108, 1, LinkEthernet), make([]byte, 96), Ethernet(packet))
}

func arista(version uint16, timestampSize int, packet []byte) []byte {
	header := append(be.AppendUint16([]byte{0, 1}, version), make([]byte, timestampSize)...)
	return EthernetOf(0xd28b, append(be.AppendUint16(header, etherType(packet)), packet...))
}

func nflog(order binary.AppendByteOrder, packet []byte) []byte {
	const packetHeader, prefix, payload = 1, 10, 9
	attribute := func(kind uint16, value []byte) []byte {
		return padded(append(order.AppendUint16(order.AppendUint16(nil, uint16(4+len(value))), kind), value...))
	}
	return slices.Concat([]byte{byFamily[byte](packet, 2, 10), 0, 0, 5},
		attribute(packetHeader, append(be.AppendUint16(nil, etherType(packet)), 1, 0)),
		attribute(prefix, []byte("input\x00")), attribute(payload, packet))
}

func byFamily[T byte | uint16](packet []byte, ipv4, ipv6 T) T {
	if packet[0]>>4 == 4 {
		return ipv4
	}
	return ipv6
}

func etherType(packet []byte) uint16 { return byFamily[uint16](packet, 0x0800, 0x86dd) }

func tag(inner uint16, data []byte) []byte {
	return append(be.AppendUint16([]byte{0, 42}, inner), data...)
}

func labels(bottom uint32, data []byte) []byte {
	const outer, isBottom, ttl = 1000, 1 << 8, 64
	return append(appendWords(nil, be, outer<<12|ttl, bottom<<12|isBottom|ttl), data...)
}
