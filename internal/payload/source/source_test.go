package source

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/generate"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

var zeros = generate.Data{Zeros: true}

func readAll(t *testing.T, source Source) (all []pcap.Datagram, _ pcap.Report, _ error) {
	report, err := source.Read(t.Context(), func(d *pcap.Datagram) error {
		all = append(all, pcap.Datagram{Time: d.Time, Src: d.Src, Dst: d.Dst, Payload: bytes.Clone(d.Payload)})
		return nil
	})
	return all, report, err
}

func tryCloning(t *testing.T, capture []pcap.Datagram, texts string) ([]pcap.Datagram, error) {
	var options Options
	for text := range strings.FieldsSeq(texts) {
		clone, err := ParseClone(text)
		if err != nil {
			return nil, err
		}
		options.Clones = append(options.Clones, clone)
	}
	if err := CheckClones(options.Clones); err != nil {
		return nil, err
	}
	source, err := Open(options, capgen.Write(t, capture))
	testenv.Must(t, err)
	first, _, err := readAll(t, source)
	if again, _, _ := readAll(t, source); !reflect.DeepEqual(first, again) {
		t.Error("a second reading differs")
	}
	return first, err
}

func cloned(t *testing.T, capture []pcap.Datagram, texts string) []pcap.Datagram {
	t.Helper()
	all, err := tryCloning(t, capture, texts)
	testenv.Must(t, err)
	return all
}

// looped plays three passes, and fails unless a receiver finds that many sources, all whole.
func looped(t *testing.T, capture []pcap.Datagram, rule string, sources int) (sent []pcap.Datagram) {
	t.Helper()
	rules, err := format.ParseRules([]string{rule})
	testenv.Must(t, err)
	planner, checker := loop.NewPlanner(rules), check.NewChecker(rules)
	for i := range capture {
		planner.Observe(&capture[i])
	}
	plan, err := planner.Plan()
	testenv.Must(t, err)
	for pass := range uint64(3) {
		for i, d := range capture {
			role, recipe := plan.Place(uint64(i), &d)
			d.Payload = bytes.Clone(d.Payload)
			switch role {
			case loop.Trimmed:
				t.Fatalf("datagram %d is trimmed", i)
			case loop.Body:
				plan.Advance(recipe, d.Payload, nil, pass)
				sent = append(sent, d)
				checker.Observe(&d)
			}
		}
	}
	if got := checker.Totals(); got != (check.Totals{Counts: check.Counts{Packets: uint64(len(sent))}}) ||
		len(checker.Results()) != sources {
		t.Fatalf("a receiver finds %+v from %d sources, want %d", got, len(checker.Results()), sources)
	}
	return sent
}

func TestOneAntennaBecomesTheArray(t *testing.T) {
	antenna := streamgen.Instrument{Format: "feng", Parameters: "antennas=1", Data: zeros}.Datagrams(3)
	array := streamgen.Instrument{Format: "feng", Parameters: "antennas=5", Groups: 4, Data: zeros}.Datagrams(3)
	got := cloned(t, antenna, "engine=0-4 channel=0-48/16,to=127.0.0.1:7148,to=127.0.0.1:7149,to=127.0.0.1:7150,to=127.0.0.1:7151")
	if len(got) != len(array) {
		t.Fatalf("%d packets, want %d", len(got), len(array))
	}
	for i, want := range array {
		if d := got[i]; d.Src != want.Src || d.Dst != want.Dst || !bytes.Equal(d.Payload, want.Payload) ||
			d.Time.Sub(want.Time).Abs() > time.Microsecond {
			t.Fatalf("packet %d is %v %v > %v %.72x, want %v %v > %v %.72x", i, d.Time, d.Src, d.Dst, d.Payload, want.Time, want.Src,
				want.Dst, want.Payload)
		}
	}
}

