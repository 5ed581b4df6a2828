package format_test

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
)

// keeping filters datagrams by their places in a stream.
func keeping(all datagrams, keep func(i int) bool) (kept datagrams) {
	for i, d := range all {
		if keep(i) {
			kept = append(kept, d)
		}
	}
	return kept
}

func TestRaggedEndsAreNotLossButALongAbsenceIs(t *testing.T) {
	dealt := streamgen.Counter{Groups: 2}.Datagrams(1000)
	array := streamgen.VDIF{Threads: 2}.Datagrams(500)
	for name, c := range map[string]struct {
		rule            string
		received        datagrams
		missing, ragged uint64
	}{
		"a group is joined late":  {"u64be@0+1", keeping(dealt, func(i int) bool { return i%2 == 0 || i > 100 }), 0, 50},
		"a group is left early":   {"u64be@0+1", keeping(dealt, func(i int) bool { return i%2 == 1 || i < 900 }), 0, 50},
		"and loses one meanwhile": {"u64be@0+1", keeping(dealt, func(i int) bool { return i != 500 && (i%2 == 1 || i < 900) }), 1, 50},
		"a group fails":           {"u64be@0+1", keeping(dealt, func(i int) bool { return i%2 == 1 || i < 500 }), 250, 0},
		"a thread is late":        {"vdif", keeping(array, func(i int) bool { return i%2 == 0 || i > 100 }), 0, 50},
		"a thread is very late":   {"vdif", keeping(array, func(i int) bool { return i%2 == 0 || i > 500 }), 250, 0},
		"a thread stops":          {"vdif", keeping(array, func(i int) bool { return i%2 == 0 || i < 500 }), 250, 0},
	} {
		if got := checked(t, c.rule, c.received).Summary(); got.Missing != c.missing || got.Ragged != c.ragged {
			t.Errorf("%s: found %+v", name, got)
		}
	}
}

func TestSourcesThatHandOverHaveLostWhatTheOthersSent(t *testing.T) {
	const steps = 400
	for rule, array := range map[string]datagrams{
		"vdif:fps=100": streamgen.VDIF{Threads: 4, FPS: 100}.Datagrams(steps),
		"spead":        streamgen.SPEAD{Engines: 4, OneSocket: true}.Datagrams(steps),
	} {
		// The first source stops after so many steps, and the others send as many at the end.
		for _, sent := range []int{120, 200, 280} {
			received := keeping(array, func(i int) bool { return i%4 == 0 && i/4 < sent || i%4 != 0 && i/4 >= steps-sent })
			if got := checked(t, rule, received).Summary(); got.Missing != uint64(4*(steps-sent)) || got.Ragged != 0 {
				t.Errorf("%s, with %d steps of each: found %+v", rule, sent, got)
			}
		}
	}
}

func TestASourceOnAnotherClockMustLastAsLongAsTheOthers(t *testing.T) {
	const steps = 400
	thread := func(n, firstFrame int, keep func(step int) bool) datagrams {
		all := streamgen.VDIF{Threads: 3, FPS: 100, FirstFrame: firstFrame}.Datagrams(steps)
		return keeping(all, func(i int) bool { return i%3 == n && keep(i/3) })
	}
	always := func(int) bool { return true }
	for name, c := range map[string]struct {
		shift   int
		keep    func(step int) bool
		missing uint64
	}{
		"it is far behind":          {-1800, always, 0},
		"and dies":                  {-1800, func(step int) bool { return step < 50 }, 350},
		"and begins late":           {-1800, func(step int) bool { return step >= 250 }, 250},
		"and ends a moment earlier": {-1800, func(step int) bool { return step < 380 }, 0},
		"it is ahead, and dies at the others' last count": {150, func(step int) bool { return step < 250 }, 150},
	} {
		received := slices.Concat(thread(0, 2000+c.shift, c.keep), thread(1, 2000, always), thread(2, 2000, always))
		slices.SortStableFunc(received, func(a, b datagram) int { return a.Time.Compare(b.Time) })
		if got := checked(t, "vdif:fps=100", received).Summary(); got.Missing != c.missing {
			t.Errorf("%s: found %+v", name, got)
		}
	}
}

