package format_test

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// fromPort returns the datagrams as another socket would send them.
func fromPort(port uint16, all datagrams) datagrams {
	all = slices.Clone(all)
	for i := range all {
		all[i].Src = netip.AddrPortFrom(all[i].Src.Addr(), port)
	}
	return all
}

// mixed deals out the datagrams of several senders in turn.
func mixed(senders ...datagrams) (all datagrams) {
	for i := 0; len(all) < len(slices.Concat(senders...)); i++ {
		for _, sent := range senders {
			if i < len(sent) {
				all = append(all, sent[i])
			}
		}
	}
	return all
}

func zeros(count, size int) datagrams {
	return slices.Repeat(datagrams{{Payload: make([]byte, size)}}, count)
}

func expectSteps(t *testing.T, p *loop.Plan, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if steps := strings.Join(p.Steps(), "\n"); !strings.Contains(steps, text) {
			t.Errorf("no %q in:\n%s", text, steps)
		}
	}
}

func TestEachRefusalNamesWhatMendsIt(t *testing.T) {
	spead := streamgen.SPEAD{PacketsPerHeap: 4}
	for _, c := range []struct {
		rules   string
		capture datagrams
		want    string
		mended  string
	}{
		{"spead", spead.Datagrams(1), "pass spead:step=N", "spead:step=4096"},
		{"spead", without(streamgen.SPEAD{}.Datagrams(6), 1, 3, 4), "uneven steps; pass spead:step=N", "spead:step=4096"},
		{"spead:item=0x1601", streamgen.SPEAD{TimestampItem: 0x1601}.Datagrams(1),
			"pass spead:item=0x1601,step=N", "spead:item=0x1601,step=1"},
		{"spead:item=0x1601", spead.Datagrams(3), "no heap has an immediate item 0x1601", "spead:item=none"},
		{"spead:item=0x4300", spead.Datagrams(3), "is in the heap's data", "spead:item=none"},
		{"spead", spead.Datagrams(1)[:3], "no whole heap", "u48be@10+1"},
		{"spead", streamgen.Merge(spead.Datagrams(3), 4), "pass --split spead", ""},
		{"vdif", streamgen.Merge(streamgen.VDIF{}.Datagrams(8), 4), "pass --split vdif", ""},
		{"codif", streamgen.Merge(streamgen.CODIF{}.Datagrams(8), 4), "pass --split 128", ""},
		{"vdif", streamgen.VDIF{}.Datagrams(3), "pass vdif:fps=N", "vdif:fps=1000"},
		{"vdif", timed(without(streamgen.VDIF{Threads: 2, FirstFrame: 990, VTP: true}.Datagrams(20), 18, 19), every(0)),
			"were lost; pass vdif:fps=N", "vdif:fps=1000"},
		{"vdif:fps=2", streamgen.VDIF{}.Datagrams(3), "frame number 2 is too high", "vdif:fps=3"},
		{"codif", streamgen.CODIF{NoRate: true}.Datagrams(3), "pass codif:frames=N,period=SECONDS", "codif:frames=1000,period=27"},
		{"psr:attoseconds", streamgen.PSR{}.Datagrams(1), "pass psr:attoseconds,step=N", "psr:attoseconds,step=5"},
		{"rtp", streamgen.RTP{}.Datagrams(1), "pass rtp:step=N", "rtp:step=160"},
		{"rtp", streamgen.RTP{PacketsPerFrame: 3}.Datagrams(1), "pass rtp:step=N", "rtp:step=3000"},
		{"u64be@0", zeros(3, 64), "never changes; check the offset and byte order, or say what a pass adds: u64be@0+STEP", "u64be@0+1"},
		{"u16le@0", streamgen.Counter{Width: 2, LittleEndian: true, Stride: 1<<16 - 1}.Datagrams(9), "counts down", "u16le@0+65527"},
		{"u64be@0", without(streamgen.Counter{}.Datagrams(6), 1, 3, 4), "uneven steps", "u64be@0+6"},
		{"u64be@0", without(streamgen.Counter{}.Datagrams(20), 2, 5, 6, 9, 13, 14, 15, 18), "uneven steps", "u64be@0+20"},
		{"u64be@0", append(streamgen.Counter{Stride: 10}.Datagrams(900), streamgen.Counter{First: 8991}.Datagrams(1)...),
			"uneven steps", "u64be@0+9000"},
		{"u64be@60", zeros(3, 64), "no payload of the 3 is at least 68 bytes long", ""},
		{"spead", zeros(3, 64), "no payload of the 3 is SPEAD", ""},
		{"vdif", spead.Datagrams(3), "is VDIF", "spead"},
		{"spead", append(zeros(20, 1000), spead.Datagrams(3)...), "20 payloads of the 32 are not SPEAD; leave them out with --match", ""},
		{"spead u16be@14+1", spead.Datagrams(3), "spead and u16be@14+1 overlap", "spead u16be@64+1"},
		{"u32be@0+1 u8@3+1", zeros(1, 8), "overlap", "u32be@0+1 u8@4+1"},
	} {
		if _, err := tryPlan(t, c.rules, c.capture); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s gives %v, want %q", c.rules, err, c.want)
		}
		if c.mended != "" {
			plan(t, c.mended, c.capture)
		}
	}
}

