// Package frame builds and checks Ethernet, VLAN, IP and UDP headers.
package frame

import (
	"encoding/binary"
	"net/netip"

	"github.com/udpreplay/udpreplay/internal/packet/checksum"
)

// Sizes in bytes.
const (
	EthernetHeader = 14
	TagHeader      = 4
	IPv4Header     = 20
	IPv6Header     = 40
	UDPHeader      = 8
	// MinLength is the shortest frame, without its FCS. Shorter ones are padded.
	MinLength = 60
	// WireOverhead is what a frame takes on the wire beyond its bytes: FCS,
	// preamble and the gap after it.
	WireOverhead = 4 + 8 + 12
)

const (
	etherTypeIPv4 = 0x0800
	etherTypeIPv6 = 0x86dd
	protocolUDP   = 17
	dontFragment  = 0x4000
)

// A MAC is an Ethernet address.
type MAC = [6]byte

// A Tag is one VLAN tag.
type Tag struct {
	Protocol uint16 // 0x8100 or 0x88a8
	ID       uint16
}

// A Flow is the source and destination that a series of datagrams share.
type Flow struct{ Src, Dst netip.AddrPort }

// Headers describes all that the frames of one path have in common.
type Headers struct {
	SrcMAC, DstMAC MAC
	Tags           []Tag // outermost first
	Flow                 // of one family
	TTL, TOS       uint8
}

// A Template writes the headers of one path's frames.
type Template struct {
	header        []byte // lengths, IP id and checksums are zero
	ip            int    // offset of the IP header
	ipv4          bool
	ipSum, udpSum uint64 // over the fields that never change
}

// NewTemplate prepares h for many frames.
func NewTemplate(h Headers) *Template {
	be := binary.BigEndian
	header := append(append(make([]byte, 0, 72), h.DstMAC[:]...), h.SrcMAC[:]...)
	for _, tag := range h.Tags {
		header = be.AppendUint16(be.AppendUint16(header, tag.Protocol), tag.ID)
	}
	t := &Template{ip: len(header) + 2, ipv4: h.Dst.Addr().Is4()}
	if t.ipv4 {
		header = be.AppendUint16(header, etherTypeIPv4)
		header = append(header, 0x45, h.TOS, 0, 0, 0, 0, dontFragment>>8, 0, h.TTL, protocolUDP, 0, 0)
	} else {
		header = be.AppendUint16(header, etherTypeIPv6)
		header = append(header, 0x60|h.TOS>>4, h.TOS<<4, 0, 0, 0, 0, protocolUDP, h.TTL)
	}
	addresses := len(header)
	header = append(append(header, h.Src.Addr().AsSlice()...), h.Dst.Addr().AsSlice()...)
	t.ipSum = uint64(Sum(header[t.ip:]))
	header = be.AppendUint16(be.AppendUint16(header, h.Src.Port()), h.Dst.Port())
	t.udpSum = uint64(Sum(header[addresses:])) + protocolUDP
	t.header = append(header, 0, 0, 0, 0)
	return t
}

// Len is the number of bytes before the payload.
func (t *Template) Len() int { return len(t.header) }

// Fill writes the headers at the start of frame, whose remainder must be the
// payload, unpadded. id is the IPv4 identification.
func (t *Template) Fill(frame []byte, id uint16) { t.FillApart(frame, nil, id) }

// FillApart is Fill for a frame whose payload goes on in a body, after a part of even length.
func (t *Template) FillApart(frame, body []byte, id uint16) {
	be := binary.BigEndian
	payload := frame[copy(frame, t.header):]
	udpLength := uint16(UDPHeader + len(payload) + len(body))
	ip := frame[t.ip:]
	if t.ipv4 {
		be.PutUint16(ip[2:], IPv4Header+udpLength)
		be.PutUint16(ip[4:], id)
		be.PutUint16(ip[10:], ^checksum.Fold(t.ipSum+IPv4Header+uint64(udpLength)+uint64(id)))
	} else {
		be.PutUint16(ip[4:], udpLength)
	}
	udp := frame[len(t.header)-UDPHeader:]
	be.PutUint16(udp[4:], udpLength)
	putUDPChecksum(udp[6:], t.udpSum+2*uint64(udpLength)+uint64(Sum(payload))+uint64(Sum(body)))
}

// IPOverhead is the size of the IP and UDP headers before a payload for dst.
func IPOverhead(dst netip.Addr) int {
	if dst.Is4() {
		return IPv4Header + UDPHeader
	}
	return IPv6Header + UDPHeader
}

// MaxPayload is the largest payload that a datagram to dst can hold.
func MaxPayload(dst netip.Addr) int {
	if dst.Is4() {
		return 65535 - IPv4Header - UDPHeader
	}
	return 65535 - UDPHeader
}

// BroadcastMAC reaches every host of a link.
var BroadcastMAC = MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// MulticastMAC is the Ethernet address of a multicast group (RFC 1112, RFC 2464).
func MulticastMAC(group netip.Addr) MAC {
	a := group.As16()
	if group.Is4() {
		return MAC{0x01, 0x00, 0x5e, a[13] & 0x7f, a[14], a[15]}
	}
	return MAC{0x33, 0x33, a[12], a[13], a[14], a[15]}
}

// Unrouted gives the headers of a frame that crosses no Ethernet: one for a file
// or an RDMA message. A src of the wrong family becomes the unspecified address.
func Unrouted(src, dst netip.AddrPort) Headers {
	switch {
	case dst.Addr().Is4() && !src.Addr().Is4():
		src = netip.AddrPortFrom(netip.IPv4Unspecified(), src.Port())
	case dst.Addr().Is6() && !src.Addr().Is6():
		src = netip.AddrPortFrom(netip.IPv6Unspecified(), src.Port())
	}
	h := Headers{Flow: Flow{src, dst}, TTL: 64}
	if dst.Addr().IsMulticast() {
		h.DstMAC = MulticastMAC(dst.Addr())
	}
	return h
}
