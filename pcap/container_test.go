package pcap_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

func TestPcapForms(t *testing.T) {
	const withFCS = 0x2400_0000
	want := bothFamilies()
	want[1].Time = time.Unix(1<<32-1, 999_999_000) // unsigned, and then backward
	for _, form := range []capgen.Pcap{
		{Snaplen: 65535}, {BigEndian: true}, {Nano: true, Snaplen: 1<<32 - 1}, {Nano: true, BigEndian: true, Snaplen: 20},
		{Modified: true}, {Modified: true, BigEndian: true}, {Link: withFCS},
	} {
		t.Run(fmt.Sprintf("%+v", form), func(t *testing.T) {
			form.Link |= capgen.LinkEthernet
			read(t, form.Bytes(capgen.Records(want)...)).expect(t, want, nil)
		})
	}
}

func TestPcapFilesJoinedByCat(t *testing.T) {
	want := capgen.Numbered(6, 33)
	records := capgen.Records(want)
	for i := 2; i < 4; i++ {
		records[i].Frame = capgen.Packet(&want[i])
	}
	first, raw := plain(want[:2]), capgen.Pcap{BigEndian: true, Nano: true, Link: 101}
	modified := capgen.Pcap{Modified: true, Link: capgen.LinkEthernet}
	joined := slices.Concat(first, raw.Bytes(records[2:4]...), modified.Bytes(records[4]), plain(nil), plain(want[5:]))
	read(t, joined).expect(t, want, nil)
	read(t, joined[:len(first)+20]).expect(t, want[:2], nil, "cut off")
}

func TestPcapngSectionsInterfacesAndBlocks(t *testing.T) {
	want := capgen.Numbered(6, 33)
	want[1].Time = capgen.Start.Add(123456789)
	want[2].Time = capgen.Start.Add(time.Second / 512)
	want[3].Time = time.Time{}
	records := capgen.Records(want)
	records[2].Frame = capgen.Packet(&want[2])
	nano := capgen.Interface{Link: capgen.LinkEthernet, Resolution: new(uint8(9))}
	binaryRaw := capgen.Interface{Link: 101, Resolution: new(uint8(0x80 | 40)), Offset: capgen.Start.Unix() - 5}
	pico := capgen.Interface{Link: capgen.LinkEthernet, Resolution: new(uint8(12)), Offset: capgen.Start.Unix()}
	radio, early := capgen.Interface{Link: 147}, capgen.Interface{Link: capgen.LinkEthernet, Offset: -1000}
	little, big := capgen.Pcapng{}, capgen.Pcapng{BigEndian: true}
	got := read(t, slices.Concat(
		little.Section(), little.Interface(early), little.Interface(nano), little.Block(0xbad, []byte("custom")),
		little.Enhanced(0, early, records[0]), little.Obsolete(1, nano, records[1]),
		little.Interface(binaryRaw), little.Enhanced(2, binaryRaw, records[2]), little.Simple(records[3]), little.Block(5, nil),
		big.Section(), big.Interface(radio), big.Interface(pico),
		big.Enhanced(0, radio, records[0]), big.Enhanced(1, pico, records[4]), big.Obsolete(1, pico, records[5]),
	))
	got.expect(t, want, counts{"unknown_link_type_147": 1})
	if file := got.Files[0]; file.Format != "pcapng" || file.Records != 7 ||
		!slices.Equal(file.Links, []string{"Ethernet", "raw IP", "link type 147"}) {
		t.Errorf("the file is %+v", file)
	}
}

func TestSimpleBlockPaddingIsNotPayload(t *testing.T) {
	var ng capgen.Pcapng
	frame := capgen.Frame(&capgen.Numbered(1, 58)[0])
	file := slices.Concat(ng.Section(), ng.Interface(capgen.Interface{Link: capgen.LinkEthernet, Snaplen: 99}),
		ng.Simple(capgen.Record{Frame: frame[:99], Lost: 1}))
	read(t, file).expect(t, nil, counts{"cut_by_snaplen": 1})
}

func TestWildTimestampsCountAsMissing(t *testing.T) {
	var ng capgen.Pcapng
	want := capgen.Numbered(1, 10)
	packet := ng.Enhanced(0, ethernetPort, capgen.Records(want)[0])
	want[0].Time = time.Time{}
	for _, port := range []capgen.Interface{
		{Resolution: new(uint8(0))}, {Resolution: new(uint8(64))}, {Resolution: new(uint8(0x80 | 64))}, {Offset: 1 << 62},
		{Offset: -1 << 40},
	} {
		port.Link = capgen.LinkEthernet
		read(t, slices.Concat(ng.Section(), ng.Interface(port), packet)).expect(t, want, nil, "timestamps that make no sense")
	}
}

func TestCutAtEveryByte(t *testing.T) {
	want := capgen.Numbered(3, 20)
	for _, write := range []func([]pcap.Datagram) []byte{plain, pcapng} {
		whole, two := write(want), len(write(want[:2]))
		warning := fmt.Sprintf("capture.pcap is cut off at byte offset %d", two)
		for size := two + 4; size < len(whole); size++ {
			read(t, whole[:size]).expect(t, want[:2], counts{"cut_off": 1}, warning)
		}
		for _, zeros := range []int{1, 16, 5 << 20} {
			read(t, slices.Concat(whole[:two], make([]byte, zeros))).expect(t, want[:2], nil, warning)
		}
	}
	// In pcapng, the length at a block's end shows zeros that begin inside it.
	file := pcapng(want)
	read(t, slices.Concat(file[:len(file)-30], make([]byte, 4096))).expect(t, want[:2], counts{"cut_off": 1}, "cut off")
}

