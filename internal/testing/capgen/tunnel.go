package capgen

import (
	"net/netip"
	"slices"

	"github.com/udpreplay/udpreplay/pcap"
)

// The headers of the packets that carry a tunnel.
var (
	Outer4 = IP{Src: netip.MustParseAddr("192.0.2.1"), Dst: netip.MustParseAddr("192.0.2.2"), Protocol: GRE}
	Outer6 = IP{Src: netip.MustParseAddr("2001:db8:f::1"), Dst: netip.MustParseAddr("2001:db8:f::2"), Protocol: GRE, Options: 2}
)

// Tunnels are the Links that the reader opens without being asked.
var Tunnels = []Link{
	{"gre", LinkEthernet, func(p []byte) []byte { return Ethernet(Outer4.Packet(InGRE(p))) }},
	{"gre-ethernet", LinkEthernet, func(p []byte) []byte { return Ethernet(Outer6.Packet(gre(0xb000, 0x6558, Ethernet(p)))) }},
	{"erspan-1", LinkEthernet, func(p []byte) []byte { return Ethernet(Outer4.Packet(gre(0, 0x88be, Ethernet(p)))) }},
	{"erspan-2", LinkEthernet, func(p []byte) []byte { return Ethernet(Outer4.Packet(InERSPAN(Ethernet(p), false))) }},
	{"erspan-3", LinkEthernet, func(p []byte) []byte {
		return Ethernet(Outer4.Packet(gre(0x1000, 0x22eb, append(appendWords(nil, be, 0x20000001, 99, 0), Ethernet(p)...))))
	}},
	{"erspan-3-subheader", LinkEthernet, func(p []byte) []byte {
		return Ethernet(Outer4.Packet(gre(0x1000, 0x22eb, append(appendWords(nil, be, 0x20000001, 99, 1, 3<<26, 0), Ethernet(p)...))))
	}},
	{"ip-in-ipv4", LinkEthernet, func(p []byte) []byte { return Ethernet(Outer4.around(p)) }},
	{"ip-in-ipv6", LinkEthernet, func(p []byte) []byte { return Ethernet(Outer6.around(p)) }},
}

// UDPTunnels are the Links that the reader opens with Decap. Each begins with the name that the reader gives it.
var UDPTunnels = []Link{
	{"VXLAN", LinkEthernet, func(p []byte) []byte { return inUDP(4789, []byte{8, 0, 0, 0, 0, 0, 9, 0}, Ethernet(p)) }},
	{"VXLAN on Linux's port", LinkEthernet, func(p []byte) []byte { return inUDP(8472, []byte{8, 0, 0, 0, 0, 0, 9, 0}, Ethernet(p)) }},
	{"Geneve", LinkEthernet, func(p []byte) []byte {
		return inUDP(6081, []byte{2, 0, 0x65, 0x58, 0, 0, 9, 0, 0xff, 1, 1, 1, 0, 0, 0, 0}, Ethernet(p))
	}},
	{"Geneve with IP", LinkEthernet, func(p []byte) []byte {
		return inUDP(6081, append(be.AppendUint16([]byte{0, 0}, etherType(p)), 0, 0, 9, 0), p)
	}},
	{"TZSP", LinkEthernet, func(p []byte) []byte { return inUDP(37008, []byte{1, 0, 0, 1, 0, 41, 2, 1, 1, 1}, Ethernet(p)) }},
	{"TZSP with 802.11", LinkEthernet, func(p []byte) []byte { return inUDP(37008, []byte{1, 0, 0, 18, 1}, WiFi{}.Frame(p)) }},
}

// InGRE puts the shortest GRE header before an IP packet.
func InGRE(packet []byte) []byte { return gre(0, etherType(packet), packet) }

// InERSPAN puts the headers of GRE and ERSPAN II before a frame.
func InERSPAN(frame []byte, truncated bool) []byte {
	return gre(0x1000, 0x88be, append(appendWords(nil, be, 0x10000001|uint32(bitIf(truncated, 0x400)), 0), frame...))
}

func gre(flags, kind uint16, data []byte) []byte {
	header := be.AppendUint16(be.AppendUint16(nil, flags), kind)
	for ; flags != 0; flags &= flags - 1 {
		header = append(header, 0, 0, 0, 7)
	}
	return append(header, data...)
}

func (h IP) around(packet []byte) []byte {
	h.Protocol = byFamily[byte](packet, 4, 41)
	return h.Packet(packet)
}

func inUDP(port uint16, header, frame []byte) []byte {
	return Frame(&pcap.Datagram{Src: netip.AddrPortFrom(Outer4.Src, 50000), Dst: netip.AddrPortFrom(Outer4.Dst, port),
		Payload: slices.Concat(header, frame)})
}
