package pcap_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/pcap"
)

// A fragmented is a datagram in the three fragments a, b and c.
type fragmented struct {
	want    []pcap.Datagram
	header  capgen.IP
	segment []byte
	a, b, c []byte
}

func fragment(d pcap.Datagram, id uint32) fragmented {
	d.Time = capgen.Start
	f := fragmented{want: []pcap.Datagram{d}, header: capgen.IPOf(&d), segment: capgen.Segment(&d)}
	f.header.ID = id
	parts := f.header.Fragments(f.segment, 64)
	f.a, f.b, f.c = parts[0], parts[1], parts[2]
	return f
}

// eachFamily gives two datagrams that have the same ID and a last fragment of one byte.
func eachFamily(t *testing.T, test func(t *testing.T, f, other fragmented)) {
	d := capgen.Numbered(2, 121)
	t.Run("IPv4", func(t *testing.T) { test(t, fragment(d[0], 7), fragment(d[1], 7)) })
	t.Run("IPv6", func(t *testing.T) { test(t, fragment(asIPv6(d[0]), 7), fragment(asIPv6(d[1]), 7)) })
}

func TestFragmentsRepeatedOverlappingAndLost(t *testing.T) {
	eachFamily(t, func(t *testing.T, f, other fragmented) {
		read(t, packets(f.c, f.a, f.c, f.a, f.b)).expect(t, f.want, counts{"duplicate_fragments": 2})
		read(t, packets(f.a, f.c, f.header.Fragment(f.segment[32:128], 32, true))).expect(t, f.want, nil)
		read(t, packets(f.a, f.c)).expect(t, nil, counts{"incomplete_fragments": 2})
		read(t, packets(f.a, f.b), packets(f.c)).expect(t, f.want, nil)
		read(t, packets(f.a, f.c, other.a, other.b, other.c)).expect(t, other.want, counts{"incomplete_fragments": 2})
		read(t, packets(f.header.Fragment(f.segment, 0, false))).expect(t, f.want, nil)
		read(t, packets(f.header.Fragment(f.segment[:9], 0, true), f.header.Fragment(f.segment, 65528, false))).
			expect(t, nil, counts{"malformed": 2})
	})
}

func TestFragmentsOfOtherTraffic(t *testing.T) {
	eachFamily(t, func(t *testing.T, f, _ fragmented) {
		readWith(t, matches(t, "dst=:9"), packets(f.a, f.b, f.c, f.a, f.b)).expect(t, nil, counts{"not_matched": 5})
		readWith(t, matches(t, "dst=:9"), packets(f.b)).expect(t, nil, counts{"incomplete_fragments": 1})
		readWith(t, matches(t, "dst=10.0.0.1:9"), packets(f.b)).expect(t, nil, counts{"not_matched": 1})
		f.header.Protocol = capgen.TCP
		tcp := f.header.Fragments(f.segment, 64)
		read(t, packets(append(tcp, tcp[1])...)).expect(t, nil, counts{"not_udp": 4})
	})
}

func TestFragmentsExpireByCaptureTime(t *testing.T) {
	eachFamily(t, func(t *testing.T, f, _ fragmented) {
		after := func(delay time.Duration) result {
			f.want[0].Time = capgen.Start.Add(delay)
			return read(t, capgen.Plain.Append(packets(f.a, f.b), capgen.Record{Time: f.want[0].Time, Frame: capgen.Ethernet(f.c)}))
		}
		after(29*time.Second).expect(t, f.want, nil)
		after(31*time.Second).expect(t, nil, counts{"incomplete_fragments": 3})
		after(-time.Hour).expect(t, nil, counts{"incomplete_fragments": 3})
	})
}

func TestFragmentCutBySnaplen(t *testing.T) {
	eachFamily(t, func(t *testing.T, f, _ fragmented) {
		frame := capgen.Ethernet(f.b)
		file := capgen.Plain.Append(packets(f.a, f.c), capgen.Record{Time: capgen.Start, Frame: frame[:len(frame)-1], Lost: 1})
		read(t, file).expect(t, nil, counts{"cut_by_snaplen": 3})
	})
}