func TestHeapCountersStayUniqueAndTellTheEngine(t *testing.T) {
	plain := streamgen.SPEAD{PacketsPerHeap: 3, ItemsOnce: true, FirstCounter: 1 << 40, Start: true, Stop: true, DescriptorEvery: 2}
	for name, c := range map[string]struct {
		capture []pcap.Datagram
		clones  string
		engines []int64
		sources int
	}{
		"items once":     {plain.Datagrams(4), "engine=0-6", []int64{0, 1, 2, 3, 4, 5, 6}, 7},
		"a list":         {plain.Datagrams(4), "engine=40,3,10-12/2", []int64{3, 10, 12, 40}, 4},
		"the upper half": {plain.Datagrams(4), "engine=2-3", []int64{-1, -1, 2, 3}, 2},
		"two recorded": {streamgen.SPEAD{Engines: 2, PacketsPerHeap: 2, Interleave: true, ItemsOnce: true}.Datagrams(4),
			"engine=0-4/2", []int64{0, 1, 2, 3, 4, 5}, 6},
		"only channels": {streamgen.Instrument{Format: "feng", Parameters: "antennas=3 descriptors=true"}.Datagrams(3),
			"channel=0,16,to=239.1.0.0+1", []int64{0, 1, 2}, 6},
	} {
		t.Run(name, func(t *testing.T) {
			begun := map[int64]bool{}
			for _, d := range looped(t, cloned(t, c.capture, c.clones), "spead", c.sources) {
				counter, engine := streamgen.Item(d.Payload, 1), streamgen.Item(d.Payload, 0x4101)
				if first := streamgen.Item(d.Payload, 3) == 0; first == begun[counter] {
					t.Fatalf("heap %d is begun twice, or never", counter)
				}
				begun[counter] = true
				if engine >= 0 && c.engines[counter%int64(len(c.engines))] != engine {
					t.Fatalf("engine %d has the counter %d", engine, counter)
				}
			}
		})
	}
}

func TestHeapsOfTheWholeStreamGoOnceToEachDestination(t *testing.T) {
	stops := map[netip.AddrPort]int{}
	for _, d := range cloned(t, streamgen.SPEAD{Stop: true}.Datagrams(2), "engine=0-5,to=239.1.0.0+2:9") {
		if streamgen.Item(d.Payload, 6) == 2 {
			stops[d.Dst]++
		} else if want := fmt.Sprintf("239.1.0.%d:9", streamgen.Item(d.Payload, 0x4101)/2); d.Dst.String() != want {
			t.Errorf("a heap goes to %v, want %s", d.Dst, want)
		}
	}
	if got := fmt.Sprint(stops); got != "map[239.1.0.0:9:1 239.1.0.1:9:1 239.1.0.2:9:1]" {
		t.Errorf("stop heaps go to %s", got)
	}
}

func TestClonesAreWhatTheirSendersWouldSend(t *testing.T) {
	for _, c := range []struct{ format, one, clones, many, rule string }{
		{"digitiser", "", "digitiser=0-4/2", "antennas=3", "spead"},
		{"station", "channels=1", "channel=64-66 station=1-2", "channels=3 antennas=2", "spead"},
		{"station", "channels=1", "channel=62-64", "channels=3 first-channel=62", "spead"},
		{"station", "channels=1 layout=older", "channel=64-66", "channels=3 layout=older", "spead"},
		{"vdif", "data-threads=1", "thread=0-3 station=1-2", "data-threads=4 antennas=2", "vdif"},
		{"vdif", "data-threads=1 layout=vtp", "thread=0-3 station=1-2", "data-threads=4 antennas=2 layout=vtp", "vdif"},
		{"codif", "", "thread=0-1 station=1-3", "data-threads=2 antennas=3", "codif"},
		{"psr", "channels=24", "beam=1-2 channel=0-48/24", "channels=72 beams=2", "psr:attoseconds"},
	} {
		t.Run(c.format+" "+c.many, func(t *testing.T) {
			describe := func(datagrams []pcap.Datagram) (lines []string) {
				for _, d := range datagrams {
					if c.format == "digitiser" { // heap counters are each sender's own choice
						d.Payload = d.Payload[16:]
					}
					lines = append(lines, fmt.Sprintf("%v %.96x", d.Src, d.Payload))
				}
				return slices.Sorted(slices.Values(lines))
			}
			got := cloned(t, streamgen.Instrument{Format: c.format, Parameters: c.one, Data: zeros}.Datagrams(4), c.clones)
			want := streamgen.Instrument{Format: c.format, Parameters: c.many, Data: zeros}.Datagrams(4)
			if !slices.Equal(describe(got), describe(want)) {
				t.Errorf("the clones are\n%s, want\n%s", strings.Join(describe(got), "\n"), strings.Join(describe(want), "\n"))
			}
			looped(t, got, c.rule, len(want)/4)
		})
	}
}

