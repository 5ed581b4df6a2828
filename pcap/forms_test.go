package pcap_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

func (r result) expectNotices(t failer, texts ...string) {
	t.Helper()
	if !slices.EqualFunc(r.Notices, texts, strings.Contains) {
		t.Fatalf("notices are %q, want %q", r.Notices, texts)
	}
}

func frames(link uint32, list ...[]byte) []byte {
	form := capgen.Pcap{Link: link}
	file := form.Header()
	for _, frame := range list {
		file = form.Append(file, capgen.Record{Time: capgen.Start, Frame: frame})
	}
	return file
}

func atStart(datagrams []pcap.Datagram) []pcap.Datagram {
	for i := range datagrams {
		datagrams[i].Time = capgen.Start
	}
	return datagrams
}

func TestUDPTunnelsOpenOnRequest(t *testing.T) {
	want := slices.Repeat(bothFamilies(), 400) // beyond the first records, which take the general path
	for i := range want {
		want[i].Time = capgen.Nth(i*20, nil).Time
	}
	for _, link := range capgen.UDPTunnels {
		file := onLink(link, want, 0)
		opened := readWith(t, pcap.Options{Decap: true}, file)
		opened.expect(t, want, nil)
		opened.expectNotices(t)
		whole := read(t, file)
		whole.expectNotices(t, "1600 "+strings.Fields(link.Name)[0]+" packets, taken whole; --decap")
		if len(whole.datagrams) != len(want) || whole.datagrams[0].Src.Port() != 50000 {
			t.Errorf("%s: got %d datagrams", link.Name, len(whole.datagrams))
		}
		// Another protocol on a tunnel's port is no tunnel.
		other := whole.datagrams[:1]
		other[0].Payload = bytes.Repeat([]byte{0xf7}, 100)
		readWith(t, pcap.Options{Decap: true}, plain(other)).expect(t, other, nil)
	}
}

func TestFragmentsInsideAFragmentedTunnel(t *testing.T) {
	eachFamily(t, func(t *testing.T, f, _ fragmented) {
		for _, outer := range []capgen.IP{capgen.Outer4, capgen.Outer6} {
			var list [][]byte
			for id, inner := range [][]byte{f.c, f.a, f.b} {
				outer.ID = uint32(id)
				list = append(list, outer.Fragments(capgen.InERSPAN(capgen.Ethernet(inner), false), 48)...)
			}
			inner := matches(t, "src=:40000", "src!="+outer.Src.String())
			readWith(t, inner, packets(list...)).expect(t, f.want, nil)
			readWith(t, matches(t, "dst=:9"), packets(list...)).expect(t, nil, counts{"not_matched": uint64(len(list))})
			// The outer addresses say nothing of whether what was lost would have matched.
			readWith(t, inner, packets(list[1:]...)).expect(t, nil, counts{"incomplete_fragments": uint64(len(list) - 1)})
		}
	})
}

func TestNestedTunnels(t *testing.T) {
	want := capgen.Numbered(1, 30)
	packet := capgen.Packet(&want[0])
	for range 4 {
		packet = capgen.Outer4.Packet(capgen.InGRE(packet))
	}
	read(t, packets(packet)).expect(t, want, nil)
	read(t, packets(capgen.Outer4.Packet(capgen.InGRE(packet)))).expect(t, nil, counts{"too_many_tunnels": 1})
	labelled := append([]byte{0, 0, 0x88, 0x47, 0, 1, 1, 64}, capgen.Packet(&want[0])...)
	read(t, packets(capgen.Outer4.Packet(labelled))).expect(t, want, nil)
	read(t, packets(capgen.Outer4.Packet([]byte{0x30, 1, 0x88, 0x0b}))).expect(t, nil, counts{"not_udp": 1}) // PPTP
}

func TestWiFi(t *testing.T) {
	want := atStart(bothFamilies())
	var list [][]byte
	for _, d := range want {
		list = append(list, capgen.Packet(&d))
	}
	several := capgen.WiFi{QoS: true}.Frame(list...)
	read(t, frames(capgen.LinkWiFi, append(several, 1, 2, 3, 4))).expect(t, want, nil)
	firstEnd := 26 + 14 + 8 + len(list[0])
	for _, kept := range []int{firstEnd, firstEnd + 10, firstEnd + 40} {
		cut := capgen.Record{Time: capgen.Start, Frame: several[:kept], Lost: len(several) - kept}
		read(t, capgen.Pcap{Link: capgen.LinkWiFi}.Bytes(cut)).expect(t, want[:1], counts{"cut_by_snaplen": 1})
	}
	for addresses := range byte(3) {
		meshControl := append([]byte{addresses, 31}, make([]byte, 4+6*addresses)...)
		read(t, frames(capgen.LinkWiFi, slices.Insert(capgen.WiFi{QoS: true, FourAddresses: true}.Frame(list[0]), 32, meshControl...))).
			expect(t, want[:1], nil)
	}
	decrypted := capgen.WiFi{Protected: true}.Frame(list[0])
	const control, flags, body = 0, 1, 24
	read(t, frames(capgen.LinkWiFi, decrypted, patched(decrypted, body, 1, 2, 3, 4, 5), patched(decrypted, control, 0x80), []byte{0xd4, 0},
		patched(decrypted, flags, 5))).expect(t, want[:1], counts{"encrypted": 1, "not_udp": 2, "incomplete_fragments": 1})
	read(t, frames(127, capgen.Radiotap(0x50, decrypted))).expect(t, nil, counts{"bad_fcs": 1})
}

