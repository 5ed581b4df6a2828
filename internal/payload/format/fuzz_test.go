package format_test

import (
	"encoding/binary"
	"net/netip"
	"testing"

	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
)

var senders = []struct {
	rule string
	streamgen.Sender
}{
	{"spead", streamgen.SPEAD{Engines: 2, PacketsPerHeap: 2, ItemsOnce: true, Start: true, Stop: true, DataSize: 8}},
	{"spead:step=4096", streamgen.SPEAD{Groups: 2, Flavour40: true, DescriptorEvery: 2, DataSize: 8}},
	{"vdif", streamgen.VDIF{Threads: 2, FPS: 3, VTP: true, DataSize: 8}},
	{"codif", streamgen.CODIF{Threads: 2, Frames: 3, DataSize: 8}},
	{"psr:attoseconds", streamgen.PSR{Blocks: 2, DataSize: 8}},
	{"velodyne", streamgen.Instrument{Format: "velodyne"}},
	{"hesai", streamgen.Instrument{Format: "hesai", Parameters: "data-size=30"}},
	{"lofar", streamgen.Instrument{Format: "lofar", Parameters: "data-size=64"}},
	{"rtp", streamgen.RTP{Sources: 2, DataSize: 8}},
	{"u64be@0", streamgen.Counter{Groups: 2, DataSize: 8}},
	{"mpegts", streamgen.MPEGTS{}},
	{"mpegts", streamgen.MPEGTS{InRTP: true}},
	{"vita49", streamgen.VITA49{Streams: 2, Class: true, ContextEvery: 2}},
	{"vita49:rate=1000", streamgen.VITA49{Rate: 1000, Ticks: 300}},
	{messageRule, streamgen.Messages{Counts: []uint16{2, 0, 5}}},
}

// A fuzzed capture is records of a byte that picks the ports, a length and a payload.
func encode(all datagrams) (data []byte) {
	for _, d := range all {
		data = append(data, byte(d.Src.Port()&3<<2|d.Dst.Port()&3))
		data = append(binary.BigEndian.AppendUint16(data, uint16(len(d.Payload))), d.Payload...)
	}
	return data
}

func decode(data []byte) (all datagrams) {
	port := func(n byte) netip.AddrPort { return netip.AddrPortFrom(netip.IPv6Loopback(), uint16(n&3)) }
	for len(data) >= 3 {
		end := min(3+int(binary.BigEndian.Uint16(data[1:])), len(data))
		all = append(all, datagram{Src: port(data[0] >> 2), Dst: port(data[0]), Payload: data[3:end:end]})
		data = data[end:]
	}
	return all
}

func FuzzCapture(f *testing.F) {
	for i, s := range senders {
		f.Add(uint8(i), encode(s.Datagrams(4)))
		f.Add(uint8(i), encode(streamgen.Merge(s.Datagrams(3), 3)))
	}
	f.Fuzz(func(t *testing.T, pick uint8, data []byte) {
		rule, capture := senders[int(pick)%len(senders)].rule, decode(data)
		checker := checked(t, rule, capture)
		checker.Results()
		if got := checker.Totals(); got.Packets+got.Foreign > uint64(len(capture)) {
			t.Fatalf("%d datagrams give %+v", len(capture), got)
		}
		if found := survey(capture); found.Split != "" {
			split(t, found.Split, capture)
		}
		if p, err := tryPlan(t, rule, capture); err == nil {
			looped(t, p, capture, 3)
		}
	})
}

func FuzzParseRule(f *testing.F) {
	for _, text := range []string{"spead:item=0x1601,step=1", "vdif:fps=9", "codif:frames=1,period=2", "psr:attoseconds", "u24le@12+100", "vita49:rate=5", messageRule} {
		f.Add(text)
	}
	capture := streamgen.VDIF{}.Datagrams(3)
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := format.ParseRule(text)
		if err != nil {
			return
		}
		if p, err := tryPlan(t, rule.String(), capture); err == nil {
			looped(t, p, capture, 2)
		}
	})
}