func TestAnyNumberCanBeCloned(t *testing.T) {
	got := cloned(t, streamgen.Counter{}.Datagrams(9), "u16be@8=0x100-0x102")
	for i, d := range got {
		if key := binary.BigEndian.Uint16(d.Payload[8:]); int(key) != 0x100+i%3 {
			t.Fatalf("packet %d has the key %#x", i, key)
		}
		got[i].Src = got[0].Src // as through sockets
	}
	looped(t, got, "u64be@0:key=u16be@8", 3)
	looped(t, cloned(t, streamgen.RTP{}.Datagrams(9), "ssrc=1,5"), "rtp", 2)
}

func TestAHeapThatLostItsFirstPacketIsClonedToo(t *testing.T) {
	capture := slices.Delete(streamgen.SPEAD{PacketsPerHeap: 3, ItemsOnce: true}.Datagrams(3), 3, 4)
	if got := cloned(t, capture, "engine=0-3"); len(got) != 4*len(capture) {
		t.Errorf("%d packets become %d", len(capture), len(got))
	}
}

func TestAMatchThatLeavesOnlyAStopHeapIsRefused(t *testing.T) {
	match, err := ParseMatch("engine=9")
	testenv.Must(t, err)
	source, err := Open(Options{Fields: []Match{match}}, capgen.Write(t, streamgen.SPEAD{Stop: true}.Datagrams(2)))
	testenv.Must(t, err)
	if _, _, err := readAll(t, source); err == nil || !strings.Contains(err.Error(), "no source in the capture fits") {
		t.Errorf("got %v", err)
	}
}

func TestABurstStaysABurst(t *testing.T) {
	capture := streamgen.Counter{}.Datagrams(4)
	for i, microseconds := range []int64{0, 2, 1000, 1002} {
		capture[i].Time = time.UnixMicro(1e15 + microseconds)
	}
	var got []int64
	for _, d := range cloned(t, capture, "u8@8=0-1") {
		got = append(got, d.Time.UnixMicro()-1e15)
	}
	if want := []int64{0, 1, 2, 3, 1000, 1001, 1002, 1003}; !slices.Equal(got, want) {
		t.Errorf("the times are %v µs, want %v", got, want)
	}
}

func TestWrongClonesAreRefused(t *testing.T) {
	heaps := streamgen.SPEAD{Engines: 2}.Datagrams(2)
	for texts, advice := range map[string]string{
		"engine":                         "want FIELD=VALUES",
		"engine=":                        "not a number or a rising range",
		"engine=5-3":                     "not a number or a rising range",
		"engine=0-8/0":                   "not a number or a rising range",
		"engine=0-0xffffffffffffffff":    "more than 1048576 values",
		"engine=0-2047/2 u8@80=0-2047":   "more than 1048576 copies",
		"engine=0,2,0":                   "named twice",
		"engine=0 engine=2":              "cloned twice",
		"dish=0-3":                       `no field is called "dish"`,
		"thread=0-3":                     "no datagram has the field thread",
		"engine=0-3":                     "pick one with --match engine=0, or give a stride of 2",
		"u8@80=255-256":                  "no value above 255",
		"engine=0xffffffffffff":          "no value above",
		"engine=0,2,4,to=239.1.0.0+1":    "3 values cannot be shared evenly among 2",
		"engine=0,to=example.org":        "no range of addresses",
		"engine=0,to=::1 u8@80=1,to=::1": "only one field can have to=",
	} {
		if _, err := tryCloning(t, heaps, texts); err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("%s gives %v, want %q", texts, err, advice)
		}
	}
}

func TestOnlyClonesGoToTheirDestinations(t *testing.T) {
	clone, err := ParseClone("engine=0-1,to=[ff05::1]+1")
	testenv.Must(t, err)
	reader, writer, err := os.Pipe()
	testenv.Must(t, err)
	defer reader.Close()
	_, err = writer.Write(capgen.Plain.Bytes(capgen.Records(append(streamgen.SPEAD{}.Datagrams(2),
		streamgen.Counter{}.Datagrams(3)...))...))
	testenv.Must(t, err)
	source, err := Open(Options{Clones: []Clone{clone}}, fmt.Sprint("/dev/fd/", reader.Fd()))
	testenv.Must(t, err)
	time.AfterFunc(100*time.Millisecond, func() { _ = writer.Close() })
	got, report, err := readAll(t, source)
	testenv.Must(t, err)
	if len(got) != 4 || got[3].Dst.String() != "[ff05::2]:7148" || !got[3].Src.Addr().Is6() || len(report.Skipped) != 1 ||
		report.Skipped[0].Packets != 3 {
		t.Errorf("got %v, and %+v", got, report)
	}
}