func TestSteps(t *testing.T) {
	capture := streamgen.SPEAD{Engines: 8, PacketsPerHeap: 2, Start: true, Stop: true}.Datagrams(10)
	capture = append(without(capture, len(capture)-3, len(capture)-2), zeros(1, 30)...)
	want := []string{
		"spead: 127.0.0.1:40000 > 127.0.0.1:7148 engine 0 and 7 more sources: " +
			"each pass adds 36864 to the timestamp (9 steps of 4096) and 72 to the heap counter",
		"spead: sent once, before the first pass: 1 heap with a start item",
		"spead: sent once, after the last pass: 1 heap with a stop item",
		"spead: trimmed: 7 heaps of ragged ends, so that all sources cover the same time",
		"sent unchanged: 1 datagram that no rule fits",
	}
	if diff := cmp.Diff(want, plan(t, "spead", capture).Steps()); diff != "" {
		t.Error(diff)
	}
}

func TestLoopsThatEqualALiveStream(t *testing.T) {
	for name, c := range map[string]struct {
		rule          string
		sender        streamgen.Sender
		steps, passes int
		kept          int // steps
	}{
		"start and stop once":        {"spead", streamgen.SPEAD{Groups: 4, PacketsPerHeap: 4, Start: true, Stop: true}, 8, 10, 8},
		"whole rounds of groups":     {"spead", streamgen.SPEAD{Groups: 4}, 30, 3, 28},
		"a group with one heap":      {"spead", streamgen.SPEAD{Groups: 4}, 5, 3, 4},
		"three packets, three ports": {"spead", streamgen.SPEAD{Groups: 3}, 3, 5, 3},
		"one heap from each engine":  {"spead:step=4096", streamgen.SPEAD{Engines: 3}, 1, 5, 1},
		"more heaps than remembered": {"spead", streamgen.SPEAD{Engines: 2, DataSize: 1}, 70_000, 2, 70_000},
		"a second boundary":          {"vdif", streamgen.VDIF{Threads: 2, FPS: 25, FirstFrame: 23, VTP: true}, 3, 30, 3},
		"a period boundary":          {"codif", streamgen.CODIF{Frames: 10, FirstFrame: 8, NoRate: true}, 3, 30, 3},
		"a counter that wraps often": {"u8@0", streamgen.Counter{Width: 1}, 1000, 3, 1000},
	} {
		t.Run(name, func(t *testing.T) {
			capture := c.sender.Datagrams(c.steps)
			expectPayloads(t, looped(t, plan(t, c.rule, capture), capture, uint64(c.passes)), c.sender.Datagrams(c.kept*c.passes))
		})
	}
}

func TestLossInACaptureComesRoundInEachPass(t *testing.T) {
	for rule, sender := range map[string]streamgen.Sender{
		"spead":           streamgen.SPEAD{Engines: 2},
		"vdif":            streamgen.VDIF{Threads: 2, FPS: 8, FirstFrame: 5, VTP: true}, // one thread loses frame 7
		"codif":           streamgen.CODIF{Threads: 2},
		"rtp":             streamgen.RTP{Sources: 2},
		"u64be@0":         streamgen.Counter{Groups: 4, Stride: 3},
		"psr:attoseconds": streamgen.PSR{Blocks: 2},
	} {
		whole := sender.Datagrams(10)
		capture, n := without(whole, 4), len(whole)
		expectPayloads(t, looped(t, plan(t, rule, capture), capture, 3), without(sender.Datagrams(30), 4, n+4, 2*n+4))
	}
}

func TestCountersOfTheirOwnGetStepsOfTheirOwn(t *testing.T) {
	for _, pair := range [][2]streamgen.Counter{
		{{}, {}}, {{}, {First: 10}}, {{Stride: 2}, {First: 11, Stride: 2}}, {{}, {First: 1 << 50, Stride: 7}},
	} {
		both := func(steps int) datagrams {
			return mixed(pair[0].Datagrams(steps), fromPort(9, pair[1].Datagrams(steps)))
		}
		expectPayloads(t, looped(t, plan(t, "u64be@0", both(10)), both(10), 3), both(30))
	}
}

