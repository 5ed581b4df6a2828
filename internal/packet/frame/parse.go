package frame

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/udpreplay/udpreplay/internal/packet/checksum"

	"github.com/udpreplay/udpreplay/pcap"
)

// Why Parse refuses a frame.
var (
	ErrNotUDP   = errors.New("not UDP")
	ErrLength   = errors.New("its lengths do not agree")
	ErrFragment = errors.New("an IP fragment")
	ErrChecksum = errors.New("wrong checksum")
)

// Parse validates a received Ethernet frame, and fills in the addresses and the payload
// of d, which is part of the frame. It verifies the checksums unless a card has done so.
// It allocates nothing.
func Parse(d *pcap.Datagram, frame []byte, verified bool) error {
	if verified && parsePlain(d, frame) {
		return nil
	}
	be := binary.BigEndian
	if len(frame) < EthernetHeader {
		return ErrLength
	}
	etherType, packet := be.Uint16(frame[12:]), frame[EthernetHeader:]
	for etherType == 0x8100 || etherType == 0x88a8 {
		if len(packet) < TagHeader {
			return ErrLength
		}
		etherType, packet = be.Uint16(packet[2:]), packet[TagHeader:]
	}
	var addresses, udp []byte
	err := ErrNotUDP
	switch etherType {
	case etherTypeIPv4:
		addresses, udp, err = parseIPv4(packet, verified)
	case etherTypeIPv6:
		addresses, udp, err = parseIPv6(packet)
	}
	if err != nil {
		return err
	}
	if len(udp) < UDPHeader {
		return ErrLength
	}
	length := int(be.Uint16(udp[4:]))
	if length < UDPHeader || length > len(udp) {
		return ErrLength
	}
	udp = udp[:length]
	switch absent := be.Uint16(udp[6:]) == 0; {
	case absent && etherType == etherTypeIPv6: // only IPv4 may do without
		return ErrChecksum
	case !absent && !verified && checksum.Fold(uint64(Sum(addresses))+protocolUDP+uint64(length)+uint64(Sum(udp))) != 0xffff:
		return ErrChecksum
	}
	if etherType == etherTypeIPv4 {
		d.Src = netip.AddrPortFrom(netip.AddrFrom4([4]byte(addresses)), be.Uint16(udp))
		d.Dst = netip.AddrPortFrom(netip.AddrFrom4([4]byte(addresses[4:])), be.Uint16(udp[2:]))
	} else {
		d.Src = netip.AddrPortFrom(netip.AddrFrom16([16]byte(addresses)), be.Uint16(udp))
		d.Dst = netip.AddrPortFrom(netip.AddrFrom16([16]byte(addresses[16:])), be.Uint16(udp[2:]))
	}
	d.Payload = udp[UDPHeader:]
	return nil
}

// parsePlain is the short way for the usual frame: a whole UDP datagram in IPv4,
// with no tag and no options. It reports whether the frame is one.
func parsePlain(d *pcap.Datagram, frame []byte) bool {
	const headers = EthernetHeader + IPv4Header + UDPHeader
	if len(frame) < headers {
		return false
	}
	be, h := binary.BigEndian, (*[headers]byte)(frame)
	length := int(be.Uint16(h[38:]))
	if be.Uint16(h[12:]) != etherTypeIPv4 || h[14] != 0x45 || be.Uint16(h[20:])&(dontFragment-1) != 0 || h[23] != protocolUDP ||
		int(be.Uint16(h[16:])) != IPv4Header+length || length < UDPHeader || length-UDPHeader > len(frame)-headers {
		return false
	}
	d.Src = netip.AddrPortFrom(netip.AddrFrom4([4]byte(h[26:])), be.Uint16(h[34:]))
	d.Dst = netip.AddrPortFrom(netip.AddrFrom4([4]byte(h[30:])), be.Uint16(h[36:]))
	d.Payload = frame[headers : headers+length-UDPHeader]
	return true
}

func parseIPv4(packet []byte, verified bool) (addresses, udp []byte, err error) {
	if len(packet) < IPv4Header {
		return nil, nil, ErrLength
	}
	header, total := int(packet[0]&0xf)*4, int(binary.BigEndian.Uint16(packet[2:]))
	switch {
	case packet[0]>>4 != 4 || packet[9] != protocolUDP:
		return nil, nil, ErrNotUDP
	case header < IPv4Header || total < header || total > len(packet):
		return nil, nil, ErrLength
	case !verified && Sum(packet[:header]) != 0xffff:
		return nil, nil, ErrChecksum
	case binary.BigEndian.Uint16(packet[6:])&(dontFragment-1) != 0: // more fragments, or an offset
		return nil, nil, ErrFragment
	}
	return packet[12:20], packet[header:total], nil
}

func parseIPv6(packet []byte) (addresses, udp []byte, err error) {
	const hopByHop, fragment, destinationOptions = 0, 44, 60
	if len(packet) < IPv6Header {
		return nil, nil, ErrLength
	}
	if packet[0]>>4 != 6 {
		return nil, nil, ErrNotUDP
	}
	total := IPv6Header + int(binary.BigEndian.Uint16(packet[4:]))
	if total > len(packet) {
		return nil, nil, ErrLength
	}
	next, rest := packet[6], packet[IPv6Header:total]
	for next == hopByHop || next == destinationOptions {
		if len(rest) < 8 || len(rest) < 8+8*int(rest[1]) {
			return nil, nil, ErrLength
		}
		next, rest = rest[0], rest[8+8*int(rest[1]):]
	}
	switch next {
	case protocolUDP:
		return packet[8:IPv6Header], rest, nil
	case fragment:
		return nil, nil, ErrFragment
	}
	return nil, nil, ErrNotUDP
}
