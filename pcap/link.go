package pcap

import (
	"fmt"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

// A linkType is a number from https://www.tcpdump.org/linktypes.html. That of
// gopacket has only 8 bits.
type linkType uint16

const (
	linkNull       linkType = 0
	linkEthernet   linkType = 1
	linkRawOld     linkType = 12 // DLT_RAW, as old programs wrote it
	linkRawOpenBSD linkType = 14
	linkRaw        linkType = 101
	linkLoop       linkType = 108
	linkSLL        linkType = 113
	linkIPv4       linkType = 228
	linkIPv6       linkType = 229
	linkSLL2       linkType = 276
)

var linkNames = map[linkType]string{
	linkNull: "NULL", linkLoop: "LOOP", linkEthernet: "Ethernet", linkSLL: "Linux SLL", linkSLL2: "Linux SLL2",
	linkRaw: "raw IP", linkRawOld: "raw IP", linkRawOpenBSD: "raw IP", linkIPv4: "raw IPv4", linkIPv6: "raw IPv6",
}

func (l linkType) String() string {
	if name, known := linkNames[l]; known {
		return name
	}
	return fmt.Sprintf("link type %d", uint16(l))
}

const (
	ethernetHeaderSize = 14
	etherTypeOldQinQ   = 0x9100
	minEtherType       = 0x0600 // a smaller number is an 802.3 length
)

// unwrap returns the IP packet in a frame, or why there is none.
func unwrap(link linkType, frame []byte) ([]byte, reason) {
	switch link {
	case linkEthernet:
		return unwrapHeader(frame, 12, ethernetHeaderSize)
	case linkSLL:
		return unwrapHeader(frame, 14, 16)
	case linkSLL2:
		return unwrapHeader(frame, 0, 20)
	case linkNull, linkLoop:
		return unwrapLoopback(frame)
	case linkRaw, linkRawOld, linkRawOpenBSD, linkIPv4, linkIPv6:
		return frame, accepted
	}
	return nil, unknownLink
}

func unwrapLoopback(frame []byte) ([]byte, reason) {
	if len(frame) < 4 {
		return nil, tooShort
	}
	var header layers.Loopback
	if header.DecodeFromBytes(frame, gopacket.NilDecodeFeedback) != nil {
		return nil, notUDP
	}
	const familyIPv6Windows = 23
	switch header.Family {
	case layers.ProtocolFamilyIPv4, layers.ProtocolFamilyIPv6BSD, layers.ProtocolFamilyIPv6FreeBSD,
		layers.ProtocolFamilyIPv6Darwin, layers.ProtocolFamilyIPv6Linux, familyIPv6Windows:
		return header.Payload, accepted
	}
	return nil, notUDP
}

// unwrapHeader takes off a header of that size, which has an EtherType at
// typeAt, and then each header that this leads to.
func unwrapHeader(data []byte, typeAt, size int) ([]byte, reason) {
	for len(data) >= size {
		kind := layers.EthernetType(be.Uint16(data[typeAt:]))
		data = data[size:]
		switch kind {
		case layers.EthernetTypeIPv4, layers.EthernetTypeIPv6:
			return data, accepted
		case layers.EthernetTypeDot1Q, layers.EthernetTypeQinQ, etherTypeOldQinQ:
			typeAt, size = 2, 4
		case layers.EthernetTypePPPoESession:
			return unwrapPPPoE(data)
		case layers.EthernetTypeMPLSUnicast, layers.EthernetTypeMPLSMulticast:
			if data = afterLabels(data); len(data) < 2 {
				return nil, tooShort
			}
			// Labels do not say what they carry; its first four bits do (RFC 4385).
			switch version := data[0] >> 4; {
			case version == 4 || version == 6:
				return data, accepted
			case be.Uint16(data) == 0: // a pseudowire's control word, then Ethernet
				typeAt, size = 4+12, 4+ethernetHeaderSize
			default:
				return nil, unknownMPLS
			}
		default:
			const snap = "\xaa\xaa\x03\x00\x00\x00" // an LLC header, before an EtherType
			if seen := min(len(data), len(snap)); kind >= minEtherType || string(data[:seen]) != snap[:seen] {
				return nil, notUDP
			}
			typeAt, size = len(snap), len(snap)+2
		}
	}
	return nil, tooShort
}

func afterLabels(data []byte) []byte {
	const labelSize, bottomOfStack = 4, 1
	for ; len(data) >= labelSize; data = data[labelSize:] {
		if data[2]&bottomOfStack != 0 {
			return data[labelSize:]
		}
	}
	return nil
}

func unwrapPPPoE(data []byte) ([]byte, reason) {
	const headerSize = 6
	if len(data) < headerSize+2 {
		return nil, tooShort
	}
	protocol, packet := layers.PPPType(be.Uint16(data[headerSize:])), data[headerSize+2:]
	if first := data[headerSize]; first&1 != 0 { // compressed to one byte
		protocol, packet = layers.PPPType(first), data[headerSize+1:]
	}
	if protocol != layers.PPPTypeIPv4 && protocol != layers.PPPTypeIPv6 {
		return nil, notUDP
	}
	return packet, accepted
}
