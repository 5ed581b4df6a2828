package replay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/pcap"
)

// array has four engines, whose heaps of two packets name their engine only in the first.
var array = streamgen.SPEAD{Engines: 4, PacketsPerHeap: 2, ItemsOnce: true, DataSize: 8000}

const arrayPass = 20 * 8 // packets

// withFaults plays the array at 1,000 packets a second. It also returns what a sender with no faults would send.
func withFaults(t *testing.T, config Config, run Run, rules ...string) (played, clean []pcap.Datagram, stats Stats) {
	t.Helper()
	config.Advance, config.FaultRules, run.PPS = []string{"spead"}, rules, 1000
	run.Repeat = max(run.Repeat, 5)
	played, stats = written(t, array.Datagrams(20), config, run)
	clean = array.Datagrams(20 * int(run.Repeat))
	for i := range clean {
		clean[i].Time = epoch.Add(time.Duration(i) * ms)
	}
	return played, clean, stats
}

func engineOf(d pcap.Datagram) int { return int(d.Src.Port() - 40000) }

func sameAtTheSameTimes(t *testing.T, got, want []pcap.Datagram) {
	t.Helper()
	sameInOrder(t, got, want)
	for i := range got {
		if !got[i].Time.Equal(want[i].Time) {
			t.Fatalf("packet %d is due after %v, want %v", i, got[i].Time.Sub(epoch), want[i].Time.Sub(epoch))
		}
	}
}

func TestASilencedSourceReturnsInStep(t *testing.T) {
	forStorage(t, func(t *testing.T, config Config) {
		var starts []FaultStart
		const rule = "at=80ms,for=40ms,every=240ms,engine=1,3,silence"
		played, clean, stats := withFaults(t, config, Run{OnFault: func(s FaultStart) { starts = append(starts, s) }}, rule)
		sameAtTheSameTimes(t, played, slices.DeleteFunc(clean, func(d pcap.Datagram) bool {
			since := d.Time.Sub(epoch) - 80*ms
			return engineOf(d)%2 == 1 && since >= 0 && since%(240*ms) < 40*ms
		}))
		if stats.Dropped != 3*20 || stats.FaultyHeaps != 3*10 || stats.FellShort() {
			t.Errorf("the stats are %+v", stats)
		}
		want := []FaultStart{{rule, "engine=1,3", epoch.Add(80 * ms), 40 * ms}, {rule, "engine=1,3", epoch.Add(320 * ms), 40 * ms}, {rule, "engine=1,3", epoch.Add(560 * ms), 40 * ms}}
		if !slices.Equal(starts, want) {
			t.Errorf("the log is %v, want %v", starts, want)
		}
	})
}

func TestADelayMayBeLongerThanAPass(t *testing.T) {
	forStorage(t, func(t *testing.T, config Config) {
		const delay = 2*arrayPass*ms + 500*time.Microsecond
		played, clean, stats := withFaults(t, config, Run{}, fmt.Sprint("src=:40002,delay=", delay))
		for i := range clean {
			if engineOf(clean[i]) == 2 {
				clean[i].Time = clean[i].Time.Add(delay)
			}
		}
		slices.SortStableFunc(clean, inOrderOfTime)
		if sameAtTheSameTimes(t, played, clean); stats.Delayed != 200 || stats.FaultyHeaps != 100 || stats.FellShort() || stats.Unsent != 0 {
			t.Errorf("the stats are %+v", stats)
		}
	})
}