func TestMatchPicksSourcesByTheirFields(t *testing.T) {
	heaps := streamgen.SPEAD{Engines: 4, OneSocket: true, PacketsPerHeap: 2, Interleave: true, ItemsOnce: true, Stop: true}.Datagrams(1)
	path := capgen.Write(t, append(heaps, streamgen.Counter{}.Datagrams(1)...))
	for _, c := range []struct {
		matches     string
		skip, limit uint64
		want        []int // 8 is the stop heap, and 9 is no SPEAD
	}{
		{"engine=1", 0, 0, []int{1, 5, 8}},
		{"engine=0,2-3", 0, 0, []int{0, 2, 3, 4, 6, 7, 8}},
		{"engine=0 engine=3", 0, 0, []int{0, 3, 4, 7, 8}},
		{"engine!=1-2", 0, 0, []int{0, 3, 4, 7, 8, 9}},
		{"engine=0-2 !engine=1", 0, 0, []int{0, 2, 4, 6, 8}},
		{"engine=2-3", 1, 2, []int{3, 6}},
		{"u8@0=0", 0, 0, []int{9}},
	} {
		options := Options{Options: pcap.Options{Skip: c.skip, Limit: c.limit}}
		for text := range strings.FieldsSeq(c.matches) {
			match, err := ParseMatch(text)
			testenv.Must(t, err)
			options.Fields = append(options.Fields, match)
		}
		source, err := Open(options, path)
		testenv.Must(t, err)
		all, report, err := readAll(t, source)
		testenv.Must(t, err)
		var got []int
		for _, d := range all {
			got = append(got, slices.IndexFunc(append(heaps[:9:9], d),
				func(h pcap.Datagram) bool { return bytes.Equal(h.Payload, d.Payload) }))
		}
		if !slices.Equal(got, c.want) || c.limit == 0 && report.Skipped[0].Packets != uint64(10-len(got)) {
			t.Errorf("%s picks %v, want %v; %+v", c.matches, got, c.want, report.Skipped)
		}
	}
}

func TestARangeOfHostsTakesThePlaceOfTheCapturedOnes(t *testing.T) {
	destinations, err := endpoint.ParseAddresses("239.1.0.0+1:9")
	testenv.Must(t, err)
	for name, c := range map[string]struct {
		capture []pcap.Datagram
		want    string
	}{
		"several": {streamgen.Counter{Groups: 3}.Datagrams(7)[1:], "100100"},
		"packets": {streamgen.Counter{}.Datagrams(5), "01010"},
		"heaps": {streamgen.SPEAD{Engines: 2, OneSocket: true, PacketsPerHeap: 2, ItemsOnce: true, Stop: true}.Datagrams(2),
			"0000111101"},
	} {
		source, err := Open(Options{Destinations: destinations}, capgen.Write(t, c.capture))
		testenv.Must(t, err)
		all, _, err := readAll(t, source)
		testenv.Must(t, err)
		got := ""
		for _, d := range all {
			got += fmt.Sprint(slices.Index(destinations, d.Dst))
		}
		if got != c.want {
			t.Errorf("%s go to %s, want %s", name, got, c.want)
		}
	}
}

func FuzzFormattedValuesParseAgain(f *testing.F) {
	for _, seed := range []string{"engine=0-63", "channel=0-240/16,to=239.9.0.0+15", "u16be@8=1,3,4,9-12/3,0x20"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = ParseMatch(text)
		if clone, err := ParseClone(text); err == nil {
			values := slices.Sorted(slices.Values(clone.values))
			again, err := ParseClone("engine=" + strings.Join(FormatValues(values), ","))
			if err != nil || !slices.Equal(again.values, values) {
				t.Errorf("%v gives %v: %v", values, again.values, err)
			}
		}
	})
}
