package pcap_test

import (
	"slices"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/pcap"
)

var dedup = pcap.Options{Dedup: true}

func linkNamed(name string) capgen.Link {
	return capgen.Links[slices.IndexFunc(capgen.Links, func(l capgen.Link) bool { return l.Name == name })]
}

func TestCopiesAndRepeats(t *testing.T) {
	const ethernetSource, sll2Interface, ttl, ipID, ipSource = 11, 7, 14 + 8, 14 + 5, 14 + 15
	for _, test := range []struct {
		name, link string
		id         uint32
		later      time.Duration
		changed    int  // the byte of the frame in which the second differs, if not 0
		isCopy     bool // if it is on another interface, that is proven
	}{
		{"another interface", "sll2", 0, 800 * time.Microsecond, sll2Interface, true},
		{"another link header", "ethernet", 0, 9 * time.Millisecond, ethernetSource, true},
		{"another TTL", "ethernet", 0, time.Microsecond, ttl, true},
		{"no interface is named", "sll", 0, 5 * time.Microsecond, 0, true},
		{"mirrored twice", "ethernet", 7, 5 * time.Microsecond, 0, true},
		{"a repeat with a new ID", "ethernet", 7, 5 * time.Microsecond, ipID, false},
		{"a repeat without IDs", "sll2", 0, 5 * time.Microsecond, 0, false},
		{"a slow repeat", "sll", 0, 2 * time.Millisecond, 0, false},
		{"a slow repeat elsewhere", "sll2", 0, 11 * time.Millisecond, sll2Interface, false},
		{"a redundant leg", "ethernet", 7, time.Microsecond, ipSource, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			link, originals := linkNamed(test.link), capgen.Numbered(5, 40)
			var records []capgen.Record
			for _, d := range originals {
				header := capgen.IPOf(&d)
				header.ID = test.id
				frame := link.Wrap(header.Packet(capgen.Segment(&d)))
				again := slices.Clone(frame)
				if test.changed != 0 {
					again[test.changed]++
				}
				records = append(records, capgen.Record{Time: d.Time, Frame: frame},
					capgen.Record{Time: d.Time.Add(test.later), Frame: again})
			}
			file := capgen.Pcap{Link: uint32(link.Type)}.Bytes(records...)
			all := readWith(t, pcap.Options{KeepCopies: true}, file)
			all.expect(t, all.datagrams, nil)
			switch {
			case len(all.datagrams) != 10:
				t.Fatalf("got %d datagrams", len(all.datagrams))
			case test.isCopy && test.changed == sll2Interface:
				read(t, file).expect(t, originals, counts{"duplicates": 5})
				readWith(t, dedup, file).expect(t, originals, counts{"duplicates": 5})
			case test.isCopy:
				read(t, file).expect(t, all.datagrams, nil, "5 of the first 10 look like copies; --dedup")
				readWith(t, dedup, file).expect(t, originals, counts{"duplicates": 5})
			default:
				read(t, file).expect(t, all.datagrams, nil)
				readWith(t, dedup, file).expect(t, all.datagrams, nil)
			}
		})
	}
}

// An idle FPGA sends one payload again and again, with one ID.
func TestConstantStream(t *testing.T) {
	stream := capgen.Numbered(3000, 0)
	var ng capgen.Pcapng
	twice := slices.Concat(ng.Section(), ng.Interface(ethernetPort), ng.Interface(ethernetPort))
	for _, record := range capgen.Records(stream) {
		twice = append(append(twice, ng.Enhanced(0, ethernetPort, record)...), ng.Enhanced(1, ethernetPort, record)...)
	}
	readWith(t, dedup, twice).expect(t, stream, counts{"duplicates": 3000})

	// Where nothing tells the interface, the first repeats look like copies.
	ambiguous := onLink(linkNamed("sll"), stream, 0)
	read(t, ambiguous).expect(t, stream, nil)
	readWith(t, dedup, ambiguous).expect(t, slices.Delete(stream, 1, 8), counts{"duplicates": 7})
}

func TestCopiesAreFoundThroughALongCapture(t *testing.T) {
	const count, behind = 140_000, 5
	want := capgen.Numbered(count, 8)
	file := capgen.Plain.Header()
	records := capgen.Records(want)
	for i := range count + behind {
		if i < count {
			file = capgen.Plain.Append(file, records[i])
		}
		if i >= behind {
			file = capgen.Plain.Append(file, capgen.Record{Time: records[i-behind].Time, Frame: patched(records[i-behind].Frame, 0, 4)})
		}
	}
	readWith(t, dedup, file).expect(t, want, counts{"duplicates": count})
}