func TestJitterIsSeededAndEvenlySpread(t *testing.T) {
	lateness := func(seed uint64) (late []time.Duration) {
		played, clean, _ := withFaults(t, Config{}, Run{Faults: Faults{Seed: seed}}, "delay=2ms,jitter=10ms")
		for _, d := range played {
			i := slices.IndexFunc(clean, func(c pcap.Datagram) bool { return bytes.Equal(c.Payload[:40], d.Payload[:40]) })
			late = append(late, d.Time.Sub(clean[i].Time))
		}
		if len(played) != len(clean) || !slices.IsSortedFunc(played, inOrderOfTime) {
			t.Fatalf("%d packets of %d, or not in order of time", len(played), len(clean))
		}
		return late
	}
	late := lateness(1)
	if !slices.Equal(late, lateness(1)) || slices.Equal(late, lateness(2)) {
		t.Error("the jitter does not depend on the seed alone")
	}
	if slices.Sort(late); late[0] < 2*ms || late[len(late)-1] > 12*ms || (late[len(late)/2]-7*ms).Abs() > ms {
		t.Errorf("packets are late by %v to %v, with a median of %v", late[0], late[len(late)-1], late[len(late)/2])
	}
}

func TestCorruptionSpoilsOnlyTheChosenCopies(t *testing.T) {
	for _, kind := range []string{"header", "payload", "truncate"} {
		forStorage(t, func(t *testing.T, config Config) {
			played, clean, stats := withFaults(t, config, Run{}, "for=160ms,share=50%,corrupt="+kind)
			var spoilt uint64
			for i, d := range played {
				want, flipped, inHeader := clean[i].Payload, 0, false
				for k := range d.Payload {
					if n := bits.OnesCount8(d.Payload[k] ^ want[k]); n > 0 {
						flipped, inHeader = flipped+n, k < len(want)-8000
					}
				}
				found := map[bool]string{true: "header", false: "payload"}[inHeader]
				if flipped == 0 && len(d.Payload) < len(want) {
					found, flipped = "truncate", 1
				}
				if spoilt += uint64(flipped); flipped > 1 || flipped == 1 && (found != kind || i >= arrayPass) {
					t.Fatalf("%s: packet %d has %d faults, of the kind %s", kind, i, flipped, found)
				}
			}
			if len(played) != len(clean) || stats.Corrupted != spoilt || spoilt < 60 || spoilt > 100 {
				t.Errorf("%s: %d packets of %d are spoilt, and the stats are %+v", kind, spoilt, len(played), stats)
			}
		})
	}
}

func TestShortFormsAreExactSharesOfAllPackets(t *testing.T) {
	const packets = 20_000
	_, stats := written(t, dealt(100, 8, 1), Config{}, Run{Packets: packets, Faults: Faults{Drop: 0.6, Duplicate: 0.4}})
	if stats.Dropped+stats.Duplicated != packets || math.Abs(float64(stats.Dropped)/packets-0.6) > 0.02 {
		t.Errorf("the stats are %+v", stats)
	}
}

func TestEachRuleDrawsByItselfWithOrWithoutATarget(t *testing.T) {
	var dropped []uint64
	for _, target := range []string{"", "src!=:1,"} {
		rules := []string{target + "drop=50%", target + "drop=50%"}
		_, stats := written(t, dealt(100, 8, 1), Config{FaultRules: rules}, Run{Packets: 20_000})
		dropped = append(dropped, stats.Dropped)
	}
	if dropped[0] != dropped[1] || dropped[0] < 14_700 || dropped[0] > 15_300 {
		t.Errorf("of 20,000 packets, %v are dropped", dropped)
	}
}

func TestTheFirstFaultOfTheManualsTableWins(t *testing.T) {
	table := []string{"silence", "corrupt=header", "corrupt=payload", "corrupt=truncate", "duplicate", "reorder"}
	for i, first := range table {
		for _, second := range table[i+1:] {
			for _, texts := range [][]string{{first, second}, {second, first}} {
				want, err := fault.Parse(first)
				testenv.Must(t, err)
				if got := chooserOf(texts, 0).Choose(0, 0, 0, 0).Action; got != want.Action {
					t.Errorf("%v gives action %d", texts, got)
				}
			}
		}
	}
}

