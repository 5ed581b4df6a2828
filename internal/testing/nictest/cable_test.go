package nictest

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/ip4defrag"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// A tap reads a cable's dump from the place at which the tap was made.
type tap struct {
	t     *testing.T
	path  string
	start int64
}

func (c card) tap(t *testing.T) tap {
	p := tap{t: t, path: filepath.Join(dumps, c.name+".pcap")}
	info, err := os.Stat(p.path)
	testenv.Must(t, err)
	p.start = info.Size()
	return p
}

// payloads lists those of the UDP datagrams on the cable so far, and checks their checksums.
func (p tap) payloads() [][]byte {
	payloads, _ := p.read()
	return payloads
}

// read also counts the frames of every kind.
func (p tap) read() (payloads [][]byte, frames int) {
	const fileHeader = 24 // bytes
	file, err := os.Open(p.path)
	testenv.Must(p.t, err)
	defer file.Close()
	dump, err := pcapgo.NewReader(io.MultiReader(io.NewSectionReader(file, 0, fileHeader), io.NewSectionReader(file, p.start, 1<<40)))
	testenv.Must(p.t, err)
	fragments := ip4defrag.NewIPv4Defragmenter()
	for ; ; frames++ {
		frame, _, err := dump.ReadPacketData()
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) { // QEMU may be writing the last one
			return payloads, frames
		}
		testenv.Must(p.t, err)
		switch ip := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Lazy).NetworkLayer().(type) {
		case *layers.IPv4:
			if !sumsToOnes(ip.Contents) {
				p.t.Fatalf("a wrong IP checksum: %x", ip.Contents)
			}
			whole, err := fragments.DefragIPv4(ip)
			testenv.Must(p.t, err)
			if whole != nil && whole.Protocol == layers.IPProtocolUDP {
				payloads = append(payloads, p.payloadOf(slices.Concat(ip.SrcIP, ip.DstIP), whole.Payload))
			}
		case *layers.IPv6:
			if ip.NextHeader == layers.IPProtocolUDP {
				payloads = append(payloads, p.payloadOf(slices.Concat(ip.SrcIP, ip.DstIP), ip.Payload))
			}
		}
	}
}

func (p tap) payloadOf(addresses, udp []byte) []byte {
	pseudoHeader := append(addresses, 0, byte(layers.IPProtocolUDP), byte(len(udp)>>8), byte(len(udp)))
	if !sumsToOnes(append(pseudoHeader, udp...)) {
		p.t.Fatalf("a wrong UDP checksum or length: %x, in %d bytes", udp[:8], len(udp))
	}
	return udp[8:]
}

// sumsToOnes checks an Internet checksum.
func sumsToOnes(data []byte) bool {
	sum := 0
	for i, b := range data {
		sum += int(b) << (8 * (1 - i%2))
	}
	return sum%0xffff == 0
}

// A summary is what a replay claims.
type summary struct {
	Backend             string
	Packets             int
	Unsent, Unconfirmed int
	Drops               int `json:"interface_drops"`
}

// expectExact replays the datagrams twice. When the program has ended, the cable must have carried exactly those, in order.
func (c card) expectExact(t *testing.T, datagrams []pcap.Datagram, flags ...string) testenv.Result {
	t.Helper()
	cable := c.tap(t)
	args := slices.Concat([]string{"--json", "--repeat", "2", "--port", "7148"}, flags, []string{capgen.Write(t, datagrams)})
	if !slices.Contains(flags, "--host") {
		args = append(args, "--host", farIPv4)
	}
	result := testenv.Run(t, testenv.Udpreplay(t, args...))
	carried := cable.payloads()
	var claimed summary
	result.Expect(0).Summary(&claimed)
	if want := 2 * len(datagrams); len(carried) != want || claimed != (summary{Backend: claimed.Backend, Packets: want}) {
		t.Fatalf("%v: of %d datagrams the cable carried %d, and the summary is %+v:\n%s", flags, want, len(carried), claimed, result.Stderr)
	}
	for i, payload := range carried {
		if !bytes.Equal(payload, datagrams[i%len(datagrams)].Payload) {
			t.Fatalf("%v: datagram %d on the cable is wrong", flags, i)
		}
	}
	return result
}

// runs makes count numbered datagrams of each size in turn.
func runs(count int, sizes ...int) (datagrams []pcap.Datagram) {
	for n := range count * len(sizes) {
		datagrams = append(datagrams, capgen.Nth(n, make([]byte, sizes[n/count])))
	}
	return datagrams
}
