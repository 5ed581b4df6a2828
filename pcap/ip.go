package pcap

import (
	"net/netip"

	"github.com/google/gopacket/layers"
)

const (
	ipv4HeaderSize = 20
	ipv6HeaderSize = 40
	udpHeaderSize  = 8
	maxIPLength    = 1<<16 - 1

	ipv4MoreFragments = 0x2000
	ipv4OffsetMask    = 0x1fff // in units of 8 bytes
)

// An ipPacket is what follows an IP header, and what the header says of it.
type ipPacket struct {
	src, dst netip.Addr
	protocol layers.IPProtocol
	data     []byte // without the link's padding
	length   int    // what data should hold; it may hold less
	// zeroFilled says that data can be extended to that length, with zeros for what was not captured.
	zeroFilled bool

	ttl    uint8
	id     uint32
	offset int // of data in the whole, in bytes
	more   bool
}

func (p *ipPacket) isFragment() bool { return p.more || p.offset != 0 }

// plainHeaderSize is for a link header of the commonest kinds, with IPv4 right after it. It is 0 for any other.
func plainHeaderSize(link linkType, frame []byte) int {
	const ipv4 = uint16(layers.EthernetTypeIPv4)
	switch {
	case len(frame) < sll2HeaderSize:
	case link == linkEthernet && be.Uint16(frame[12:14]) == ipv4:
		return ethernetHeaderSize
	case link == linkSLL && be.Uint16(frame[14:16]) == ipv4:
		return sllHeaderSize
	case link == linkSLL2 && be.Uint16(frame) == ipv4:
		return sll2HeaderSize
	}
	return 0
}

// decodePlain is the direct path for a whole datagram with a bare IPv4 header.
// It leaves any other packet to the general path.
func decodePlain(packet []byte, d *Datagram) bool {
	const ipv4WithoutOptions = 0x45
	if len(packet) <= ipv4HeaderSize+udpHeaderSize {
		return false
	}
	ip, udp := packet[:ipv4HeaderSize], packet[ipv4HeaderSize:]
	length := int(be.Uint16(udp[4:]))
	if ip[0] != ipv4WithoutOptions || layers.IPProtocol(ip[9]) != layers.IPProtocolUDP ||
		be.Uint16(ip[6:])&(ipv4MoreFragments|ipv4OffsetMask) != 0 || isTunnelPort(be.Uint16(udp[2:])) ||
		length < udpHeaderSize || length > len(udp) || ipv4HeaderSize+length > int(be.Uint16(ip[2:])) {
		return false
	}
	d.Src = netip.AddrPortFrom(netip.AddrFrom4([4]byte(ip[12:])), be.Uint16(udp))
	d.Dst = netip.AddrPortFrom(netip.AddrFrom4([4]byte(ip[16:])), be.Uint16(udp[2:]))
	d.Payload = udp[udpHeaderSize:length:length]
	return true
}

// decode fills a zero ipPacket, as far as it gets.
func (p *ipPacket) decode(packet []byte) reason {
	switch {
	case len(packet) == 0:
		return tooShort
	case packet[0]>>4 == 4:
		return p.decodeIPv4(packet)
	case packet[0]>>4 == 6:
		return p.decodeIPv6(packet)
	}
	return malformed
}

func (p *ipPacket) decodeIPv4(packet []byte) reason {
	if len(packet) < ipv4HeaderSize {
		return tooShort
	}
	p.protocol = layers.IPProtocol(packet[9])
	if p.protocol != layers.IPProtocolUDP && p.protocol != layers.IPProtocolAH && !isTunnel(p.protocol) {
		return notUDP
	}
	p.src, p.dst = netip.AddrFrom4([4]byte(packet[12:])), netip.AddrFrom4([4]byte(packet[16:]))
	p.ttl = packet[8]
	flags := be.Uint16(packet[6:])
	p.id, p.offset, p.more = uint32(be.Uint16(packet[4:])), int(flags&ipv4OffsetMask)*8, flags&ipv4MoreFragments != 0
	headerSize, total := int(packet[0]&0xf)*4, int(be.Uint16(packet[2:]))
	if total == 0 && !p.isFragment() { // segmentation offload leaves it to the NIC
		total = maxIPLength
	}
	switch {
	case headerSize < ipv4HeaderSize || total < headerSize || p.offset+total-headerSize > maxIPLength-ipv4HeaderSize:
		return malformed
	case len(packet) < headerSize:
		return tooShort
	}
	p.data, p.length = packet[headerSize:min(total, len(packet))], total-headerSize
	if p.isFragment() {
		return accepted
	}
	return p.skipExtensions()
}