func TestASourceThatFallsBehindIsNotRagged(t *testing.T) {
	all := streamgen.VDIF{Threads: 2, FPS: 100}.Datagrams(400)
	received := keeping(all, func(i int) bool { return i%4 != 1 })
	for i := 2; i < len(received); i += 3 { // the second thread has half the speed
		received[i].Payload = all[2*(i/3)+1].Payload
	}
	if got := checked(t, "vdif:fps=100", received).Summary(); got.Missing != 200 || got.Ragged != 0 {
		t.Errorf("found %+v", got)
	}
}

func TestATimestampThatStandsStillIsNoStepOfManyHeaps(t *testing.T) {
	received := streamgen.SPEAD{PacketsPerHeap: 1}.Datagrams(100)
	const timestampAt = 42
	for i := 50; i < len(received); i++ {
		copy(received[i].Payload[timestampAt:], received[49].Payload[timestampAt:][:6])
	}
	if got := checked(t, "spead", received).Results()[0]; got.Duplicated != 50 || !strings.Contains(got.Note, "stood still for 50 heaps") {
		t.Errorf("found %+v", got)
	}
	if got := checked(t, "spead", received[49:]).Results()[0]; !strings.Contains(got.Note, "one timestamp") {
		t.Errorf("if it never moved, found %+v", got)
	}
	expectFaults(t, "spead", streamgen.SPEAD{HeapsPerStep: 50}.Datagrams(20), counts{})
}

func TestAPauseBeforeEachSecondPutsTheFrameRateInDoubt(t *testing.T) {
	all := streamgen.VDIF{FPS: 100}.Datagrams(400)
	lossy := keeping(all, func(i int) bool { return i%100 < 80 })
	if got := checked(t, "vdif", lossy).Results()[0]; !strings.Contains(got.Note, "pass vdif:fps=N") {
		t.Errorf("found %+v", got)
	}
	for rule, received := range map[string]datagrams{"vdif": all, "vdif:fps=100": lossy} {
		if got := checked(t, rule, received).Results()[0]; got.Note != "" {
			t.Errorf("%s: found %+v", rule, got)
		}
	}
}

func TestPacketsThatAreCorruptedAlikeMakeNoSource(t *testing.T) {
	received := streamgen.VDIF{Threads: 3, FPS: 100}.Datagrams(400)
	for _, i := range []int{150, 450, 750, 1050} {
		received[i].Payload[13] ^= 4
	}
	checker := checked(t, "vdif", received)
	if got := checker.Summary(); got.Missing != 4 || got.Unchecked != 4 || len(checker.Roll().Names) != 3 {
		t.Errorf("found %+v", got)
	}
}

// Beside a count of four bits, any other seems to be just ahead half of the time.
func TestARareStreamKeepsItsLossWhereverTheOthersEnd(t *testing.T) {
	for steps := 160; steps < 176; steps++ {
		contexts := 0
		received := slices.DeleteFunc(streamgen.VITA49{ContextEvery: 50}.Datagrams(steps), func(d datagram) bool {
			isContext := d.Payload[0]>>4 == 4
			if isContext {
				contexts++
			}
			return isContext && contexts == 3
		})
		if got := checked(t, "vita49", received).Totals(); got.Missing != 1 || got.Unchecked != 0 {
			t.Errorf("after %d steps, found %+v", steps, got)
		}
	}
}

func TestBeamsOfDifferentDecimationsLoseNothing(t *testing.T) {
	narrow, wide := streamgen.Instrument{Format: "drx"}.Datagrams(200), streamgen.Instrument{Format: "drx"}.Datagrams(200)
	narrow = keeping(narrow, func(i int) bool { return i%2 == 0 })
	for _, d := range narrow {
		d.Payload[4]++     // the beam
		d.Payload[13] *= 2 // the decimation
	}
	received := slices.Concat(narrow, wide)
	slices.SortStableFunc(received, func(a, b datagram) int { return a.Time.Compare(b.Time) })
	expectFaults(t, "drx", received, counts{})
}

func TestAStreamThatLosesOnePacketIsNotItsNeighboursRetransmissions(t *testing.T) {
	capture := without(streamgen.RTP{Sources: 2}.Datagrams(200), 101)
	if sent := looped(t, plan(t, "rtp", capture), capture, 3); len(sent) != 3*len(capture) || checked(t, "rtp", sent).Totals().Missing != 3 {
		t.Errorf("%d packets were sent, with %+v", len(sent), checked(t, "rtp", sent).Totals())
	}
}