func TestPad(t *testing.T) {
	const kept = 20
	pad := pcap.Options{Pad: true}
	cut := func(frame []byte, lost int) capgen.Record {
		return capgen.Record{Time: capgen.Start, Frame: frame[:len(frame)-lost], Lost: lost}
	}
	eachFamily(t, func(t *testing.T, f, _ fragmented) {
		d := f.want[0]
		lost, frame := len(d.Payload)-kept, capgen.Frame(&d)
		mirrored := capgen.Ethernet(capgen.Outer4.Packet(capgen.InERSPAN(frame[:len(frame)-lost], true)))
		file := capgen.Plain.Bytes(cut(frame, lost), cut(mirrored, 0), cut(frame, len(d.Payload)+1))
		d.Payload = append(d.Payload[:kept:kept], make([]byte, lost)...)
		got := readWith(t, pad, file)
		got.expect(t, []pcap.Datagram{d, d}, counts{"cut_by_snaplen": 1})
		got.expectNotices(t, "filled 2 datagrams")
		read(t, file).expect(t, nil, counts{"cut_by_snaplen": 3})
		readWith(t, pad, frames(capgen.LinkEthernet, frame[:len(frame)-1])).expect(t, nil, counts{"malformed": 1})

		d.Payload = slices.Clone(f.want[0].Payload)
		clear(d.Payload[46:56])
		clear(d.Payload[110:120])
		fragments := []capgen.Record{cut(capgen.Ethernet(f.a), 10), cut(capgen.Ethernet(f.b), 10), cut(capgen.Ethernet(f.c), 0)}
		readWith(t, pad, capgen.Plain.Bytes(fragments...)).expect(t, []pcap.Datagram{d}, nil)
		readWith(t, pad, capgen.Plain.Bytes(fragments[:2]...)).expect(t, nil, counts{"incomplete_fragments": 2})
	})
}

func TestERFAndSnoop(t *testing.T) {
	want := bothFamilies()
	records := capgen.Records(want)
	snapped := capgen.Record{Time: capgen.Start, Frame: records[0].Frame[:60], Lost: 83}
	for format, write := range map[string]func(...capgen.Record) []byte{"ERF": capgen.ERF{Extensions: 1}.Bytes,
		"snoop": capgen.Snoop{}.Bytes} {
		t.Run(format, func(t *testing.T) {
			file, two := write(records...), len(write(records[:2]...))
			got := read(t, write(append(records, snapped)...))
			if got.expect(t, want, counts{"cut_by_snaplen": 1}); got.Files[0].Format != format {
				t.Errorf("the file is %+v", got.Files[0])
			}
			read(t, file[:len(file)-1]).expect(t, want[:3], counts{"cut_off": 1}, "cut off")
			read(t, append(file, make([]byte, 99)...)).expect(t, want, nil, "only zeros follow")
			read(t, patched(file, two+8, 0x7f, 0x7f)).expectError(t, "damaged at byte offset")

			converted := capgen.File(t, nil)
			testenv.Must(t, exec.Command(testenv.Program(t, "editcap", "tshark"), "-F", "nsecpcap", capgen.File(t, file), converted).Run())
			collect(t.Context(), open(t, pcap.Options{}, converted)).expect(t, want, nil)
		})
	}
}

func TestForeignFormatsNameTheirCure(t *testing.T) {
	var tarred, zipped bytes.Buffer
	archive, zipper := tar.NewWriter(&tarred), zip.NewWriter(&zipped)
	testenv.Must(t, archive.WriteHeader(&tar.Header{Name: "a.pcap"}))
	_, err := zipper.Create("a.pcap")
	testenv.Must(t, err)
	testenv.Must(t, zipper.Close())
	read(t, tarred.Bytes()).expectError(t, "a tar archive", "tar -x")
	read(t, capgen.Compressions[0].Bytes(t, tarred.Bytes())).expectError(t, "a tar archive", "tar -x")
	read(t, zipped.Bytes()).expectError(t, "a zip archive", "unzip")
	read(t, []byte("GMBU\x00\x02")).expectError(t, "NetMon", "editcap")
	read(t, patched(capgen.Snoop{}.Bytes(), 15, 26)).expectError(t, "link type 26", "editcap")
}
