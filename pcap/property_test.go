package pcap_test

import (
	"flag"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

func drawDatagram(t *rapid.T) pcap.Datagram {
	addressSize := rapid.SampledFrom([]int{4, 16}).Draw(t, "address size")
	endpoint := func() netip.AddrPort {
		addr, _ := netip.AddrFromSlice(rapid.SliceOfN(rapid.Byte(), addressSize, addressSize).Draw(t, "address"))
		return netip.AddrPortFrom(addr, rapid.Uint16().Draw(t, "port"))
	}
	payload := make([]byte, rapid.IntRange(0, 9000).Draw(t, "size"))
	_, _ = rand.NewChaCha8([32]byte{rapid.Byte().Draw(t, "content")}).Read(payload)
	d := pcap.Datagram{Src: endpoint(), Dst: endpoint(), Payload: payload}
	d.Dst = netip.AddrPortFrom(d.Dst.Addr(), d.Dst.Port()|2) // no tunnel's port has that bit
	return d
}

var allLinks = slices.Concat(capgen.Links, capgen.UDPTunnels)

// drawContainer returns a file's start, and a function that records an IP packet in it.
func drawContainer(t *rapid.T) ([]byte, func(at time.Time, of int, packet []byte) []byte) {
	big := rapid.Bool().Draw(t, "big-endian")
	ethernet := slices.DeleteFunc(slices.Clone(allLinks), func(l capgen.Link) bool { return l.Type != capgen.LinkEthernet })
	switch rapid.SampledFrom([]string{"pcapng", "pcap", "ERF", "snoop"}).Draw(t, "container") {
	case "ERF":
		link, form := rapid.SampledFrom(ethernet).Draw(t, "link"), capgen.ERF{Extensions: rapid.IntRange(0, 3).Draw(t, "extensions")}
		return nil, func(at time.Time, _ int, packet []byte) []byte {
			return form.Bytes(capgen.Record{Time: at, Frame: link.Wrap(packet)})
		}
	case "snoop":
		link := rapid.SampledFrom(ethernet).Draw(t, "link")
		return capgen.Snoop{}.Bytes(), func(at time.Time, _ int, packet []byte) []byte {
			return capgen.Snoop{}.Append(nil, capgen.Record{Time: at, Frame: link.Wrap(packet)})
		}
	case "pcap":
		link := rapid.SampledFrom(allLinks).Draw(t, "link")
		form := capgen.Pcap{BigEndian: big, Link: uint32(link.Type), Nano: rapid.Bool().Draw(t, "nano"),
			Modified: rapid.Bool().Draw(t, "modified")}
		return form.Header(), func(at time.Time, _ int, packet []byte) []byte {
			return form.Append(nil, capgen.Record{Time: at, Frame: link.Wrap(packet)})
		}
	}
	ng := capgen.Pcapng{BigEndian: big}
	start := ng.Section()
	var ports []capgen.Interface
	for i, link := range allLinks {
		ports = append(ports, capgen.Interface{Link: link.Type, Resolution: new(uint8(6 + i%4)), Offset: int64(i) * 1000})
		start = append(start, ng.Interface(ports[i])...)
	}
	return start, func(at time.Time, of int, packet []byte) []byte {
		// The fragments of one datagram are all in tunnels, or none is.
		bounds := [3]int{0, len(capgen.Links) - len(capgen.Tunnels), len(ports)}
		id := rapid.IntRange(bounds[of%2], bounds[of%2+1]-1).Draw(t, "interface")
		return ng.Enhanced(id, ports[id], capgen.Record{Time: at, Frame: allLinks[id].Wrap(packet)})
	}
}

func TestRandomWrappingsAndFragmentsRoundTrip(test *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		testenv.Must(test, seed.Value.Set("1"))
	}
	path := capgen.File(test, nil)
	rapid.Check(test, func(t *rapid.T) {
		type piece struct {
			of     int
			packet []byte
		}
		var pieces []piece
		datagrams := rapid.SliceOfN(rapid.Custom(drawDatagram), 1, 8).Draw(t, "datagrams")
		missing := make([]int, len(datagrams))
		for i, d := range datagrams {
			header := capgen.IPOf(&d)
			header.ID, header.Options, header.DontFragment = uint32(i), rapid.IntRange(0, 10).Draw(t, "options"), rapid.Bool().Draw(t, "DF")
			parts := [][]byte{header.Packet(capgen.Segment(&d))}
			if rapid.Bool().Draw(t, "fragmented") {
				parts = header.Fragments(capgen.Segment(&d), 8*rapid.IntRange(1+len(d.Payload)/400, 200).Draw(t, "fragment size"))
			}
			for _, part := range parts {
				pieces = append(pieces, piece{i, part})
			}
			missing[i] = len(parts)
		}

		var want []pcap.Datagram
		file, record := drawContainer(t)
		for _, p := range rapid.Permutation(pieces).Draw(t, "order") {
			at := capgen.Start.Add(time.Duration(rapid.IntRange(0, 1e7).Draw(t, "time")) * time.Microsecond)
			file = append(file, record(at, p.of, p.packet)...)
			missing[p.of]--
			if missing[p.of] == 0 {
				datagrams[p.of].Time = at
				want = append(want, datagrams[p.of])
			}
		}
		if rapid.Bool().Draw(t, "compressed") {
			parts := slices.Collect(slices.Chunk(file, len(file)/rapid.IntRange(1, 3).Draw(t, "parts")))
			file = rapid.SampledFrom(capgen.Compressions).Draw(t, "compression").Bytes(test, parts...)
		}
		testenv.Must(test, os.WriteFile(path, file, 0))
		collect(t.Context(), open(test, pcap.Options{Decap: true}, path)).expect(t, want, nil)
	})
}