func TestASourceThatDiesAtOnceIsNoStray(t *testing.T) {
	const steps = 400
	for _, c := range []struct {
		rule        string
		array       datagrams
		least       int // steps that prove a source
		sharesClock bool
	}{
		{"vdif:fps=100", streamgen.VDIF{Threads: 4, FPS: 100}.Datagrams(steps), 1, true},
		{"vdif", streamgen.VDIF{Threads: 4, FPS: 100}.Datagrams(steps), 1, true},
		{"spead", streamgen.SPEAD{Engines: 4, OneSocket: true}.Datagrams(steps), 1, true},
		{"rtp", streamgen.RTP{Sources: 4}.Datagrams(steps), 2, false},
	} {
		for sent := c.least; sent <= 3; sent++ {
			checker := check.NewChecker(parse(t, c.rule))
			checker.WatchSilence(10 * time.Millisecond)
			for _, d := range keeping(c.array, func(i int) bool { return i%4 != 1 || i/4 < sent }) {
				checker.Observe(&d)
			}
			roll, got := checker.Roll(), checker.Summary()
			if len(roll.Names) != 4 || len(roll.Silences) != 1 || got.Unchecked != 0 || c.sharesClock && got.Missing != uint64(steps-sent) {
				t.Errorf("%s, after %d steps: found %+v and %+v", c.rule, sent, got, roll)
			}
		}
	}
}

func TestACounterThatLosesEverySecondPacketShowsBesideOthers(t *testing.T) {
	counters := func(step int) (all datagrams) {
		for i, d := range (streamgen.Counter{}).Datagrams(800) {
			d.Payload = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64(nil, uint64(i/4*step)), uint16(i%4))
			all = append(all, d)
		}
		return keeping(all, func(i int) bool { return i%8 != 5 })
	}
	if got := checked(t, "u64be@0:key=u16be@8", counters(1)).Results(); got[1].Missing != 99 || got[0].Missing+got[2].Missing != 0 {
		t.Errorf("among packet counters, found %+v", got)
	}
	if got := checked(t, "u64be@0:key=u16be@8", counters(64)).Results(); !strings.Contains(got[1].Note, "steps of 128") || got[0].Note != "" {
		t.Errorf("among sample counters, found %+v", got)
	}
}

func TestSourcesThatTakeLongTurnsHaveNotStopped(t *testing.T) {
	var received datagrams
	for turn, burst := range slices.Collect(slices.Chunk(streamgen.VDIF{Threads: 2}.Datagrams(200), 200)) {
		for thread := range 2 - turn {
			received = append(received, keeping(burst, func(i int) bool { return i%2 == thread })...)
		}
	}
	for i := range received {
		received[i].Time = time.Unix(int64(i), 0)
	}
	expectFaults(t, "vdif", received, counts{})
}

func TestARestartWithinAHeap(t *testing.T) {
	heaps := streamgen.SPEAD{PacketsPerHeap: 4}.Datagrams(20)
	expectFaults(t, "spead", slices.Concat(heaps[:42], fromPort(9, heaps[42:])), counts{})
	expectFaults(t, "spead", slices.Concat(heaps[:42], fromPort(9, heaps[45:])), counts{Missing: 2, IncompleteHeaps: 2, lostPackets: 3})
}

func TestHeapsMayBeCutAcrossHosts(t *testing.T) {
	heaps := streamgen.SPEAD{Engines: 2, OneSocket: true, PacketsPerHeap: 4}.Datagrams(50)
	for i := range heaps {
		heaps[i].Src = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, byte(1 + i%3)}), 4000)
	}
	expectFaults(t, "spead", heaps, counts{})
	expectFaults(t, "spead", without(heaps, 201), counts{Missing: 1, IncompleteHeaps: 1})
}

func TestShardsFurtherApartThanTheMemoryOfHoles(t *testing.T) {
	all := streamgen.VDIF{DataSize: 8}.Datagrams(8000)
	first, second := inBatches(1, all)
	expectFaults(t, "vdif", slices.Concat(first, without(second, 3000)), counts{Missing: 1})
}

