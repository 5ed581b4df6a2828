package format_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
)

// withTrailers makes cells of 204 bytes, whose last so many are Reed-Solomon parity. It divides
// by one root's factor at a time, with logarithms, and so shares nothing with the product's code.
func withTrailers(all datagrams, paritySize int) datagrams {
	var powers, logs [256]int
	for i, x := 0, 1; i < 255; i++ {
		powers[i], logs[x] = x, i
		x = x<<1 ^ x>>7*0x11d
	}
	times := func(a, b int) int {
		if a == 0 || b == 0 {
			return 0
		}
		return powers[(logs[a]+logs[b])%255]
	}
	generator := []int{1}
	for root := range paritySize {
		shifted := append(slices.Clone(generator), 0)
		for i, term := range generator {
			shifted[i+1] ^= times(term, powers[root])
		}
		generator = shifted
	}
	all = slices.Clone(all)
	for i, d := range all {
		header := len(d.Payload) % 188
		all[i].Payload = slices.Clone(d.Payload[:header])
		for cell := range slices.Chunk(d.Payload[header:], 188) {
			data := slices.Concat(cell, slices.Repeat([]byte{0xa9}, 16-paritySize))
			rest := slices.Concat(data, make([]byte, paritySize))
			for at := range data {
				for k, factor := 0, int(rest[at]); k < len(generator); k++ {
					rest[at+k] ^= byte(times(generator[k], factor))
				}
			}
			all[i].Payload = slices.Concat(all[i].Payload, data, rest[len(data):])
		}
	}
	return all
}

func TestCellsOf204BytesLoopWithTheirParity(t *testing.T) {
	for _, paritySize := range []int{0, 8, 16} {
		for _, inRTP := range []bool{false, true} {
			live := withTrailers(streamgen.MPEGTS{InRTP: inRTP}.Datagrams(15), paritySize)
			sent := looped(t, plan(t, "mpegts", live[:5]), live[:5], 3)
			expectPayloads(t, sent, live)
			expectFaults(t, "mpegts", sent, counts{})
		}
	}
}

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
			sent := looped(t, p, capture, 3)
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

func TestAStreamWithOneTimeLastsAsLongAsItsCapture(t *testing.T) {
	capture := streamgen.MPEGTS{DatagramsPerFrame: 20}.Datagrams(1)
	expectSteps(t, plan(t, "mpegts", capture), "adds 0.002 s to PCR")
}
