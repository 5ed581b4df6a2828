// Package capgen makes captures for tests, benchmarks and the sample. It shares
// no code with the reader, so that a mistake in one shows against the other.
package capgen

import (
	"bufio"
	"encoding/binary"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/pcap"
)

// Plain is the form that Write and Writer use.
var Plain = Pcap{Nano: true, Snaplen: 262144, Link: LinkEthernet}

// Start is the time of the first of the Numbered datagrams.
var Start = time.Unix(1_700_000_000, 0)

// Nth returns Numbered's datagram n, whose payload it writes into payload.
func Nth(n int, payload []byte) pcap.Datagram {
	var word [8]byte
	for at := 0; at < len(payload); at += len(word) {
		binary.LittleEndian.PutUint64(word[:], uint64(n)+uint64(at)<<32)
		copy(payload[at:], word[:])
	}
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	return pcap.Datagram{
		Time:    Start.Add(time.Duration(n) * time.Millisecond),
		Src:     netip.AddrPortFrom(loopback, 40000),
		Dst:     netip.AddrPortFrom(loopback, 8888),
		Payload: payload,
	}
}

// Numbered returns datagrams to 127.0.0.1:8888, 1 ms apart. Each payload begins
// with its number as a little-endian uint64, as far as that fits.
func Numbered(count, size int) []pcap.Datagram {
	datagrams := make([]pcap.Datagram, count)
	for n := range datagrams {
		datagrams[n] = Nth(n, make([]byte, size))
	}
	return datagrams
}

// A Writer streams a nanosecond Ethernet pcap.
type Writer struct {
	out    *bufio.Writer
	format Pcap
	record []byte
}

// NewWriter starts a capture, which Flush completes.
func NewWriter(out io.Writer) *Writer {
	w := &Writer{out: bufio.NewWriterSize(out, 1<<20), format: Plain}
	_, _ = w.out.Write(w.format.Header()) // it fits in the buffer
	return w
}

// Write adds one datagram, unfragmented.
func (w *Writer) Write(d *pcap.Datagram) error {
	w.record = w.format.Append(w.record[:0], Record{Time: d.Time, Frame: Frame(d)})
	_, err := w.out.Write(w.record)
	return err
}

// Flush writes what is buffered.
func (w *Writer) Flush() error { return w.out.Flush() }

// Write makes a temporary nanosecond Ethernet pcap, and returns its path.
func Write(t testing.TB, datagrams []pcap.Datagram) string {
	t.Helper()
	return File(t, Plain.Bytes(Records(datagrams)...))
}

// Records puts each datagram in a plain Ethernet frame.
func Records(datagrams []pcap.Datagram) []Record {
	records := make([]Record, len(datagrams))
	for i := range datagrams {
		records[i] = Record{Time: datagrams[i].Time, Frame: Frame(&datagrams[i])}
	}
	return records
}

// File makes a temporary file, and returns its path.
func File(t testing.TB, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "capture.pcap")
	if err := os.WriteFile(path, content, 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}
