package frame

import (
	"encoding/binary"
	"errors"
	"net/netip"
)

// Why Parse refuses a frame.
var (
	ErrNotUDP   = errors.New("not UDP")
	ErrLength   = errors.New("its lengths do not agree")
	ErrFragment = errors.New("an IP fragment")
	ErrChecksum = errors.New("wrong checksum")
)

// A Datagram is what a received frame carries.
type Datagram struct {
	Src, Dst netip.AddrPort
	Payload  []byte // part of the frame, without padding
}

// Parse validates a received Ethernet frame, checksums included, and fills in d.
// It allocates nothing.
func (d *Datagram) Parse(frame []byte) error {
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
		addresses, udp, err = parseIPv4(packet)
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
	unchecked := etherType == etherTypeIPv4 && be.Uint16(udp[6:]) == 0
	if !unchecked && fold(uint64(Sum(addresses))+protocolUDP+uint64(length)+uint64(Sum(udp))) != 0xffff {
		return ErrChecksum
	}
	src, _ := netip.AddrFromSlice(addresses[:len(addresses)/2])
	dst, _ := netip.AddrFromSlice(addresses[len(addresses)/2:])
	d.Src, d.Dst = netip.AddrPortFrom(src, be.Uint16(udp)), netip.AddrPortFrom(dst, be.Uint16(udp[2:]))
	d.Payload = udp[UDPHeader:]
	return nil
}

func parseIPv4(packet []byte) (addresses, udp []byte, err error) {
	if len(packet) < IPv4Header {
		return nil, nil, ErrLength
	}
	header, total := int(packet[0]&0xf)*4, int(binary.BigEndian.Uint16(packet[2:]))
	switch {
	case packet[0]>>4 != 4 || packet[9] != protocolUDP:
		return nil, nil, ErrNotUDP
	case header < IPv4Header || total < header || total > len(packet):
		return nil, nil, ErrLength
	case Sum(packet[:header]) != 0xffff:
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