func TestDelaysAddUp(t *testing.T) {
	played, _, _ := withFaults(t, Config{}, Run{}, "delay=3ms", "delay=4ms")
	if late := played[0].Time.Sub(epoch); late != 7*ms {
		t.Errorf("the first packet is %v late", late)
	}
}

func TestAFaultIsLoggedWhenItReallyBeganAndEnded(t *testing.T) {
	player := open(t, &list{datagrams: dealt(10, 10, 1)}, Config{FaultRules: []string{"at=100ms,for=20ms,every=150ms,drop=50%"}})
	var log []string
	var start time.Time
	run := Run{PPS: 1000, Packets: 260, CatchUp: 1}
	run.OnFault = func(s FaultStart) {
		start = cmp.Or(start, s.Time)
		log = append(log, fmt.Sprint(s.Time.Sub(start).Round(ms)))
	}
	run.OnFaultEnd = func(e FaultEnd) { log = append(log, fmt.Sprint(e.Length.Round(10*ms), e.Cut)) }
	stall := func(before uint64, _ int) time.Duration {
		return map[uint64]time.Duration{50: 501 * ms, 150: 31 * ms}[before]
	}
	_, stats := playSlowly(t, player, run, 1, stall)
	if want := []string{"0s", "20ms false", "180ms", "10ms true"}; !slices.Equal(log, want) || start.Sub(stats.Start) != 600*ms {
		t.Errorf("from %v on, the log is %q, want %q from 600ms on", start.Sub(stats.Start), log, want)
	}
}

var manyFaults = []string{"at=50ms,for=30ms,every=100ms,engine=0,drop=50%", "engine=1,delay=170ms,jitter=3ms", "share=10%,corrupt=truncate", "engine!=3,duplicate=20%", "engine=3,reorder=30%"}

func sortedPayloads(datagrams []pcap.Datagram) []pcap.Datagram {
	return slices.SortedFunc(slices.Values(datagrams), func(a, b pcap.Datagram) int { return bytes.Compare(a.Payload, b.Payload) })
}

func TestShardsAndThreadsMakeTheSameFaults(t *testing.T) {
	whole, _, stats := withFaults(t, Config{}, Run{}, manyFaults...)
	if min(stats.Dropped, stats.Duplicated, stats.Reordered, stats.Delayed, stats.Corrupted) == 0 || stats.Packets != 5*arrayPass-stats.Dropped+stats.Duplicated {
		t.Fatalf("the stats are %+v", stats)
	}
	for _, byFlow := range []bool{false, true} {
		first, _, _ := withFaults(t, Config{}, Run{Shard: Shard{0, 2, byFlow}}, manyFaults...)
		second, _, _ := withFaults(t, Config{}, Run{Shard: Shard{1, 2, byFlow}}, manyFaults...)
		sameInOrder(t, sortedPayloads(append(first, second...)), sortedPayloads(whole))
	}
	forStorage(t, func(t *testing.T, config Config) {
		config.UseDestination, config.Threads, config.Advance, config.FaultRules = true, 3, []string{"spead"}, manyFaults
		player := open(t, &list{datagrams: array.Datagrams(20)}, config)
		log := queued(player)
		got, err := player.Run(t.Context(), Run{PPS: 1000, Repeat: 5, CatchUp: 100})
		testenv.Must(t, err)
		if sameInOrder(t, sortedPayloads(log.sent), sortedPayloads(whole)); faultsOf(got) != faultsOf(stats) || got.FaultyHeaps != stats.FaultyHeaps {
			t.Errorf("with threads the stats are %+v, want %+v", got, stats)
		}
	})
}

func TestAStoppedRunCountsWhatADelayStillHeld(t *testing.T) {
	player := open(t, &list{datagrams: array.Datagrams(20)}, Config{UseDestination: true, FaultRules: []string{"engine=0,delay=1h"}})
	ctx, cancel := context.WithCancel(t.Context())
	queued(player).after = func(sent int) error {
		if sent == 120 {
			cancel()
		}
		return nil
	}
	time.AfterFunc(time.Second, cancel) // the queue completes packets only when it is polled
	stats, err := player.Run(ctx, Run{PPS: 1e5})
	if !errors.Is(err, context.Canceled) || stats.Packets != 120 || stats.Unsent != 40 || stats.Delayed != 0 {
		t.Errorf("%v, with %+v", err, stats)
	}
}

