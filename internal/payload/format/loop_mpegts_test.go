package format_test

import (
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
)

func TestTrimmingClosesAHoleInThePCR(t *testing.T) {
	const ahead = 2400 // ticks that a frame gains
	for name, c := range map[string]struct {
		early func(step int) uint64
		kept  int
	}{
		"no hole":             {func(int) uint64 { return 0 }, 50},
		"ahead at the end":    {func(step int) uint64 { return ahead * uint64(max(step-43, 0)) }, 46},
		"behind at the start": {func(step int) uint64 { return ahead * uint64(min(step, 6)) }, 46},
	} {
		for _, inRTP := range []bool{false, true} {
			capture := streamgen.MPEGTS{FirstTime: 1e6, InRTP: inRTP, Early: c.early}.Datagrams(50)
			p := plan(t, "mpegts", capture)
			sent := loop(t, p, capture, 3)
			if steps := strings.Join(p.Steps(), ""); len(sent) != 3*c.kept || strings.Contains(steps, "the PCR steps by") {
				t.Errorf("%s: a pass keeps %d datagrams: %s", name, len(sent)/3, steps)
			}
			// Each datagram is a frame: the PCR is in its first cell, and the DTS in its second.
			var bare datagrams
			var pcr, dts uint64
			for i, d := range sent {
				d.Payload = d.Payload[len(d.Payload)%188:]
				bare = append(bare, d)
				b := func(at int) uint64 { return uint64(d.Payload[at]) }
				newPCR := b(6)<<25 | b(7)<<17 | b(8)<<9 | b(9)<<1 | b(10)>>7
				newDTS := b(207)<<22 | b(208)>>1<<15 | b(209)<<7 | b(210)>>1
				if i > 0 && (newPCR-pcr > 9000 || newDTS-dts != 3600) {
					t.Fatalf("%s: at datagram %d, the PCR steps by %d and the DTS by %d", name, i, newPCR-pcr, newDTS-dts)
				}
				pcr, dts = newPCR, newDTS
			}
			expectFaults(t, "mpegts", sent, counts{})
			expectFaults(t, "mpegts", bare, counts{})
		}
	}
}