func TestVTPCountsThreadsThatWereNotCaptured(t *testing.T) {
	sender := streamgen.VDIF{Threads: 4, Groups: 2, VTP: true}
	oneGroup := func(steps int) datagrams {
		return slices.DeleteFunc(sender.Datagrams(steps), func(d datagram) bool { return d.Dst.Port() != 7148 })
	}
	expectPayloads(t, looped(t, plan(t, "vdif:fps=1000", oneGroup(10)), oneGroup(10), 3), oneGroup(30))
}

func TestSourcesOfDifferentPaceAdvanceByTheSameTime(t *testing.T) {
	fast, slow := streamgen.SPEAD{TimestampStep: 100}, streamgen.SPEAD{TimestampStep: 300, FirstCounter: 1 << 40}
	capture := mixed(timed(fast.Datagrams(32), every(100)), fromPort(9, timed(slow.Datagrams(11), every(300))))
	expectSteps(t, plan(t, "spead", capture),
		"3000 to the timestamp (30 steps of 100) and 30 to the heap counter",
		"3000 to the timestamp (10 steps of 300) and 10 to the heap counter")

	capture = mixed(timed(streamgen.VDIF{FPS: 40}.Datagrams(47), every(25e6)),
		fromPort(9, timed(streamgen.VDIF{FPS: 10, DataSize: 128}.Datagrams(12), every(100e6))))
	expectSteps(t, plan(t, "vdif", capture), "44 frames, at 40 a second", "11 frames, at 10 a second", "trimmed: 4 packets")
}

func TestSourcesWhoseClocksDisagreeKeepTheirHeaps(t *testing.T) {
	capture := mixed(streamgen.SPEAD{}.Datagrams(10), fromPort(9, streamgen.SPEAD{FirstTimestamp: 1 << 30}.Datagrams(11)))
	sent := looped(t, plan(t, "spead", capture), capture, 3)
	expectFaults(t, "spead", sent, counts{})
	if len(sent) != 60 {
		t.Errorf("%d datagrams, want 60", len(sent))
	}
}

func TestABriefSourceDoesNotTrimTheRest(t *testing.T) {
	capture := mixed(streamgen.PSR{}.Datagrams(100), fromPort(9, streamgen.PSR{FirstNumber: 50}.Datagrams(2)))
	expectSteps(t, plan(t, "psr", capture), "40000 > 127.0.0.1:7148 beam 1 channel 0 destination 2: each pass adds 100", "a gap in each pass")
}

func TestHeapsOutOfOrderAtTheEndsLeaveNoGap(t *testing.T) {
	live := swapped(swapped(streamgen.SPEAD{}.Datagrams(20), 8, 9), 18, 19)
	capture := live[:19] // it has heap 19, but not 18
	expectFaults(t, "spead", looped(t, plan(t, "spead", capture), capture, 3), counts{Reordered: 3})
}

func TestFramesOutOfOrderAcrossASecondLeaveNoGap(t *testing.T) {
	for rule, sender := range map[string]streamgen.Sender{
		"vdif":  streamgen.VDIF{FPS: 32000, FirstFrame: 31991, VTP: true},
		"codif": streamgen.CODIF{FirstFrame: 991},
	} {
		live := swapped(swapped(sender.Datagrams(20), 8, 9), 18, 19) // frame 9 begins a second
		capture := live[:19]
		expectFaults(t, rule, looped(t, plan(t, rule, capture), capture, 3), counts{Reordered: 3})
	}
}

func TestACutHeapIsTrimmedThoughItStatesNoLength(t *testing.T) {
	live := streamgen.SPEAD{PacketsPerHeap: 4}.Datagrams(27)
	for _, d := range live {
		d.Payload[17] = 0x77 // the heap's length becomes some other item
	}
	for _, packets := range []int{36, 38} {
		capture := live[:packets]
		expectPayloads(t, looped(t, plan(t, "spead", capture), capture, 3), live)
	}
}