func TestWrongFaultsAreRefused(t *testing.T) {
	for rule, advice := range map[string]string{
		"engine=1":                    "it has no action",
		"silence,delay=1s":            "one action",
		"at=1s,at=2s,silence":         "given twice",
		"every=1s,silence":            "needs a for= that is shorter",
		"for=2s,every=1s,silence":     "needs a for= that is shorter",
		"for=1us,every=9us,silence":   "at least 1ms",
		"for=0,silence":               "above 0",
		"at=soon,silence":             "want a time",
		"drop=200%":                   "want a share",
		"corrupt=all":                 "want header, payload or truncate",
		"dish=3,silence":              "dish: want at=",
		"engine=9,silence":            "matches no packet",
		"dst=:1,corrupt=header":       "matches no packet",
		"delay=1000h":                 "the delayed packets need",
		"at=1s,silence (flat out)":    "needs a rate",
		"jitter=1ms (flat out)":       "needs a rate",
		strings.Repeat("drop=0 ", 33): "at most 32 faults",
	} {
		rules, flatOut := strings.CutSuffix(rule, "(flat out)")
		player, err := Open(t.Context(), &list{datagrams: array.Datagrams(2)}, Config{Mode: ModeFile, File: filepath.Join(t.TempDir(), "never.pcap"), FaultRules: strings.Fields(rules)})
		if run := (Run{PPS: 1e9, Repeat: 1 << 40}); err == nil {
			if flatOut {
				run = Run{}
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			_, err = player.Run(ctx, run)
			cancel()
			testenv.Must(t, player.Close())
		}
		if err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("%s gives %v, want %q", rule, err, advice)
		}
	}
}

func TestARampIsExact(t *testing.T) {
	ramp := []RampPoint{{time.Second, 0.5}, {3 * time.Second, 1.5}, {3 * time.Second, 0}, {4 * time.Second, 0}, {4 * time.Second, 2}}
	due := func(n float64) float64 { // seconds, at 1,000 packets a second
		switch {
		case n < 500:
			return n / 500
		case n < 2500:
			return math.Sqrt(1 + (n-500)/250)
		}
		return 4 + (n-2500)/2000
	}
	capture := dealt(100, 125, 1) // 1 ms apart
	for _, run := range []Run{{PPS: 1000}, {Mbps: 1}, {Speed: 1}} {
		run.Ramp, run.Duration = ramp, 5*time.Second
		played, stats := written(t, capture, Config{}, run)
		for n, d := range played {
			if off := float64(d.Time.Sub(epoch)) - 1e9*due(float64(n)); math.Abs(off) > 0.51 {
				t.Fatalf("%+v: packet %d is %.2f ns late", run, n, off)
			}
		}
		if len(played) != 4500 || stats.FellShort() || stats.Scheduled != 5*time.Second {
			t.Errorf("%+v: %+v", run, stats)
		}
	}
}

func TestBurstsKeepTheMeanRate(t *testing.T) {
	capture := slices.Concat(dealt(3, 100, 1), dealt(3, 150, 1))
	for _, run := range []Run{{PPS: 1000}, {Mbps: 1}, {PPS: 500, Ramp: []RampPoint{{0, 2}}}} {
		run.Burst, run.Packets = 7, 2000
		played, stats := written(t, capture, Config{}, run)
		for n, d := range played {
			if got, want := d.Time.Sub(epoch), time.Duration(n-n%7)*ms; got != want {
				t.Fatalf("%+v: packet %d is due after %v, want %v", run, n, got, want)
			}
		}
		if stats.Elapsed != 2*time.Second || stats.FellShort() {
			t.Errorf("%+v: %+v", run, stats)
		}
	}
}