func TestRTPTellsAnOutageFromAPause(t *testing.T) {
	jumping := func(numbers uint16, ticks uint32, wait time.Duration) check.Result {
		all := streamgen.RTP{TimestampStep: 6}.Datagrams(600)
		for i := range all[300:] {
			d := &all[300+i]
			binary.BigEndian.PutUint16(d.Payload[2:], binary.BigEndian.Uint16(d.Payload[2:])+numbers)
			binary.BigEndian.PutUint32(d.Payload[4:], binary.BigEndian.Uint32(d.Payload[4:])+ticks)
			d.Time = d.Time.Add(wait)
		}
		return checked(t, "rtp", all).Results()[0]
	}
	const packetTime = 100 * time.Microsecond
	for name, c := range map[string]struct {
		got     check.Result
		missing uint64
		doubted bool
	}{
		"a whole lap":             {jumping(0, 6*65536, 0), 65536, false},
		"most of one":             {jumping(40000, 6*40000, 0), 40000, false},
		"at another rate":         {jumping(40000, 6*41000, 41000*packetTime), 40000, true},
		"a pause":                 {jumping(0, 6*70000, 70000*packetTime), 0, true},
		"a new clock, and a loss": {jumping(2, 1<<30, 0), 2, true},
	} {
		if got := c.got; got.Missing != c.missing || got.Reordered+got.Duplicated != 0 || (got.Note != "") != c.doubted {
			t.Errorf("%s: found %+v", name, got)
		}
	}
}

func TestRetransmissionsAreNoSource(t *testing.T) {
	var received datagrams
	sent := streamgen.RTP{}.Datagrams(200)
	for i, d := range sent {
		received = append(received, d)
		if i%20 == 19 {
			again := sent[i-5]
			again.Payload = slices.Clone(again.Payload)
			again.Payload[11] |= 1
			received = append(received, again)
		}
	}
	if got := checked(t, "rtp", received).Totals(); got.Missing != 0 || got.Packets != 200 || got.Unchecked != 10 {
		t.Errorf("found %+v", got)
	}
	lossy := keeping(streamgen.RTP{Sources: 2}.Datagrams(200), func(i int) bool { return i%2 == 0 || i%20 == 1 })
	if got := checked(t, "rtp", lossy).Totals(); got.Missing != 171 {
		t.Errorf("beside its neighbour, a source that loses nine in ten has %+v", got)
	}
}

func TestEachSourceCountsOnceUnderAnyRules(t *testing.T) {
	threads := streamgen.VDIF{Threads: 4, VTP: true}.Datagrams(20)
	engines := streamgen.SPEAD{Engines: 4, OneSocket: true, PacketsPerHeap: 2, ItemsOnce: true, DescriptorEvery: 5}.Datagrams(20)
	descriptorsApart := slices.Clone(engines)
	for i, d := range descriptorsApart {
		if streamgen.Item(d.Payload, 1)%2 == 1 {
			descriptorsApart[i] = fromPort(9, datagrams{d})[0]
		}
	}
	rareContext := streamgen.VITA49{ContextEvery: 50}.Datagrams(100)
	for _, i := range []int{0, 51} {
		rareContext[i].Payload = rareContext[i].Payload[:32]
		rareContext[i].Payload[3] = 32 / 4
	}
	corrupted := streamgen.RTP{}.Datagrams(30)
	corrupted[3].Payload, corrupted[9].Payload = corrupted[3].Payload[:20], corrupted[9].Payload[:30]
	corrupted[9].Payload[8] ^= 1
	for _, c := range []struct {
		rules    string
		received datagrams
		want     int
	}{
		{"vdif u64le@0", threads, 4},
		{"u64le@0 vdif", threads, 4},
		{"vdif vdif", threads, 4},
		{"vdif rtp", mixed(threads, streamgen.RTP{Sources: 2}.Datagrams(40)), 6},
		{"vita49", rareContext, 2},
		{"rtp", corrupted, 1},
		{"spead", engines, 4},
		{"spead:item=none", engines, 4},
		{"spead", descriptorsApart, 4},
	} {
		if names := checked(t, c.rules, c.received).Roll().Names; len(names) != c.want {
			t.Errorf("%s finds\n%s", c.rules, strings.Join(names, "\n"))
		}
	}
}