func TestStaleFragmentsAreGoneBeforeTheIDWraps(t *testing.T) {
	d := capgen.Numbered(3, 121)
	stale, fresh := fragment(d[0], 0), fragment(d[1], 0)
	list := [][]byte{stale.b, stale.c}
	var want []pcap.Datagram
	for id := range uint32(20_000) {
		f := fragment(d[2], id+1)
		list, want = append(list, f.a, f.b, f.c), append(want, f.want...)
	}
	read(t, packets(append(list, fresh.a, fresh.b, fresh.c)...)).expect(t, append(want, fresh.want...), counts{"incomplete_fragments": 2})
}

func TestLargestDatagrams(t *testing.T) {
	for _, d := range []pcap.Datagram{capgen.Numbered(1, 65507)[0], asIPv6(capgen.Numbered(1, 65527)[0])} {
		parts := capgen.IPOf(&d).Fragments(capgen.Segment(&d), 1480)
		slices.Reverse(parts)
		read(t, packets(append(parts, capgen.Packet(&d))...)).expect(t, []pcap.Datagram{d, d}, nil)
	}
}

func TestIncompleteDatagramsTakeBoundedMemory(t *testing.T) {
	const count = 10_000 // of 64 KB each
	d := capgen.Numbered(1, 8)
	header := capgen.IPOf(&d[0])
	var list [][]byte
	for header.ID = range uint32(count) {
		list = append(list, header.Fragment(d[0].Payload, 65000, false))
	}
	capture := open(t, pcap.Options{}, capgen.File(t, packets(append(list, capgen.Packet(&d[0]))...)))
	var stats runtime.MemStats
	report, err := capture.Read(t.Context(), func(*pcap.Datagram) error {
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return nil
	})
	if err != nil || report.Skipped[0].Packets != count || stats.HeapAlloc == 0 || stats.HeapAlloc > 100<<20 {
		t.Errorf("the heap held %d bytes; %+v, %v", stats.HeapAlloc, report, err)
	}
}

func TestReusedIDsNeverJoinTwoDatagrams(t *testing.T) {
	const count, lostIn = 4500, 5
	spoilt := func(d *pcap.Datagram) []byte { return patched(capgen.CheckedSegment(d), 6, 0x12, 0x34) }
	for name, c := range map[string]struct {
		segment  func(*pcap.Datagram) []byte
		ids      int
		reversed bool
	}{
		"checksums":              {capgen.CheckedSegment, 2000, false},
		"checksums, few IDs":     {capgen.CheckedSegment, 8, false},
		"checksums, one ID":      {capgen.CheckedSegment, 1, false},
		"checksums, reversed":    {capgen.CheckedSegment, 256, true},
		"no checksums":           {capgen.Segment, 256, false},
		"no checksums, one ID":   {capgen.Segment, 1, false},
		"no checksums, reversed": {capgen.Segment, 256, true},
		"spoilt checksums":       {spoilt, 256, false},
	} {
		for lost := range 3 {
			t.Run(fmt.Sprint(name, ", fragment ", lost), func(t *testing.T) {
				all := atStart(capgen.Numbered(count, 160))
				var list [][]byte
				for i := range all {
					header := capgen.IPOf(&all[i])
					header.ID = uint32(i % c.ids)
					parts := header.Fragments(c.segment(&all[i]), 64)
					if c.reversed {
						slices.Reverse(parts)
					}
					if i == lostIn {
						parts = slices.Delete(parts, lost, lost+1)
					}
					list = append(list, parts...)
				}
				read(t, packets(list...)).expect(t, slices.Delete(all, lostIn, lostIn+1), counts{"incomplete_fragments": 2})
			})
		}
	}
}

func TestFragmentsFarApartNeedAChecksum(t *testing.T) {
	for _, hasChecksums := range []bool{true, false} {
		all := atStart(capgen.Numbered(1100, 100))
		var list [][]byte
		for i := range all {
			header, segment := capgen.IPOf(&all[i]), capgen.Segment(&all[i])
			if hasChecksums {
				segment = capgen.CheckedSegment(&all[i])
			}
			header.ID = uint32(i)
			list = append(list, header.Fragments(segment, 64)...)
		}
		got := read(t, packets(slices.Concat(list[:1], list[2:], list[1:2])...))
		if hasChecksums {
			got.expect(t, append(all[1:], all[0]), nil)
		} else {
			got.expect(t, all[1:], counts{"incomplete_fragments": 2})
		}
	}
}