func TestADurationCutsTheLastBurstShort(t *testing.T) {
	for _, burst := range []uint64{64, 10_000} {
		if _, stats := written(t, dealt(3, 100, 1), Config{}, Run{PPS: 1000, Burst: burst, Duration: 100 * ms}); stats.Packets != 100 || stats.Elapsed != 100*ms {
			t.Errorf("bursts of %d give %+v", burst, stats)
		}
	}
}

// slowClock passes 10 µs for each packet that has been sent.
func slowClock(player *Player) (*pace.VirtualClock, *sentLog) {
	clock, log := new(pace.VirtualClock), queued(player)
	player.testClock = clock
	log.after = func(int) error {
		clock.Time += 10_000
		return nil
	}
	return clock, log
}

func TestALongBurstIsNoStall(t *testing.T) {
	player := open(t, &list{datagrams: dealt(100, 10, 1)}, Config{UseDestination: true})
	slowClock(player)
	stats, err := player.Run(t.Context(), Run{PPS: 50_000, Burst: 5000, Packets: 100_000})
	if err != nil || stats.FellShort() || stats.LongestLag != 0 {
		t.Errorf("%v, with %+v", err, stats)
	}
}

func TestTheLagIsHowFarARunIsBehind(t *testing.T) {
	for _, burst := range []uint64{0, 100_000} {
		player := open(t, &list{datagrams: dealt(100, 10, 1)}, Config{UseDestination: true})
		slowClock(player)
		stats, err := player.Run(t.Context(), Run{PPS: 200_000, Packets: 100_000, Burst: burst, CatchUp: 10})
		if err != nil || (stats.Lag-500*ms).Abs() > 15*ms || stats.LongestLag < stats.Lag {
			t.Errorf("%v, with %+v", err, stats)
		}
	}
}

func TestAFaultAfterTheLastPlaceIsNotLogged(t *testing.T) {
	var notices string
	player := open(t, &list{datagrams: dealt(10, 10, 1)}, Config{UseDestination: true, FaultRules: []string{"delay=700ms", "at=600ms,silence"},
		Notify: func(line string) { notices += line }})
	queued(player)
	stats, err := player.Run(t.Context(), Run{PPS: 1e6, OnFault: func(s FaultStart) { t.Errorf("%v is logged", s) }})
	if err != nil || stats.Packets != 10 || !strings.Contains(notices, "ended before the fault at=600ms,silence") {
		t.Errorf("%v, with %+v and %q", err, stats, notices)
	}
}

func TestTrialsEndOnWholeTimestamps(t *testing.T) {
	for name, c := range map[string]struct {
		capture        []pcap.Datagram
		rules          []string
		packets, heaps uint64 // in each trial
	}{
		"timestamps":       {array.Datagrams(20), []string{"spead"}, 16, 8},
		"heaps":            {array.Datagrams(20), nil, 12, 6},
		"lagging sources":  {twoEngines(4), []string{"spead"}, 64, 8},
		"frames":           {streamgen.VDIF{Threads: 5}.Datagrams(7), []string{"vdif:fps=1000"}, 15, 0},
		"no known format":  {streamgen.Counter{}.Datagrams(7), []string{"u64be@0"}, 11, 0},
		"with descriptors": {streamgen.SPEAD{Engines: 3, DescriptorEvery: 1}.Datagrams(3), []string{"spead"}, 12, 9},
	} {
		t.Run(name, func(t *testing.T) {
			forStorage(t, func(t *testing.T, config Config) {
				config.Mode, config.File, config.WholeSteps, config.Advance = ModeFile, filepath.Join(t.TempDir(), "out.pcap"), true, c.rules
				player := open(t, &list{datagrams: c.capture}, config)
				for range 12 {
					stats, err := player.Run(t.Context(), Run{PPS: 1000, Duration: 11 * ms, KeepOpen: true})
					if err != nil || stats.Packets != c.packets || stats.Heaps != c.heaps || stats.Elapsed != time.Duration(c.packets)*ms {
						t.Fatalf("%v, with %+v", err, stats)
					}
				}
				for _, rule := range c.rules {
					expectNoFaults(t, rule, readBack(t, config.File))
				}
			})
		})
	}
}