func TestLongestRecord(t *testing.T) {
	want := capgen.Numbered(2, 20)
	records := capgen.Records(want)
	records[0].Frame = append(records[0].Frame, make([]byte, 16<<20-len(records[0].Frame))...)
	file := capgen.Plain.Bytes(records...)
	read(t, file).expect(t, want, nil)
	collect(t.Context(), open(t, pcap.Options{}, pipeOf(t, file))).expect(t, want, nil)
	read(t, file[:1000]).expect(t, nil, counts{"cut_off": 1}, "cut off")
}

func TestDamage(t *testing.T) {
	want := capgen.Numbered(3, 20)
	classic, ng := plain(want), pcapng(want)
	record, block := len(plain(want[:1])), len(pcapng(want[:1]))
	inserted := func(block []byte) []byte { return slices.Concat(pcapng(want[:1]), block, ng) }
	section := capgen.Pcapng{}.Section()
	for _, test := range []struct {
		cause  string
		offset int
		file   []byte
	}{
		{"a record claims 16777217 bytes", record, patched(classic, record+8, 1, 0, 0, 1)},
		{"there are zeros", record, patched(classic, record, make([]byte, 40)...)},
		{"a block claims 0 bytes", block, patched(ng, block+4, 0)},
		{"a block claims 8 bytes", block, patched(ng, block+4, 8)},
		{"a block claims 101 bytes", block, patched(ng, block+4, 101)},
		{"a block claims 4294967280 bytes", block, patched(ng, block+4, 0xf0, 0xff, 0xff, 0xff)},
		{"a block begins with length 64", block, patched(ng, block+4, 64)},
		{"a packet is on interface 1", block, patched(ng, block+8, 1)},
		{"a packet claims 255 bytes", block, patched(ng, block+20, 255)},
		{"a block of type 0x6 has only 12 bytes", block, inserted(capgen.Pcapng{}.Block(6, nil))},
		{"a section has no byte-order mark", block, inserted(patched(section, 8, 0))},
		{"a section has version 2", block, inserted(patched(section, 12, 2))},
	} {
		t.Run(test.cause, func(t *testing.T) {
			text := fmt.Sprintf("capture.pcap is damaged at byte offset %d: %s", test.offset, test.cause)
			read(t, test.file).expectError(t, text)
			readWith(t, pcap.Options{Salvage: true}, test.file, classic).expect(t, append(want[:1:1], want...), counts{"damaged": 1}, text)
		})
	}
}

func TestNoCapture(t *testing.T) {
	for cause, file := range map[string][]byte{
		"it is empty":         nil,
		"it is not a capture": []byte("some text that is long enough for a header"),
		"it is cut off inside its header, after 12 bytes": plain(nil)[:12],
		"it is cut off inside its header, after 20 bytes": pcapng(nil)[:20],
	} {
		readWith(t, pcap.Options{Salvage: true}, file).expectError(t, "capture.pcap: "+cause)
	}
	read(t, plain(nil)).expect(t, nil, nil)
	read(t, capgen.Pcapng{}.Section()).expect(t, nil, nil)
}

func TestRotatedFiles(t *testing.T) {
	want := capgen.Numbered(4, 20)
	read(t, plain(want[:2]), plain(nil), pcapng(want[2:]), plain(nil)[:9], nil).expect(t, want, nil, "cut off", "is empty")
}

func TestZerosThatBeginInsideTheLastRecord(t *testing.T) {
	want := capgen.Numbered(3, 0)
	for i := range want {
		want[i].Payload = bytes.Repeat([]byte{byte(i + 1)}, 1308)
	}
	for name, write := range map[string]func(...capgen.Record) []byte{
		"pcap": capgen.Plain.Bytes, "ERF": capgen.ERF{}.Bytes, "snoop": capgen.Snoop{}.Bytes,
	} {
		t.Run(name, func(t *testing.T) {
			whole := write(capgen.Records(want)...)
			for _, from := range []int{len(whole) - 900, len(whole) - 48, 4096} {
				crashed := slices.Concat(whole[:from], make([]byte, 4096))
				read(t, crashed).expect(t, want[:2], counts{"cut_off": 1}, "only zeros follow")
				collect(t.Context(), open(t, pcap.Options{}, pipeOf(t, crashed))).
					expect(t, want[:2], counts{"cut_off": 1}, "only zeros follow")
			}
			read(t, slices.Concat(whole, make([]byte, 4096))).expect(t, want, nil, "only zeros follow")
			silent := slices.Clone(want)
			silent[1].Payload, silent[2].Payload = make([]byte, 1310), make([]byte, 1310)
			read(t, write(capgen.Records(silent)...)).expect(t, silent, nil)
		})
	}
}

func TestALivePipeDoesNotHoldBackAPayloadOfZeros(t *testing.T) {
	from, to, err := os.Pipe()
	testenv.Must(t, err)
	defer from.Close()
	defer to.Close()
	want := capgen.Numbered(1, 0)
	want[0].Payload = make([]byte, 900)
	_, err = to.Write(plain(want))
	testenv.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	collect(ctx, open(t, pcap.Options{Limit: 1}, fmt.Sprint("/dev/fd/", from.Fd()))).expect(t, want, nil)
	testenv.Must(t, ctx.Err())
}

func TestUser2IsUnknownUnlessItHoldsPKTAP(t *testing.T) {
	read(t, capgen.Pcap{Link: 149}.Bytes(capgen.Records(capgen.Numbered(2, 200))...)).expect(t, nil, counts{"unknown_link_type_149": 2})
}
