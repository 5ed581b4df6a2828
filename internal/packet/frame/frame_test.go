package frame

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

// byGopacket builds the same frame with another implementation.
func byGopacket(t *testing.T, h Headers, id uint16, payload []byte) []byte {
	udp := &layers.UDP{SrcPort: layers.UDPPort(h.Src.Port()), DstPort: layers.UDPPort(h.Dst.Port())}
	src, dst := h.Src.Addr().AsSlice(), h.Dst.Addr().AsSlice()
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv6{Version: 6, TrafficClass: h.TOS, HopLimit: h.TTL, NextHeader: 17, SrcIP: src, DstIP: dst}
	kind := layers.EthernetTypeIPv6
	if h.Dst.Addr().Is4() {
		kind = layers.EthernetTypeIPv4
		ip = &layers.IPv4{Version: 4, TOS: h.TOS, TTL: h.TTL, Id: id, Flags: layers.IPv4DontFragment, Protocol: 17, SrcIP: src, DstIP: dst}
	}
	_ = udp.SetNetworkLayerForChecksum(ip)
	ethernet := &layers.Ethernet{SrcMAC: h.SrcMAC[:], DstMAC: h.DstMAC[:], EthernetType: kind}
	stack := []gopacket.SerializableLayer{ethernet}
	for _, tag := range h.Tags {
		ethernet.EthernetType = layers.EthernetType(tag.Protocol)
		stack = append(stack, &layers.Dot1Q{VLANIdentifier: tag.ID, Type: kind})
	}
	built := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if err := gopacket.SerializeLayers(built, options, append(stack, ip, udp, gopacket.Payload(payload))...); err != nil {
		t.Fatal(err)
	}
	return built.Bytes()
}

func TestFramesAndAmendedChecksumsMatchGopacket(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 3000 {
		h := Headers{SrcMAC: MAC{2, 1, 2, 3, 4, 5}, DstMAC: MAC{2, 6, 7, 8, 9, 10}, TTL: uint8(i), TOS: uint8(i * 7),
			Flow: Flow{netip.MustParseAddrPort("192.0.2.1:5000"), netip.MustParseAddrPort("239.255.1.2:7148")}}
		if i%2 == 1 {
			h.Src, h.Dst = netip.MustParseAddrPort("[2001:db8::1]:65535"), netip.MustParseAddrPort("[ff05::ffff]:1")
		}
		if i%3 == 0 {
			h.Tags = []Tag{{0x8100, uint16(i)}}
		}
		template := NewTemplate(h)
		got := make([]byte, template.Len()+i/2)
		payload := got[template.Len():]
		for j := range payload {
			payload[j] = uint8(random.Uint32()) | uint8(i%5/4*0xff) // all ones carries the most
		}
		template.Fill(got, uint16(i))
		check := func(step string) {
			if want := byGopacket(t, h, uint16(i), payload)[:len(got)]; !bytes.Equal(got, want) {
				t.Fatalf("frame %d, %s:\n got %x\nwant %x", i, step, got[:template.Len()], want[:template.Len()])
			}
		}
		check("filled")
		offset := random.IntN(len(payload) + 1)
		if part := payload[offset:]; len(part) > 0 {
			before := Sum(part)
			part[random.IntN(len(part))]++
			Change(0).With(offset, uint64(before), uint64(Sum(part))).Amend((*[2]byte)(got[template.Len()-2:]))
			check("amended")
		}
	}
}

func TestUDPChecksumIsNeverZero(t *testing.T) {
	template := NewTemplate(Unrouted(netip.AddrPort{}, netip.MustParseAddrPort("[::1]:1")))
	built := make([]byte, template.Len()+2)
	for word := range 1 << 16 {
		built[template.Len()], built[template.Len()+1] = byte(word>>8), byte(word)
		template.Fill(built, 0)
		if built[template.Len()-2]|built[template.Len()-1] == 0 {
			t.Fatalf("payload %#x has checksum zero", word)
		}
	}
}

func TestMulticastMAC(t *testing.T) {
	for group, want := range map[string]MAC{"239.129.2.3": {1, 0, 0x5e, 1, 2, 3}, "ff05::1:2": {0x33, 0x33, 0, 1, 0, 2}} {
		if got := MulticastMAC(netip.MustParseAddr(group)); got != want {
			t.Errorf("%s has %x, want %x", group, got, want)
		}
	}
}