// A flappingLink is down for a time.
type flappingLink struct {
	clock    *pace.VirtualClock
	from, to time.Duration
}

func (l flappingLink) Up() bool {
	now := time.Duration(l.clock.Time)
	return now < l.from || now >= l.to
}

func TestARunReturnsInStepAfterItsLinkWasDown(t *testing.T) {
	player := open(t, &list{datagrams: streamgen.Counter{}.Datagrams(10)}, Config{UseDestination: true, Advance: []string{"u64be@0"}})
	clock, log := new(pace.VirtualClock), new(sentLog)
	player.testClock = clock
	useLink(player, flappingLink{clock, 100 * ms, 350 * ms}, log)
	stats, err := player.Run(t.Context(), Run{PPS: 1000, Duration: time.Second})
	if err != nil || stats.Packets != 750 || stats.Unsent != 250 || stats.FellShort() {
		t.Errorf("%v, with %+v", err, stats)
	}
	for i, d := range log.sent {
		if got, want := binary.BigEndian.Uint64(d.Payload), i+250*min(i/100, 1); got != uint64(want) {
			t.Fatalf("packet %d has the number %d, want %d", i, got, want)
		}
	}
}

func TestFaultsOnUnsentPacketsAreNotCounted(t *testing.T) {
	player := open(t, &list{datagrams: dealt(10, 100, 1)}, Config{UseDestination: true,
		FaultRules: []string{"for=200ms,duplicate", "at=200ms,for=100ms,silence", "at=300ms,for=100ms,corrupt=payload"}})
	clock := new(pace.VirtualClock)
	player.testClock = clock
	useLink(player, flappingLink{clock, 100 * ms, 350 * ms}, new(sentLog))
	s, err := player.Run(t.Context(), Run{PPS: 1000, Duration: time.Second})
	if got, want := [...]uint64{s.Packets, s.Duplicated, s.Dropped, s.Corrupted, s.Unsent}, [...]uint64{850, 100, 100, 50, 150}; err != nil || got != want {
		t.Errorf("%v, with %+v", err, s)
	}
}

func TestADescriptionServesOnlyItsOwnPlayer(t *testing.T) {
	path := filepath.Join(t.TempDir(), "loose.toml") // it fits any payload
	testenv.Must(t, os.WriteFile(path, []byte("version = 1\nname = 'Loose'\nheader = 40\nidentity.thread = 'u8@9'\n"+
		"identity.dish = 'u8@8'\ncounter.at = 'u64be@0'\n"), 0o644))
	counted := streamgen.Counter{}.Datagrams(10)
	for i := range counted {
		counted[i].Payload = append(counted[i].Payload[:8:8], make([]byte, 33)...)
	}
	played, _ := written(t, counted, Config{Advance: []string{"file=" + path}, FaultRules: []string{"dish=0,corrupt=payload"}}, Run{Repeat: 1})
	if len(played) != 10 || slices.ContainsFunc(played, func(d pcap.Datagram) bool { return d.Payload[40] == 0 }) {
		t.Errorf("the byte after its header is not always the one spoilt: %v", played)
	}

	frames := streamgen.VDIF{Threads: 2}.Datagrams(5)
	if _, stats := written(t, frames, Config{FaultRules: []string{"thread=1,silence"}}, Run{Repeat: 1}); stats.Dropped != 5 {
		t.Errorf("a later player silenced %d of the 5 frames of a VDIF thread", stats.Dropped)
	}
}
