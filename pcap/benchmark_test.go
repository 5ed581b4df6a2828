package pcap_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// noise returns that much payload, of four random bits a byte: like a
// digitiser's samples, it compresses to about half.
func noise(total, size int) []pcap.Datagram {
	random := rand.NewChaCha8([32]byte{})
	datagrams := capgen.Numbered(total/size, size)
	for _, d := range datagrams {
		_, _ = random.Read(d.Payload)
		for i := range d.Payload {
			d.Payload[i] &= 0xf
		}
	}
	return datagrams
}

// A loader reads a file, and hands each payload to store.
type loader func(b *testing.B, path string, store func([]byte))

func loadOurs(b *testing.B, path string, store func([]byte)) {
	_, err := open(b, pcap.Options{}, path).Read(b.Context(), func(d *pcap.Datagram) error {
		store(d.Payload)
		return nil
	})
	testenv.Must(b, err)
}

// loadGopacket is gopacket at its fastest, to compare with.
func loadGopacket(b *testing.B, path string, store func([]byte)) {
	file, err := os.Open(path)
	testenv.Must(b, err)
	defer file.Close()
	reader, err := pcapgo.NewReader(file)
	testenv.Must(b, err)
	var udp layers.UDP
	var decoded []gopacket.LayerType
	parser := gopacket.NewDecodingLayerParser(layers.LayerTypeEthernet, new(layers.Ethernet), new(layers.IPv4), &udp)
	parser.IgnoreUnsupported = true
	for {
		frame, _, err := reader.ZeroCopyReadPacketData()
		if errors.Is(err, io.EOF) {
			return
		} else if err != nil || parser.DecodeLayers(frame, &decoded) != nil {
			b.Fatal("gopacket cannot read the file:", err)
		}
		store(udp.Payload)
	}
}

// measure copies each payload once, as a replay does. Its MB/s count payload.
func measure(b *testing.B, load loader, file []byte, total int) {
	path, memory, packets := capgen.File(b, file), make([]byte, total), 0
	clear(memory) // so that no page fault is timed
	b.SetBytes(int64(total))
	b.ReportAllocs()
	for b.Loop() {
		free := memory
		load(b, path, func(payload []byte) {
			free = free[copy(free, payload):]
			packets++
		})
		if len(free) > 0 {
			b.Fatalf("%d bytes are missing", len(free))
		}
	}
	b.ReportMetric(float64(packets)/b.Elapsed().Seconds()/1e6, "Mpps")
}

func BenchmarkLoad(b *testing.B) {
	const total = 128 << 20
	for _, size := range []int{64, 8192} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			datagrams := noise(total, size)
			b.Run("pcap", func(b *testing.B) { measure(b, loadOurs, plain(datagrams), total) })
			b.Run("pcapng", func(b *testing.B) { measure(b, loadOurs, pcapng(datagrams), total) })
			b.Run("gopacket", func(b *testing.B) { measure(b, loadGopacket, plain(datagrams), total) })
		})
	}
}

func BenchmarkLoadFragments(b *testing.B) {
	const total = 64 << 20
	var list [][]byte
	for id, d := range noise(total, 8192) {
		header := capgen.IPOf(&d)
		header.ID = uint32(id)
		list = append(list, header.Fragments(capgen.Segment(&d), 1480)...)
	}
	measure(b, loadOurs, packets(list...), total)
}

func BenchmarkLoadCompressed(b *testing.B) {
	const total = 16 << 20
	file := plain(noise(total, 8192))
	for _, compression := range capgen.Compressions {
		b.Run(compression.Name, func(b *testing.B) { measure(b, loadOurs, compression.Bytes(b, file), total) })
	}
}
