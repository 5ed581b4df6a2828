package format_test

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/payload/generate"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
)

// The headers here were worked out from the layouts, and not by the encoders.
func TestGeneratedHeaders(t *testing.T) {
	for _, c := range []struct {
		format, parameters string
		groups, size       int
		last               string // the header of the last packet in two steps
	}{
		{"feng", "", 2, 8264, `5304020600000008 800100000000017f 8002000000004000 8003000000002000 8004000000002000
			9600000000200000 c10100000000003f c103000000000010 4300000000000000`},
		{"digitiser", "", 1, 5192, `5304020600000008 8001000000000005 8002000000001400 8003000000000000 8004000000001400
			9600000000001000 b101000000000001 b102000000000000 3300000000000000`},
		{"station", "scan=5", 1, 8248, `5304020600000006 800100530e186a89 8004000000002000 b010000000000005
			b000000700010047 b001010100010000 3300000000000000`},
		{"station", "layout=older", 1, 8264, `5304020600000008 8001000700000001 8004000000002000 9027000067748580 9600000000036000
			90110000034e62ce b000000000010047 b001010100010000 3300000000000000`},
		{"vdif", "", 1, 8032, "01000000 00000032 ec030000 01000f04 00000000000000000000000000000000"},
		{"vdif", "layout=legacy channels=4 bits=4", 1, 8016, "01000040 00000032 ea030002 01000f0c"},
		{"codif", "", 1, 7232, "01000000 00000000 321014e2 00001b00 00000000 00000100 0e000700 80030000 0048e80100000000 fecaedfe"},
		{"drx", "", 1, 4128, "dec0de5c 09000000 00000000 000a0000 04b89db2717a2000 60a72f05 00000000"},
		{"psr", "scan=9", 1, 6288, `0100000000000000 00008064f8921700 80857467 82303700 30c330fc0b000000 0000803f000000000000000000000000
			98010000 1800 1800 2000 0100 edfeadbe 02100020 0403 0000 0900000000000000`},
	} {
		all := streamgen.Instrument{Format: c.format, Parameters: c.parameters, Groups: c.groups}.Datagrams(2)
		payload, want := all[len(all)-1].Payload, strings.Join(strings.Fields(c.last), "")
		if got := hex.EncodeToString(payload[:len(want)/2]); len(payload) != c.size || got != want {
			t.Errorf("%s %s: %d bytes, want %d, that begin\n%s, want\n%s", c.format, c.parameters, len(payload), c.size, got, want)
		}
	}
}

func TestALoopedInstrumentEqualsALongerOne(t *testing.T) {
	for _, c := range []struct{ rule, format, parameters string }{
		{"spead", "feng", "antennas=3 data-size=6000"},
		{"spead", "digitiser", "antennas=2"},
		{"spead", "station", "antennas=2 beams=2"},
		{"spead", "station", "antennas=2 layout=older"},
		{"codif", "codif", "data-threads=2 sample-rate=1280/27"},
		{"psr:attoseconds", "psr", "beams=2"},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			sender := streamgen.Instrument{Format: c.format, Parameters: c.parameters, Groups: 2, Data: generate.Data{Zeros: true}}
			capture := sender.Datagrams(4)
			expectPayloads(t, looped(t, plan(t, c.rule, capture), capture, 3), sender.Datagrams(12))
		})
	}
}

func TestLossIsFoundInStationPackets(t *testing.T) {
	for _, layout := range []string{"newer", "older"} {
		all := streamgen.Instrument{Format: "station", Parameters: "channels=2 layout=" + layout}.Datagrams(10)
		expectFaults(t, "spead", all, counts{})
		expectFaults(t, "spead", append(swapped(without(all, 5), 9, 11), all[18]), counts{Missing: 1, Reordered: 1, Duplicated: 1})
	}
}

func TestARuleKeepsToItsFlows(t *testing.T) {
	heaps, counted := streamgen.SPEAD{}, streamgen.Counter{Groups: 3}
	mix := func(steps, counts int) (all datagrams) {
		for _, d := range counted.Datagrams(counts) {
			if d.Dst.Port() != 7148 {
				all = append(all, d)
			}
		}
		return append(all, heaps.Datagrams(steps)...)
	}
	capture := mix(2, 30)
	for rules, want := range map[string]datagrams{
		"spead:dst=:7148":                     append(mix(0, 30), heaps.Datagrams(4)[2:]...),
		"spead:dst=:7148 u64be@0:dst!=:7148":  append(mix(0, 60)[20:], heaps.Datagrams(4)[2:]...),
		"u64be@0+30:dst=:7149,dst=:7150-7151": append(mix(0, 60)[20:], heaps.Datagrams(2)...),
	} {
		expectPayloads(t, looped(t, plan(t, rules, capture), capture, 2)[len(capture):], want)
	}
	if got := checked(t, "u64be@0:dst=:7149", capture).Totals(); got.Packets != 10 || got.Foreign != 12 || got.Any() {
		t.Errorf("the check finds %+v", got)
	}
}
