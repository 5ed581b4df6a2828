package pcap

import "github.com/google/gopacket/layers"

// maxTunnels is how many tunnels may lie one inside another.
const maxTunnels = 4

const (
	portVXLAN      = 4789
	portVXLANLinux = 8472
	portGeneve     = 6081
	portTZSP       = 37008
)

// An innerFrame is what a tunnel carries.
type innerFrame struct {
	link      linkType
	frame     []byte
	truncated bool // by the switch that mirrored it
}

func isTunnel(protocol layers.IPProtocol) bool {
	return protocol == layers.IPProtocolGRE || protocol == layers.IPProtocolIPv4 || protocol == layers.IPProtocolIPv6
}

func isTunnelPort(port uint16) bool {
	return port == portVXLAN || port == portVXLANLinux || port == portGeneve || port == portTZSP
}

// openTunnel takes the data of a packet whose protocol isTunnel.
func openTunnel(protocol layers.IPProtocol, data []byte) (innerFrame, reason) {
	if protocol != layers.IPProtocolGRE {
		return innerFrame{link: linkRaw, frame: data}, accepted
	}
	const hasChecksum, hasRouting, hasKey, hasSequence, version = 0x8000, 0x4000, 0x2000, 0x1000, 7
	const erspan, erspanIII = 0x88be, 0x22eb
	if len(data) < 4 {
		return innerFrame{}, tooShort
	}
	flags, kind, size := be.Uint16(data), layers.EthernetType(be.Uint16(data[2:])), 4
	for _, flag := range [...]uint16{hasChecksum, hasKey, hasSequence} {
		if flags&flag != 0 {
			size += 4
		}
	}
	link, known := linkOfEtherType(kind)
	switch {
	case flags&(hasRouting|version) != 0:
		return innerFrame{}, notUDP
	case kind == layers.EthernetTypeMPLSUnicast || kind == layers.EthernetTypeMPLSMulticast:
		packet, why := unwrapHeader(data, 2, size)
		return innerFrame{link: linkRaw, frame: packet}, why
	case !known && kind != erspan && kind != erspanIII:
		return innerFrame{}, notUDP
	case len(data) < size:
		return innerFrame{}, tooShort
	case known:
		return innerFrame{link: link, frame: data[size:]}, accepted
	case kind == erspan && flags&hasSequence == 0: // type I has no header
		return innerFrame{link: linkEthernet, frame: data[size:]}, accepted
	}
	return openERSPAN(data[size:], kind == erspanIII)
}

func openERSPAN(data []byte, isTypeIII bool) (innerFrame, reason) {
	const isTruncated, hasSubheader, frameTypeIP = 0x04, 0x01, 2
	link, size := linkEthernet, 8
	if isTypeIII {
		size = 12
		if len(data) >= size {
			size += 8 * int(data[11]&hasSubheader)
			if data[10]>>2&0x1f == frameTypeIP {
				link = linkRaw
			}
		}
	}
	if len(data) < size {
		return innerFrame{}, tooShort
	}
	return innerFrame{link, data[size:], data[2]&isTruncated != 0}, accepted
}

func linkOfEtherType(kind layers.EthernetType) (_ linkType, known bool) {
	if kind == layers.EthernetTypeTransparentEthernetBridging {
		return linkEthernet, true
	}
	return linkRaw, kind == layers.EthernetTypeIPv4 || kind == layers.EthernetTypeIPv6
}

// openUDPTunnel returns no name unless both the port and the header are a tunnel's.
func openUDPTunnel(port uint16, payload []byte) (name string, _ innerFrame) {
	const headerSize, vxlanHasID = 8, 0x08
	if len(payload) <= headerSize {
		return "", innerFrame{}
	}
	switch port {
	case portVXLAN, portVXLANLinux:
		if payload[0]&vxlanHasID != 0 && payload[7] == 0 {
			return "VXLAN", innerFrame{link: linkEthernet, frame: payload[headerSize:]}
		}
	case portGeneve:
		link, known := linkOfEtherType(layers.EthernetType(be.Uint16(payload[2:])))
		if version, options := payload[0]>>6, 4*int(payload[0]&0x3f); known && version == 0 {
			return "Geneve", innerFrame{link: link, frame: after(payload, headerSize+options)}
		}
	case portTZSP:
		const ethernet, wifi = 1, 18
		link, encapsulation := linkEthernet, be.Uint16(payload[2:])
		if encapsulation == wifi {
			link = linkWiFi
		}
		if payload[0] == 1 && payload[1] <= 1 && (encapsulation == ethernet || encapsulation == wifi) {
			return "TZSP", innerFrame{link: link, frame: afterTZSPTags(payload[4:])}
		}
	}
	return "", innerFrame{}
}

func afterTZSPTags(data []byte) []byte {
	const padding, end = 0, 1
	for len(data) >= 2 && data[0] != end {
		if data[0] == padding {
			data = data[1:]
		} else {
			data = after(data, 2+int(data[1]))
		}
	}
	return after(data, 1)
}