func (p *ipPacket) decodeIPv6(packet []byte) reason {
	if len(packet) < ipv6HeaderSize {
		return tooShort
	}
	p.src, p.dst = netip.AddrFrom16([16]byte(packet[8:])), netip.AddrFrom16([16]byte(packet[24:]))
	p.protocol, p.ttl, p.length = layers.IPProtocol(packet[6]), packet[7], int(be.Uint16(packet[4:]))
	if p.length == 0 { // offload, as in IPv4
		p.length = maxIPLength
	}
	p.data = packet[ipv6HeaderSize:min(ipv6HeaderSize+p.length, len(packet))]
	return p.skipExtensions()
}

// mayLeadToUDP reports whether a protocol is UDP, or a header or tunnel that can precede it.
func mayLeadToUDP(protocol layers.IPProtocol) bool {
	switch protocol {
	case layers.IPProtocolUDP, layers.IPProtocolAH, layers.IPProtocolIPv6HopByHop,
		layers.IPProtocolIPv6Routing, layers.IPProtocolIPv6Destination, layers.IPProtocolIPv6Fragment:
		return true
	}
	return isTunnel(protocol)
}

// skipExtensions moves on to the UDP header, to a tunnel's header, or to the data of a fragment.
func (p *ipPacket) skipExtensions() reason {
	const leastSize = 8
	for p.protocol != layers.IPProtocolUDP && !isTunnel(p.protocol) && !p.isFragment() {
		if !mayLeadToUDP(p.protocol) {
			return notUDP
		} else if len(p.data) < leastSize {
			return tooShort
		}
		size := (int(p.data[1]) + 1) * 8
		switch p.protocol {
		case layers.IPProtocolAH:
			size = (int(p.data[1]) + 2) * 4
		case layers.IPProtocolIPv6Fragment:
			place := be.Uint16(p.data[2:])
			size, p.id, p.offset, p.more = leastSize, be.Uint32(p.data[4:]), int(place&^7), place&1 != 0
		}
		if len(p.data) < size {
			return tooShort
		}
		p.protocol, p.data, p.length = layers.IPProtocol(p.data[0]), p.data[size:], p.length-size
	}
	return accepted
}

// endpoints has the ports only if data begins with them.
func (p *ipPacket) endpoints() (src, dst netip.AddrPort, portsKnown bool) {
	var srcPort, dstPort uint16
	portsKnown = p.protocol == layers.IPProtocolUDP && p.offset == 0 && len(p.data) >= 4
	if portsKnown {
		srcPort, dstPort = be.Uint16(p.data), be.Uint16(p.data[2:])
	}
	return netip.AddrPortFrom(p.src, srcPort), netip.AddrPortFrom(p.dst, dstPort), portsKnown
}

// udpPayload returns as much as was captured, and the true size. It trusts the UDP length:
// real senders give an IP length that is too long. It ignores the checksum, which offload
// leaves unfinished.
func (p *ipPacket) udpPayload() (captured []byte, size int, _ reason) {
	if len(p.data) < udpHeaderSize {
		return nil, 0, tooShort
	}
	length := int(be.Uint16(p.data[4:]))
	if length < udpHeaderSize || length > p.length {
		return nil, 0, malformed
	}
	return p.data[udpHeaderSize:min(length, len(p.data))], length - udpHeaderSize, accepted
}
