package pcap_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/pcap"
)

func readFrom(t *testing.T, stream io.Reader) (got result) {
	got.Report, got.err = pcap.ReadFrom(t.Context(), stream, pcap.Options{}, got.keep)
	return got
}

func skippedPackets(report pcap.Report) (total uint64) {
	for _, skipped := range report.Skipped {
		total += skipped.Packets
	}
	return total
}

// FuzzContainer wants no crash, and a result that does not depend on how the bytes arrive.
func FuzzContainer(f *testing.F) {
	datagrams := bothFamilies()
	records, ng := capgen.Records(datagrams), capgen.Pcapng{BigEndian: true}
	port := capgen.Interface{Link: capgen.LinkEthernet, Resolution: new(uint8(0x8a)), Offset: 5}
	f.Add(plain(datagrams))
	f.Add(capgen.Pcap{BigEndian: true, Modified: true, Link: capgen.LinkEthernet}.Bytes(records[2:]...))
	f.Add(slices.Concat(pcapng(datagrams[2:]), ng.Section(), ng.Interface(port), ng.Simple(records[2]), ng.Obsolete(0, port, records[2])))
	f.Add(capgen.ERF{Extensions: 1}.Bytes(records[2:]...))
	f.Add(capgen.Snoop{}.Bytes(records[2:]...))
	for _, compression := range capgen.Compressions {
		f.Add(compression.Bytes(f, plain(datagrams[2:])))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		whole := readFrom(t, bytes.NewReader(file))
		if whole.Files[0].Records == 0 && len(whole.datagrams) > 0 {
			t.Fatalf("%d datagrams from %+v", len(whole.datagrams), whole.Report)
		}
		if whole.Files[0].Compression != "" {
			return // how much a decompressor gives before an error is its own affair
		}
		dripped := readFrom(t, iotest.OneByteReader(bytes.NewReader(file)))
		if !slices.EqualFunc(whole.datagrams, dripped.datagrams, sameDatagram) || (whole.err == nil) != (dripped.err == nil) ||
			!slices.Equal(whole.Skipped, dripped.Skipped) || !slices.Equal(whole.Warnings, dripped.Warnings) {
			t.Fatalf("whole: %+v\nbyte by byte: %+v", whole, dripped)
		}
	})
}

// FuzzDecoder wants each frame delivered or counted, and the direct path, the
// general path and gopacket to agree.
func FuzzDecoder(f *testing.F) {
	for _, link := range slices.Concat(capgen.Links, capgen.UDPTunnels) {
		for options, d := range bothFamilies() {
			header := capgen.IPOf(&d)
			header.Options = options * 2
			f.Add(link.Type, link.Wrap(header.Packet(capgen.Segment(&d))), options&1 == 0)
		}
	}
	packet := capgen.Packet(&bothFamilies()[0])
	f.Add(uint16(capgen.LinkWiFi), capgen.WiFi{QoS: true}.Frame(packet, packet), false)
	f.Fuzz(func(t *testing.T, link uint16, frame []byte, decapAndPad bool) {
		direct, general, report := pcap.Decode(link, frame, pcap.Options{Decap: decapAndPad, Pad: decapAndPad})
		// Only an 802.11 aggregate holds several packets, with 14 bytes before each.
		most := 1 + uint64(len(frame)/14)
		if link == capgen.LinkEthernet && !decapAndPad {
			most = 1
		}
		if packets := skippedPackets(report) + uint64(len(general)); packets == 0 || packets > most {
			t.Fatalf("got %v and %+v", general, report)
		}
		if direct == nil {
			return
		}
		if len(general) != 1 || !sameDatagram(*direct, general[0]) {
			t.Fatalf("the direct path gives %v, the general path %v", direct, general)
		}
		if link != capgen.LinkEthernet {
			return
		}
		udp, ok := gopacket.NewPacket(frame, layers.LinkTypeEthernet, gopacket.Lazy).TransportLayer().(*layers.UDP)
		if !ok || !bytes.Equal(udp.Payload, direct.Payload) || uint16(udp.DstPort) != direct.Dst.Port() {
			t.Fatalf("the direct path gives %v, gopacket %v", direct, udp)
		}
	})
}

// FuzzReassembly plays a script of fragments of four datagrams against a model
// that marks each byte. Fragments that are marked wild may break any rule, and
// belong to other IDs, so they must not disturb the four.
func FuzzReassembly(f *testing.F) {
	const stepSize, unit, units, wild = 3, 8, 12, 0x80
	f.Add([]byte{0, 0, 5, 0, 6, 5, 1, 11, 0, 2, 3, 3, 1, 0, 10, 0x81, 200, 9, 0xc2, 0, 16, 0x82, 2, 7})
	f.Add([]byte("00010020011A2700002112X01011A2200270"))
	datagrams := capgen.Numbered(4, units*unit-8-3)
	datagrams[2], datagrams[3] = asIPv6(datagrams[2]), asIPv6(datagrams[3])
	f.Fuzz(func(t *testing.T, script []byte) {
		var list [][]byte
		var want []pcap.Datagram
		var seen [4][units]bool
		var doubled, doubledAndWhole [4]bool // after the latter, all fragments are late copies
		for ; len(script) >= stepSize; script = script[stepSize:] {
			which := script[0] % 4
			d := datagrams[which]
			d.Time = capgen.Start
			header := capgen.IPOf(&d)
			header.ID = uint32(which)
			if script[0]&wild != 0 {
				header.ID += 4
				data := bytes.Repeat(binary.BigEndian.AppendUint16(nil, uint16(script[0]&0x1c)), 128)[:script[2]]
				list = append(list, header.Fragment(data, int(script[1])*unit<<(script[0]&0x20/0x20*5), script[0]&0x40 != 0))
				continue
			}
			first := int(script[1]) % units
			end := min(first+1+int(script[2])%(units-1), units)
			segment := capgen.Segment(&d)
			list = append(list, header.Fragment(segment[first*unit:min(end*unit, len(segment))], first*unit, end < units))
			if doubledAndWhole[which] {
				continue
			}
			doubled[which] = doubled[which] || !slices.Contains(seen[which][first:end], false)
			for i := first; i < end; i++ {
				seen[which][i] = true
			}
			if !slices.Contains(seen[which][:], false) {
				want, seen[which], doubledAndWhole[which] = append(want, d), [units]bool{}, doubled[which]
			}
		}
		got := readFrom(t, bytes.NewReader(packets(list...)))
		if skipped := skippedPackets(got.Report); skipped+uint64(len(got.datagrams)) > uint64(len(list)) ||
			len(got.datagrams) == 0 && skipped != uint64(len(list)) {
			t.Fatalf("%d packets gave %d datagrams and %+v", len(list), len(got.datagrams), got.Skipped)
		}
		got.datagrams = slices.DeleteFunc(got.datagrams, func(d pcap.Datagram) bool { return d.Src.Port() != datagrams[0].Src.Port() })
		got.Skipped, got.Warnings = nil, nil // a datagram that is completed twice is rightly warned of
		got.expect(t, want, nil)
	})
}
