package pcap

import (
	"bytes"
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
	linkPPP        linkType = 9
	linkRawOld     linkType = 12 // DLT_RAW, as old programs wrote it
	linkRawOpenBSD linkType = 14
	linkSNAP       linkType = 100
	linkRaw        linkType = 101
	linkWiFi       linkType = 105
	linkLoop       linkType = 108
	linkSLL        linkType = 113
	linkRadiotap   linkType = 127
	linkUser2      linkType = 149 // for private use, and macOS uses it for PKTAP
	linkPPI        linkType = 192
	linkERF        linkType = 197
	linkIPv4       linkType = 228
	linkIPv6       linkType = 229
	linkNFLOG      linkType = 239
	linkPKTAP      linkType = 258
	linkMPacket    linkType = 274
	linkSLL2       linkType = 276
)

var linkNames = map[linkType]string{
	linkNull: "NULL", linkLoop: "LOOP", linkEthernet: "Ethernet", linkSLL: "Linux SLL", linkSLL2: "Linux SLL2",
	linkRaw: "raw IP", linkRawOld: "raw IP", linkRawOpenBSD: "raw IP", linkIPv4: "raw IPv4", linkIPv6: "raw IPv6",
	linkSNAP: "LLC/SNAP", linkWiFi: "802.11", linkRadiotap: "802.11 with radiotap", linkPPI: "PPI", linkERF: "ERF",
	linkNFLOG: "NFLOG", linkPKTAP: "PKTAP", linkUser2: "USER2 or PKTAP", linkMPacket: "mPacket", linkPPP: "PPP",
}

func (l linkType) String() string {
	if name, known := linkNames[l]; known {
		return name
	}
	return fmt.Sprintf("link type %d", uint16(l))
}

const (
	ethernetHeaderSize  = 14
	sllHeaderSize       = 16
	sll2HeaderSize      = 20
	etherTypeOldQinQ    = 0x9100
	etherTypeFabricPath = 0x8903
	etherTypeVNTag      = 0x8926
	etherTypeArista     = 0xd28b
	snapHeader          = "\xaa\xaa\x03\x00\x00\x00" // before an EtherType
	minEtherType        = 0x0600                     // a smaller number is an 802.3 length
)

// after returns what follows the first n bytes, if anything does.
func after(data []byte, n int) []byte { return data[min(n, len(data)):] }

// unwrap returns the IP packet in a frame, or why there is none.
func unwrap(link linkType, frame []byte) ([]byte, reason) {
	if link == linkUser2 && isPKTAP(frame) {
		link = linkPKTAP
	}
	if link == linkRadiotap || link == linkPPI || link == linkPKTAP || link == linkERF {
		var why reason
		link, frame, why = unwrapMetadata(link, frame)
		if why != accepted {
			return nil, why
		}
	}
	switch link {
	case linkEthernet:
		return unwrapHeader(frame, 12, ethernetHeaderSize)
	case linkSLL:
		return unwrapHeader(frame, 14, sllHeaderSize)
	case linkSLL2:
		return unwrapHeader(frame, 0, sll2HeaderSize)
	case linkNull, linkLoop:
		return unwrapLoopback(frame)
	case linkRaw, linkRawOld, linkRawOpenBSD, linkIPv4, linkIPv6:
		return frame, accepted
	case linkPPP:
		const hdlcFraming = "\xff\x03"
		return unwrapPPP(bytes.TrimPrefix(frame, []byte(hdlcFraming)))
	case linkSNAP:
		return unwrapSNAP(frame)
	case linkWiFi:
		return unwrapWiFi(frame)
	case linkNFLOG:
		return unwrapNFLOG(frame)
	case linkMPacket:
		return unwrapMPacket(frame)
	}
	return nil, unknownLink
}

// unwrapMetadata takes off a header that the capturing device put before a frame of another link type.
func unwrapMetadata(link linkType, frame []byte) (linkType, []byte, reason) {
	if link == linkERF {
		return erfFrame(frame)
	} else if len(frame) < 12 {
		return link, nil, tooShort
	}
	size, least, inner := int(le.Uint16(frame[2:])), 8, linkWiFi
	switch link {
	case linkPPI:
		inner = linkType(le.Uint32(frame[4:]))
	case linkPKTAP:
		size, least, inner = int(le.Uint32(frame)), 12, linkType(le.Uint32(frame[8:]))
	}
	switch {
	case size < least:
		return link, nil, malformed
	case size > len(frame):
		return link, nil, tooShort
	case link == linkRadiotap && radiotapHasBadFCS(frame[:size]):
		return link, nil, badFCS
	}
	return inner, frame[size:], accepted
}