func TestDoubledFragmentsAreNoLoss(t *testing.T) {
	eachFamily(t, func(t *testing.T, f, other fragmented) {
		read(t, packets(f.a, f.a, f.b, f.b, f.c, f.c)).expect(t, f.want, counts{"duplicate_fragments": 3})
		read(t, packets(f.a, f.b, f.a, f.c, f.b, f.c)).expect(t, f.want, counts{"duplicate_fragments": 3})
		readWith(t, dedup, packets(f.a, f.b, f.c, f.a, f.b, f.c)).expect(t, f.want, counts{"duplicates": 3})
		// The next datagram with that ID is neither a copy, nor completed by one.
		read(t, packets(f.a, f.a, f.b, f.b, f.c, f.c, other.a, other.b)).
			expect(t, f.want, counts{"duplicate_fragments": 3, "incomplete_fragments": 2})
	})
}

func TestHeadersAloneMakeNoFalseCopies(t *testing.T) {
	const size, sll2Interface = 40, 7
	for name, c := range map[string]struct{ interfaces, copies, checksums int }{"sll": {1, 1, 1}, "sll2": {3, 2, 6}} {
		link := linkNamed(name)
		var records []capgen.Record
		for i, d := range capgen.Numbered(6, size) {
			d = asIPv6(d)
			for again := range c.copies {
				frame := link.Wrap(capgen.Packet(&d))
				frame[sll2Interface] += byte(i%c.interfaces + 10*again)
				frame[len(frame)-size-1] = byte(i % c.checksums)
				records = append(records, capgen.Record{Time: capgen.Start, Frame: frame[:len(frame)-size], Lost: size})
			}
		}
		if got := readWith(t, pcap.Options{Pad: true, Dedup: true},
			capgen.Pcap{Link: uint32(link.Type)}.Bytes(records...)); len(got.datagrams) != 6 {
			t.Errorf("%s: %d datagrams stay, want 6", name, len(got.datagrams))
		}
	}
}

// onInterface records a datagram as `tcpdump -i any` does.
func onInterface(d pcap.Datagram, index byte) capgen.Record {
	const sll2Interface = 7
	return capgen.Record{Time: d.Time, Frame: patched(linkNamed("sll2").Wrap(capgen.Packet(&d)), sll2Interface, index)}
}

func TestCopiesThatBeginLateAreDroppedUnasked(t *testing.T) {
	const first, behind = 3000, 2500
	want := capgen.Numbered(8000, 300)
	var ng capgen.Pcapng
	twoPorts := slices.Concat(ng.Section(), ng.Interface(ethernetPort), ng.Interface(ethernetPort))
	var cooked []capgen.Record
	add := func(d pcap.Datagram, index byte) {
		cooked = append(cooked, onInterface(d, index))
		twoPorts = append(twoPorts, ng.Enhanced(int(index), ethernetPort, capgen.Record{Time: d.Time, Frame: capgen.Frame(&d)})...)
	}
	for i := range want {
		want[i].Time = capgen.Start.Add(time.Duration(i) * time.Microsecond)
		add(want[i], 0)
		if i >= first+behind {
			add(want[i-behind], 1)
		}
	}
	copies := counts{"duplicates": uint64(len(want) - first - behind)}
	read(t, capgen.Pcap{Link: 276}.Bytes(cooked...)).expect(t, want, copies)
	read(t, twoPorts).expect(t, want, copies)
}

// The original takes the direct path, and its copy the general one.
func TestLateCopiesWithATagAreDropped(t *testing.T) {
	for _, size := range []int{40, 300} {
		want := capgen.Numbered(2000, size)
		var ng capgen.Pcapng
		file := slices.Concat(ng.Section(), ng.Interface(ethernetPort), ng.Interface(ethernetPort))
		for i, d := range want {
			file = append(file, ng.Enhanced(0, ethernetPort, capgen.Record{Time: d.Time, Frame: capgen.Frame(&d)})...)
			if i >= 1900 {
				tagged := linkNamed("vlan").Wrap(capgen.Packet(&d))
				file = append(file, ng.Enhanced(1, ethernetPort, capgen.Record{Time: d.Time, Frame: tagged})...)
			}
		}
		read(t, file).expect(t, want, counts{"duplicates": 100})
	}
}

func TestPayloadsThatDifferOnlyInTheMiddleAreNoCopies(t *testing.T) {
	want := capgen.Numbered(200, 0)
	var records []capgen.Record
	for i := range want {
		want[i].Time, want[i].Payload = capgen.Start, patched(make([]byte, 1000), 500, byte(i))
		records = append(records, onInterface(want[i], byte(i/2%2)))
	}
	read(t, capgen.Pcap{Link: 276}.Bytes(records...)).expect(t, want, nil)
}
