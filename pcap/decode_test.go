package pcap_test

import (
	"bytes"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

func onLink(link capgen.Link, datagrams []pcap.Datagram, options int) []byte {
	form := capgen.Pcap{Link: uint32(link.Type), Snaplen: 65535}
	file := form.Header()
	for _, d := range datagrams {
		header := capgen.IPOf(&d)
		header.Options = options
		file = form.Append(file, capgen.Record{Time: d.Time, Frame: link.Wrap(header.Packet(capgen.Segment(&d)))})
	}
	return file
}

func TestLinksAndOptions(t *testing.T) {
	want := bothFamilies()
	for _, link := range capgen.Links {
		t.Run(link.Name, func(t *testing.T) {
			for _, options := range []int{0, 1, 10} {
				read(t, onLink(link, want, options)).expect(t, want, nil)
			}
		})
	}
	read(t, onLink(capgen.Link{Type: 228, Wrap: slices.Clone[[]byte]}, want[:1], 0)).expect(t, want[:1], nil)
	read(t, onLink(capgen.Link{Type: 229, Wrap: slices.Clone[[]byte]}, want[1:2], 0)).expect(t, want[1:2], nil)
}

// The generator is what the reader is held to, so an outside reader checks it.
func TestTsharkReadsWhatTheGeneratorMeans(t *testing.T) {
	var ng capgen.Pcapng
	var want strings.Builder
	file := ng.Section()
	// tshark reads NFLOG only in its own byte order.
	links := slices.DeleteFunc(slices.Concat(capgen.Links, capgen.UDPTunnels),
		func(l capgen.Link) bool { return l.Name == "nflog-big-endian" })
	for id, link := range links {
		port := capgen.Interface{Link: link.Type, Resolution: new(uint8(9)), Offset: 1000}
		file = append(file, ng.Interface(port)...)
		for _, d := range bothFamilies()[:2] {
			header := capgen.IPOf(&d)
			header.ID, header.Options = uint32(id), 2
			for _, fragment := range header.Fragments(capgen.Segment(&d), 64) {
				file = append(file, ng.Enhanced(id, port, capgen.Record{Time: d.Time, Frame: link.Wrap(fragment)})...)
			}
			fmt.Fprintf(&want, "%d\t%d.%09d\t%d\t%x\n", id, d.Time.Unix(), d.Time.Nanosecond(), d.Dst.Port(), d.Payload)
		}
	}
	got, err := exec.Command(testenv.Program(t, "tshark", "tshark"), "-n", "-r", capgen.File(t, file), "-Y", "udp.srcport == 40000",
		"-E", "occurrence=l",
		"-d", "udp.port==8472,vxlan", "-d", fmt.Sprintf("mpls.label==%d,pwethcw", capgen.PseudowireLabel),
		"-T", "fields", "-e", "frame.interface_id", "-e", "frame.time_epoch", "-e", "udp.dstport", "-e", "udp.payload").Output()
	if diff := cmp.Diff(strings.Split(want.String(), "\n"), strings.Split(string(got), "\n")); err != nil || diff != "" {
		t.Errorf("tshark gives %v and\n%s", err, diff)
	}
}

func TestOutermostUDPIsTheDatagram(t *testing.T) {
	inner := capgen.Numbered(1, 30)[0]
	tunnel := inner
	tunnel.Payload = append(make([]byte, 8), capgen.Frame(&inner)...)
	quote := capgen.IP{Src: inner.Dst.Addr(), Dst: inner.Src.Addr(), Protocol: capgen.ICMP}.
		Packet(append([]byte{3, 3, 0, 0, 0, 0, 0, 0}, capgen.Packet(&inner)...))
	v6 := asIPv6(inner)
	tcp := capgen.IP{Src: v6.Src.Addr(), Dst: v6.Dst.Addr(), Protocol: capgen.TCP, Options: 2}.Packet(capgen.Segment(&v6))
	file := capgen.Plain.Append(packets(quote, capgen.Packet(&tunnel), tcp), capgen.Record{Frame: capgen.EthernetOf(0x0806, nil)})
	got := read(t, file)
	got.expect(t, []pcap.Datagram{tunnel}, counts{"not_udp": 3})
	if got.Skipped[0].UDP {
		t.Error("other protocols count as lost UDP")
	}
}

func TestUnknownMPLSPayloadMayBeUDP(t *testing.T) {
	withoutControlWord := append([]byte{0, 1, 1, 64}, capgen.Frame(&capgen.Numbered(1, 8)[0])...)
	file := capgen.Plain.Bytes(capgen.Record{Frame: capgen.EthernetOf(0x8847, withoutControlWord)})
	read(t, file).expect(t, nil, counts{"unknown_mpls_payload": 1})
}

func TestLengths(t *testing.T) {
	const ipLength, udpLength, udpChecksum = 2, 24, 26
	want := capgen.Numbered(1, 4) // so Ethernet pads it
	packet := capgen.Packet(&want[0])
	for _, good := range [][]byte{patched(packet, ipLength, 5, 0), patched(packet, ipLength, 0, 0), patched(packet, udpChecksum, 1, 2)} {
		read(t, packets(good)).expect(t, want, nil)
	}
	for _, bad := range [][]byte{
		patched(packet, udpLength, 0, 7), patched(packet, udpLength, 0, 13), patched(packet, udpLength, 9, 0),
		patched(packet, ipLength, 0, 19), patched(packet, 0, 0x44), patched(packet, 0, 0x55),
	} {
		read(t, packets(bad)).expect(t, nil, counts{"malformed": 1})
	}
}

func TestSnaplenAtEveryByte(t *testing.T) {
	for _, link := range capgen.Links {
		form := capgen.Pcap{Link: uint32(link.Type)}
		var records []capgen.Record
		for _, d := range bothFamilies()[:2] {
			header := capgen.IPOf(&d)
			header.Options = 5
			frame := link.Wrap(header.Packet(capgen.Segment(&d)))
			// Some links end in an FCS or padding, which are not needed.
			for size := range bytes.LastIndex(frame, d.Payload) + len(d.Payload) {
				records = append(records, capgen.Record{Frame: frame[:size], Lost: len(frame) - size})
			}
		}
		t.Log(link.Name)
		read(t, form.Bytes(records...)).expect(t, nil, counts{"cut_by_snaplen": uint64(len(records))})
	}
}