// isPKTAP reports whether a frame begins with a plausible length and the mark of a packet, or is too short to tell.
func isPKTAP(frame []byte) bool {
	const leastSize, mostSize, packetFollows = 108, 1024, 1
	if len(frame) < 8 {
		return true
	}
	size := le.Uint32(frame)
	return leastSize <= size && size <= mostSize && le.Uint32(frame[4:]) == packetFollows
}

func unwrapNFLOG(frame []byte) ([]byte, reason) {
	const packetHeader, payload, typeMask = 1, 9, 0x3fff
	attributes := after(frame, 4)
	// They are in the capturing host's byte order, and the first has a type below 256.
	order := byteOrder(len(attributes) >= 4 && attributes[2] == 0)
	for len(attributes) >= 4 {
		size, kind := int(order.uint16(attributes)), order.uint16(attributes[2:])&typeMask
		switch {
		case size < 4:
			return nil, malformed
		case kind == payload:
			return attributes[4:min(size, len(attributes))], accepted
		case kind == packetHeader && len(attributes) >= 6:
			protocol := layers.EthernetType(be.Uint16(attributes[4:]))
			if protocol != 0 && protocol != layers.EthernetTypeIPv4 && protocol != layers.EthernetTypeIPv6 {
				return nil, notUDP
			}
		}
		attributes = after(attributes, (size+3)&^3)
	}
	return nil, tooShort
}

// unwrapMPacket takes Ethernet with its preamble (IEEE 802.3br).
func unwrapMPacket(frame []byte) ([]byte, reason) {
	const preamble = 0x55
	for len(frame) > 0 && frame[0] == preamble {
		frame = frame[1:]
	}
	if len(frame) == 0 {
		return nil, tooShort
	}
	switch frame[0] {
	case 0xd5, 0xe6, 0x4c, 0x7f, 0xb3: // the start of a frame
		return unwrapHeader(frame[1:], 12, ethernetHeaderSize)
	case 0x61, 0x52, 0x9e, 0x2a: // the rest of one that was preempted
		return nil, incompleteFragments
	}
	return nil, notUDP
}

// beginsLikeSNAP is also true of data that is too short to tell.
func beginsLikeSNAP(data []byte) bool {
	seen := min(len(data), len(snapHeader))
	return string(data[:seen]) == snapHeader[:seen]
}

func unwrapSNAP(data []byte) ([]byte, reason) {
	if !beginsLikeSNAP(data) {
		return nil, notUDP
	}
	return unwrapHeader(data, len(snapHeader), len(snapHeader)+2)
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
		case etherTypeVNTag:
			typeAt, size = 4, 6
		case etherTypeFabricPath: // a tag, then a whole frame
			typeAt, size = 2+12, 2+ethernetHeaderSize
		case etherTypeArista: // a subtype, a version and a timestamp
			const shortTimestamp = 0x20
			typeAt = 4 + 8
			if len(data) >= 4 && data[3]&0xf0 == shortTimestamp {
				typeAt = 4 + 6
			}
			size = typeAt + 2
		case layers.EthernetTypePPPoESession:
			const pppoeHeaderSize = 6
			return unwrapPPP(after(data, pppoeHeaderSize))
		case layers.EthernetTypeMPLSUnicast, layers.EthernetTypeMPLSMulticast:
			data = afterLabels(data)
			if len(data) < 2 {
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
			if kind >= minEtherType || !beginsLikeSNAP(data) {
				return nil, notUDP
			}
			typeAt, size = len(snapHeader), len(snapHeader)+2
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

func unwrapPPP(data []byte) ([]byte, reason) {
	if len(data) < 2 {
		return nil, tooShort
	}
	protocol, packet := layers.PPPType(be.Uint16(data)), data[2:]
	if first := data[0]; first&1 != 0 { // compressed to one byte
		protocol, packet = layers.PPPType(first), data[1:]
	}
	if protocol != layers.PPPTypeIPv4 && protocol != layers.PPPTypeIPv6 {
		return nil, notUDP
	}
	return packet, accepted
}
