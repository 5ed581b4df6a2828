package format_test

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
)

// inBatches deals runs of datagrams to two sockets, as sending threads may.
func inBatches(size int, all datagrams) (a, b datagrams) {
	for i, batch := range slices.Collect(slices.Chunk(all, size)) {
		if i%2 == 0 {
			a = append(a, batch...)
		} else {
			b = append(b, fromPort(9, batch)...)
		}
	}
	return a, b
}

func toPort(port uint16, all datagrams) datagrams {
	return slices.DeleteFunc(slices.Clone(all), func(d datagram) bool { return d.Dst.Port() != port })
}

func TestFaults(t *testing.T) {
	strided, heaps := streamgen.Counter{Stride: 80}.Datagrams(200), streamgen.SPEAD{PacketsPerHeap: 4}.Datagrams(20)
	dealt, frames := streamgen.Counter{Groups: 4}.Datagrams(200), streamgen.VDIF{FPS: 10}.Datagrams(40)
	threadA, threadB := inBatches(16, without(streamgen.Counter{}.Datagrams(1000), 500))
	oddPackets, evenPackets := inBatches(1, heaps)
	var inPairs datagrams
	for pair := range slices.Chunk(heaps, 8) {
		inPairs = append(inPairs, mixed(pair[:4], pair[4:])...)
	}
	for name, c := range map[string]struct {
		rule     string
		received datagrams
		want     counts
	}{
		"the stride after early loss":   {"u64be@0", without(strided, 1, 3, 5), counts{Missing: 3}},
		"the stride after a first swap": {"u64be@0", swapped(strided, 0, 1), counts{Reordered: 1}},
		"a very late packet":            {"u64be@0", append(without(strided, 1), strided[1]), counts{Reordered: 1}},
		"a stated step":                 {"u64be@0+1", toPort(7148, dealt), counts{Missing: 147}},
		"one group of four":             {"u64be@0", toPort(7148, dealt), counts{}},
		"two groups of four":            {"u64be@0", mixed(toPort(7148, dealt), toPort(7149, dealt)), counts{}},
		"loss in a dealt counter":       {"u64be@0", without(dealt, 50, 51, 99), counts{Missing: 3}},
		"sockets read one by one": {"u64be@0",
			slices.Concat(toPort(7150, dealt), toPort(7148, dealt)[:40], toPort(7149, dealt), toPort(7151, dealt)), counts{}},
		"batches from two threads": {"u64be@0", slices.Concat(threadB, threadA), counts{Missing: 1}},
		"senders in lockstep":      {"u64be@0", mixed(strided, fromPort(9, without(strided, 7))), counts{Missing: 1}},

		"loss across a second":       {"vdif", without(frames, 9, 10), counts{Missing: 2}},
		"a swap across a second":     {"vdif", swapped(frames, 9, 10), counts{Reordered: 1}},
		"a whole second lost":        {"vdif", slices.Concat(frames[:15], frames[35:]), counts{Missing: 20}},
		"each last frame lost":       {"vdif:fps=10", without(frames, 9, 19, 29, 39), counts{Missing: 3}},
		"a thread's only last frame": {"vdif", without(streamgen.VDIF{FPS: 10, Threads: 2}.Datagrams(15), 18), counts{Missing: 1}},

		"a packet of a heap":      {"spead", without(heaps, 9, 10), counts{Missing: 1, IncompleteHeaps: 1, lostPackets: 2}},
		"a whole heap":            {"spead", without(heaps, 8, 9, 10, 11), counts{Missing: 1, MissedSteps: 1, lostPackets: 4}},
		"in the first and last":   {"spead", without(heaps, 1, 78), counts{Missing: 2, IncompleteHeaps: 2}},
		"cut short, then a stop":  {"spead", without(streamgen.SPEAD{PacketsPerHeap: 4, Stop: true}.Datagrams(5), 19), counts{}},
		"untimed, before a stop":  {"spead:item=none", without(streamgen.SPEAD{PacketsPerHeap: 4, Stop: true}.Datagrams(5), 19), counts{}},
		"a swap within a heap":    {"spead", swapped(heaps, 9, 10), counts{Reordered: 1}},
		"a swap between heaps":    {"spead", swapped(heaps, 11, 12), counts{Reordered: 1}},
		"timestamps interleaved":  {"spead", inPairs, counts{}},
		"a packet twice":          {"spead", append(heaps[:80:80], heaps[9]), counts{Duplicated: 1}},
		"a heap over two sockets": {"spead", mixed(oddPackets, evenPackets), counts{}},
		"one engine sent twice":   {"spead", mixed(heaps, fromPort(9, heaps)), counts{Duplicated: 80}},
		"counted by heap counter": {"spead:item=1", without(streamgen.SPEAD{TimestampItem: 9}.Datagrams(9), 4),
			counts{Missing: 1, MissedSteps: 1}},
	} {
		t.Run(name, func(t *testing.T) { expectFaults(t, c.rule, c.received, c.want) })
	}
}

func TestOldTimestampsUnderNewCountersAreCaught(t *testing.T) {
	capture := streamgen.SPEAD{}.Datagrams(3)
	expectFaults(t, "spead", looped(t, plan(t, "spead:item=none", capture), capture, 4), counts{Duplicated: 9})
}

func TestALoopLongerThanTheHeapMemoryIsCaught(t *testing.T) {
	capture := streamgen.SPEAD{DataSize: 1}.Datagrams(20_000)
	expectFaults(t, "spead", slices.Repeat(capture, 2), counts{Duplicated: 20_000})
}

func TestHeapsWithoutATimestampSayWhatGoesUnseen(t *testing.T) {
	results := checked(t, "spead", streamgen.SPEAD{TimestampItem: 0x1601}.Datagrams(5)).Results()
	if len(results) != 1 || results[0].Packets != 5 || !strings.Contains(results[0].Note, "spead:item=ID") {
		t.Errorf("found %+v", results)
	}
}

func TestWhatIsNotCheckedIsCounted(t *testing.T) {
	received := streamgen.Counter{}.Datagrams(100)
	received[50].Payload[1] ^= 0x10
	want := check.Totals{Counts: counts{Missing: 1}.of(99), Foreign: 2, Unchecked: 1}
	if got := checked(t, "u64be@0", append(received, zeros(2, 7)...)).Totals(); got != want {
		t.Errorf("found %+v, want %+v", got, want)
	}

	crowd := zeros(20_000, 8)
	for i := range crowd {
		crowd[i].Src = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, byte(i >> 8), byte(i)}), 1)
	}
	if got := checked(t, "u64be@0", crowd).Totals(); got.Packets != 16384 || got.Unchecked != 20_000-16384 {
		t.Errorf("found %+v", got)
	}
}

func TestLossIsExactBeyondTheMemoryOfHoles(t *testing.T) {
	checker, d := check.NewChecker(parse(t, "u32be@0")), datagram{Payload: make([]byte, 4)}
	for n := range uint32(300_000) {
		binary.BigEndian.PutUint32(d.Payload, n)
		if n%3 != 1 {
			checker.Observe(&d)
		}
	}
	if got := checker.Totals().Counts; got != (counts{Missing: 100_000}.of(200_000)) {
		t.Errorf("found %+v", got)
	}
}
