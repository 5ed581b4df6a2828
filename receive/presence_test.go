package receive

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/rx/recv"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// judged gives a receiver 100 steps of 10 ms from four engines, but for those that are left out.
func judged(t *testing.T, config Config, leftOut func(engine, step int) bool) Result {
	var kept []pcap.Datagram
	step := -1
	for _, d := range (streamgen.SPEAD{Engines: 4, PacketsPerHeap: 2, ItemsOnce: true, DescriptorEvery: 50}).Datagrams(100) {
		if streamgen.Item(d.Payload, 0x4101) == 0 {
			step++
		}
		d.Time = time.Unix(1_800_000_000, int64(max(step, 0))*1e7)
		if !leftOut(int(d.Src.Port()-40000), step) {
			kept = append(kept, d)
		}
	}
	return judgedOn(t, config, kept)
}

func judgedOn(t *testing.T, config Config, datagrams []pcap.Datagram) Result {
	r := &Receiver{config: config}
	consumers, err := r.openChecks(t.Context())
	testenv.Must(t, err)
	r.loop = recv.NewLoop(nil)
	for _, d := range datagrams {
		for _, consume := range consumers {
			testenv.Must(t, consume([]recv.Packet{{Datagram: d}}))
		}
	}
	result := Result{Totals: Totals{Packets: 1}}
	result.Verdict = r.judge(&result, Limits{})
	return result
}

func TestSilentAndAbsentSourcesFailARun(t *testing.T) {
	spead := []string{"spead"}
	silence, four := Config{Sequence: spead, MaxSilence: 200 * time.Millisecond}, Config{Sequence: spead, MinSources: 4}
	for name, c := range map[string]struct {
		config  Config
		leftOut func(engine, step int) bool
		verdict string
	}{
		"all send": {Config{Sequence: spead, MaxSilence: 200 * time.Millisecond, MinSources: 4},
			func(_, _ int) bool { return false }, ""},
		"all pause": {Config{MaxSilence: 200 * time.Millisecond}, func(_, step int) bool { return step >= 20 && step < 80 }, ""},
		"a short pause": {Config{MaxSilence: 200 * time.Millisecond},
			func(engine, step int) bool { return engine == 1 && step >= 20 && step < 38 }, ""},
		"one dies": {silence, func(engine, step int) bool { return engine == 2 && step > 5 },
			"engine 2 was silent for 940ms from 2027-01-15T08:00:00.05Z"},
		"one is late": {silence, func(engine, step int) bool { return engine == 3 && step < 30 },
			"engine 3 was silent for 300ms from 2027-01-15T08:00:00Z"},
		"one returns": {Config{MaxSilence: 200 * time.Millisecond}, func(engine, step int) bool { return engine == 1 && step/30 == 1 },
			":40001 > 127.0.0.1:7148 was silent for 310ms"},
		"one is absent": {four, func(engine, _ int) bool { return engine == 2 }, "nothing came from engine=2"},
		"the last is":   {four, func(engine, _ int) bool { return engine == 3 }, "they are engine=0-2"},
		"no rule":       {Config{MinSources: 5}, func(_, _ int) bool { return false }, "only 4 of 5 sources had appeared by "},
	} {
		got := judged(t, c.config, c.leftOut)
		if (got.Verdict == nil) != (c.verdict == "") || got.Verdict != nil && !strings.Contains(got.Verdict.Error(), c.verdict) ||
			len(got.Silences) != strings.Count(c.verdict, "silent") {
			t.Errorf("%s: the verdict is %v, want %q; %v", name, got.Verdict, c.verdict, got.Silences)
		}
	}
}

func TestDescriptorsAloneDoNotPass(t *testing.T) {
	isData := func(d pcap.Datagram) bool { return streamgen.Item(d.Payload, 0x4101) == 0 }
	descriptors := slices.DeleteFunc(streamgen.SPEAD{PacketsPerHeap: 1, DescriptorEvery: 2}.Datagrams(20), isData)
	config := Config{Sequence: []string{"spead"}}
	if got := judgedOn(t, config, descriptors); got.Verdict == nil || !strings.Contains(got.Verdict.Error(), "no data") {
		t.Errorf("the verdict on %d descriptors is %v", len(descriptors), got.Verdict)
	}
	for _, d := range descriptors { // a sender may put its descriptors into every heap
		const fifthItem = 40
		binary.BigEndian.PutUint16(d.Payload[6:], binary.BigEndian.Uint16(d.Payload[6:])+1)
		d.Payload = slices.Insert(d.Payload, fifthItem, 0x90, 0, 0, 0, 0, 0, 0, 7)
		if got := judgedOn(t, config, []pcap.Datagram{d}); got.Verdict != nil {
			t.Fatalf("the verdict on a descriptor with a value is %v", got.Verdict)
		}
	}
}

func TestCorruptedHeadersMakeNoSourceAndNoGreatLoss(t *testing.T) {
	all := streamgen.SPEAD{Engines: 2, TimestampStep: 4096}.Datagrams(2000)
	for i := range all {
		all[i].Time = time.Unix(1_800_000_000, int64(i)*1e6)
	}
	const timestampEnd, engineEnd = 47, 55 // the last bytes of those items
	all[300].Payload[engineEnd] ^= 64
	all[700].Payload[engineEnd] ^= 64
	all[2100].Payload[engineEnd] ^= 128
	all[901].Payload[timestampEnd] ^= 2
	got := judgedOn(t, Config{Sequence: []string{"spead"}, MaxSilence: 200 * time.Millisecond, MinSources: 3}, all)
	if len(got.Silences) != 0 || len(got.Sources) != 2 || got.Missing != 4 || got.Unchecked != 4 ||
		!strings.Contains(got.Verdict.Error(), "only 2 of 3") || !strings.Contains(got.Verdict.Error(), "not counting 4 packets") {
		t.Errorf("%+v", got)
	}
}