func TestHeapCountersStayUnique(t *testing.T) {
	for name, capture := range map[string]datagrams{
		"senders with neighbouring ranges": mixed(streamgen.SPEAD{}.Datagrams(10),
			fromPort(9, streamgen.SPEAD{FirstCounter: 15}.Datagrams(10))),
		"odd descriptors, cut anywhere": streamgen.SPEAD{Engines: 3, DescriptorEvery: 4}.Datagrams(14)[2:44],
		"a stop after trimmed heaps":    without(streamgen.SPEAD{Engines: 2, Start: true, Stop: true}.Datagrams(10), 1, 20),
	} {
		seen := map[uint64]bool{}
		for _, d := range looped(t, plan(t, "spead", capture), capture, 50) {
			counter := binary.BigEndian.Uint64(d.Payload[8:])
			if seen[counter] {
				t.Fatalf("%s: counter %#x comes twice", name, counter)
			}
			seen[counter] = true
		}
	}
}

func TestAGivenStepCountsPassesInAnyPayload(t *testing.T) {
	capture := zeros(1, 16)
	for pass, d := range looped(t, plan(t, "u64be@0+1 u16le@9+300", capture), capture, 300) {
		a, b := binary.BigEndian.Uint64(d.Payload), binary.LittleEndian.Uint16(d.Payload[9:])
		if a != uint64(pass) || b != uint16(300*pass) {
			t.Fatalf("pass %d is %x", pass, d.Payload)
		}
	}
}

func TestPSRTimeStaysUnlessTheRevisionIsNamed(t *testing.T) {
	capture := streamgen.PSR{}.Datagrams(3)
	last := looped(t, plan(t, "psr", capture), capture, 2)[5].Payload
	if binary.LittleEndian.Uint64(last) != 5 || !slices.Equal(last[8:], capture[2].Payload[8:]) {
		t.Errorf("the last packet is %x", last)
	}
}

func TestStraysAreSentUnchanged(t *testing.T) {
	// These have the first bits of RTP, and the length of a counter.
	strays := fromPort(53, datagrams{{Payload: []byte("\x81\x01 a name server's reply")}, {Payload: []byte("\x80\xc8 an RTCP report")}, {}})
	for rule, sender := range map[string]streamgen.Sender{
		"spead": streamgen.SPEAD{}, "vdif:fps=1000": streamgen.VDIF{}, "rtp": streamgen.RTP{}, "u64be@16": streamgen.Counter{Offset: 16},
	} {
		capture, live := append(sender.Datagrams(10), strays...), sender.Datagrams(20)
		p := plan(t, rule, capture)
		expectPayloads(t, looped(t, p, capture, 2), slices.Concat(live[:10], strays, live[10:], strays))
		expectSteps(t, p, "sent unchanged")
	}
}

func TestACountersStepIsInferredThroughSomeLoss(t *testing.T) {
	capture := without(streamgen.Counter{Stride: 7}.Datagrams(100),
		3, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 30, 40, 50, 60, 70, 80, 90)
	if steps := plan(t, "u64be@0", capture).Steps(); len(steps) != 1 || !strings.HasSuffix(steps[0], "each pass adds 700") {
		t.Errorf("the steps are %q", steps)
	}
}

// manyCounters is a format whose payloads are all one-byte counters. Byte i counts in steps of i.
type manyCounters struct{ loop.Loopable }

func (manyCounters) Numbering() stream.Numbering           { return stream.Numbering{} }
func (manyCounters) NewPlanner() loop.RulePlanner          { return manyCounters{} }
func (manyCounters) Observe(uint64, *pcap.Datagram) bool   { return true }
func (manyCounters) ReadTime([]byte) (stream.Header, bool) { return stream.Header{}, false }

func (manyCounters) Plan(*loop.Meter) (*loop.RulePlan, error) {
	return &loop.RulePlan{Place: func(edits []loop.Edit, _ uint64, d *pcap.Datagram) (loop.Role, []loop.Edit) {
		for i := range d.Payload {
			edits = append(edits, loop.Edit{Encoding: loop.BigEndian, Offset: int32(i), Width: 1, Step: uint64(i)})
		}
		return loop.Body, edits
	}}, nil
}

func TestAFormatMayAdvanceAnyNumberOfFields(t *testing.T) {
	capture := slices.Concat(zeros(1, 40), zeros(1, 3), zeros(1, 40))
	planner := loop.NewPlanner([]stream.Rule{{Format: manyCounters{parse(t, "u8@0")[0].Format.(loop.Loopable)}}})
	planner.Observe(&capture[0])
	p, err := planner.Plan()
	testenv.Must(t, err)
	for n, d := range looped(t, p, capture, 3) {
		for i, got := range d.Payload {
			if want := byte(i * (n / 3)); got != want {
				t.Fatalf("byte %d of datagram %d is %d, want %d", i, n, got, want)
			}
		}
	}
}