func TestRunsOfMessagesAgreeWithASet(t *testing.T) {
	sent := streamgen.Messages{Counts: []uint16{4}}.Datagrams(10)
	run := func(first uint64, count uint16) datagram {
		d := sent[0]
		d.Payload = slices.Clone(d.Payload)
		binary.BigEndian.PutUint64(d.Payload[10:], first)
		binary.BigEndian.PutUint16(d.Payload[18:], count)
		return d
	}
	for name, c := range map[string]struct {
		received datagrams
		missing  uint64
	}{
		"a heartbeat shows the loss before it": {append(sent[:5:5], run(28, 0)), 8},
		"and late packets mend that":           {append(sent[:5:5], run(28, 0), sent[6], sent[5]), 0},
		"it begins with a heartbeat":           {datagrams{run(0, 0), sent[1]}, 4},
		"one packet fills parts of two gaps":   {append(without(sent, 2, 4), run(10, 8)), 4},
		"and the rest follows":                 {append(without(sent, 2, 4), run(10, 8), run(8, 12)), 0},
		"from before the first":                {datagrams{sent[3], sent[0], run(6, 8)}, 2},
	} {
		if got := checked(t, messageRule, c.received).Totals(); got.Missing != c.missing || got.Duplicated != 0 {
			t.Errorf("%s: found %+v", name, got)
		}
	}
}

func TestAShiftedClockIsNamedAndIsNoLoss(t *testing.T) {
	for shift, note := range map[int]string{
		1: "", 2: "its clock is 2 steps ahead of the others", -20: "its clock is 20 steps behind the others",
		-90: "its clock is 90 steps behind the others", 1e6: "its clock is 1000000 steps ahead of the others",
	} {
		thread := func(n, firstFrame int) datagrams {
			return keeping(streamgen.VDIF{Threads: 3, FPS: 25, FirstFrame: firstFrame}.Datagrams(80), func(i int) bool { return i%3 == n })
		}
		got := checked(t, "vdif", mixed(thread(0, 100+shift), thread(1, 100), thread(2, 100))).Results()
		if got[0].Note != note || got[1].Note+got[2].Note != "" || got[0].Missing+got[1].Missing != 0 || note != "" && got[1].Ragged != 0 {
			t.Errorf("shifted by %d: found %+v", shift, got)
		}
	}
}

func TestJumpsThatAreRealAreCounted(t *testing.T) {
	sent := streamgen.Counter{}.Datagrams(400)
	// Each arrives in the next one's turn, so that only the later counts can bear a jump out.
	unpaused := func(parts ...datagrams) datagrams {
		all := slices.Concat(parts...)
		for i := range all {
			all[i].Time = sent[i].Time
		}
		return all
	}
	for name, c := range map[string]struct {
		received         datagrams
		missing, packets uint64
		doubted          bool
	}{
		"an outage":                     {unpaused(sent[:100], sent[300:]), 200, 200, false},
		"one packet after an outage":    {slices.Concat(sent[:100], sent[399:]), 299, 101, false},
		"one that nothing bears out":    {unpaused(sent[:100], sent[399:]), 1, 100, true},
		"the last packet comes early":   {unpaused(sent[:100], sent[399:], sent[100:399]), 0, 400, false},
		"a short burst before a pause":  {slices.Concat(unpaused(sent[:100], sent[200:202]), sent[300:]), 198, 202, false},
		"a delay ends":                  {unpaused(sent[:100], mixed(sent[100:200], sent[200:300]), sent[300:]), 0, 400, false},
		"the first packets are delayed": {unpaused(sent[100:200], sent[:100], sent[200:]), 0, 400, false},
	} {
		got := checked(t, "u64be@0", c.received).Results()[0]
		inOrder := slices.IsSortedFunc(c.received, func(a, b datagram) int { return slices.Compare(a.Payload[:8], b.Payload[:8]) })
		if inOrder != (got.Reordered == 0) {
			t.Errorf("%s: found %d reordered", name, got.Reordered)
		}
		if got.Missing != c.missing || got.Packets != c.packets || got.Duplicated != 0 || (got.Note != "") != c.doubted {
			t.Errorf("%s: found %+v", name, got)
		}
	}
}

func TestThreadsThatTakeTurnsDoNotJump(t *testing.T) {
	first, second := inBatches(64, streamgen.Counter{}.Datagrams(130))
	first[64].Time, first[65].Time = first[63].Time, first[63].Time
	expectFaults(t, "u64be@0", mixed(first, second), counts{})
}
