package pcap_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

type counts = map[string]uint64

// A result is all that a Read gave.
type result struct {
	datagrams []pcap.Datagram
	pcap.Report
	err error
}

func (r *result) keep(d *pcap.Datagram) error {
	kept := *d
	kept.Payload = slices.Clone(d.Payload)
	r.datagrams = append(r.datagrams, kept)
	return nil
}

func collect(ctx context.Context, capture *pcap.Capture) (got result) {
	got.Report, got.err = capture.Read(ctx, got.keep)
	return got
}

func open(t testing.TB, options pcap.Options, paths ...string) *pcap.Capture {
	t.Helper()
	capture, err := pcap.Open(options, paths...)
	testenv.Must(t, err)
	return capture
}

func readWith(t testing.TB, options pcap.Options, files ...[]byte) result {
	t.Helper()
	var paths []string
	for _, file := range files {
		paths = append(paths, capgen.File(t, file))
	}
	return collect(t.Context(), open(t, options, paths...))
}

func read(t testing.TB, files ...[]byte) result {
	t.Helper()
	return readWith(t, pcap.Options{}, files...)
}

// A failer is a *testing.T or a *rapid.T.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func sameDatagram(a, b pcap.Datagram) bool {
	return a.Time.Equal(b.Time) && a.Src == b.Src && a.Dst == b.Dst && slices.Equal(a.Payload, b.Payload)
}

// expect checks everything. Each warning must hold its text.
func (r result) expect(t failer, want []pcap.Datagram, skipped counts, warnings ...string) {
	t.Helper()
	if r.err != nil || len(r.datagrams) != len(want) {
		t.Fatalf("got %d datagrams, want %d; error %v; report %+v", len(r.datagrams), len(want), r.err, r.Report)
	}
	for i, got := range r.datagrams {
		if !sameDatagram(got, want[i]) {
			t.Fatalf("datagram %d is %.200v, want %.200v", i, describe(got), describe(want[i]))
		}
	}
	got := counts{}
	for _, s := range r.Skipped {
		got[s.Reason] = s.Packets
	}
	if len(got)+len(skipped) > 0 && !cmp.Equal(got, skipped) {
		t.Fatalf("skipped %v, want %v", got, skipped)
	}
	if !slices.EqualFunc(r.Warnings, warnings, strings.Contains) {
		t.Fatalf("warnings are %q, want %q", r.Warnings, warnings)
	}
}

func describe(d pcap.Datagram) string {
	return fmt.Sprintf("%v %v > %v, %d bytes %x", d.Time, d.Src, d.Dst, len(d.Payload), d.Payload)
}

func (r result) expectError(t failer, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if r.err == nil || !strings.Contains(r.err.Error(), text) {
			t.Fatalf("the error is %v, want %q in it", r.err, text)
		}
	}
}

func asIPv6(d pcap.Datagram) pcap.Datagram {
	d.Src, d.Dst = netip.MustParseAddrPort("[2001:db8::1]:40000"), netip.MustParseAddrPort("[ff0e::7]:7148")
	return d
}

// bothFamilies returns short and empty datagrams in IPv4 and IPv6.
func bothFamilies() []pcap.Datagram {
	d := capgen.Numbered(4, 101)
	d[2].Payload, d[3].Payload = nil, d[3].Payload[:3]
	return []pcap.Datagram{d[0], asIPv6(d[1]), d[2], asIPv6(d[3])}
}

func plain(datagrams []pcap.Datagram) []byte { return capgen.Plain.Bytes(capgen.Records(datagrams)...) }

// packets returns a capture of IP packets, all at the time of the first Numbered datagram.
func packets(list ...[]byte) []byte {
	file := capgen.Plain.Header()
	for _, packet := range list {
		file = capgen.Plain.Append(file, capgen.Record{Time: capgen.Start, Frame: capgen.Ethernet(packet)})
	}
	return file
}

var ethernetPort = capgen.Interface{Link: capgen.LinkEthernet}

// blocks returns a pcapng file's blocks: two of header, and one for each datagram.
func blocks(ng capgen.Pcapng, datagrams []pcap.Datagram) [][]byte {
	list := [][]byte{ng.Section(), ng.Interface(ethernetPort)}
	for _, record := range capgen.Records(datagrams) {
		list = append(list, ng.Enhanced(0, ethernetPort, record))
	}
	return list
}

func pcapng(datagrams []pcap.Datagram) []byte {
	return slices.Concat(blocks(capgen.Pcapng{}, datagrams)...)
}

// patched returns a copy of data with some bytes replaced.
func patched(data []byte, at int, with ...byte) []byte {
	data = slices.Clone(data)
	copy(data[at:], with)
	return data
}

func matches(t testing.TB, texts ...string) (options pcap.Options) {
	t.Helper()
	for _, text := range texts {
		match, err := pcap.ParseMatch(text)
		testenv.Must(t, err)
		options.Match = append(options.Match, match)
	}
	return options
}
