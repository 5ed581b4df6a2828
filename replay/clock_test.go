package replay

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// inBursts sends each step's packets 1 µs apart, with so much jitter on each step.
func inBursts(datagrams []pcap.Datagram, perStep int, step, jitter time.Duration) []pcap.Datagram {
	random, late := rand.New(rand.NewPCG(1, 2)), time.Duration(0)
	for i := range datagrams {
		if i%perStep == 0 {
			late = time.Duration(random.Int64N(int64(jitter) + 1))
		}
		datagrams[i].Time = time.Unix(1_700_000_000,
			0).Add(time.Duration(i/perStep)*step + time.Duration(i%perStep)*time.Microsecond + late)
	}
	return datagrams
}

func expectNoFaults(t *testing.T, rule string, datagrams []pcap.Datagram) {
	t.Helper()
	rules, err := format.ParseRules([]string{rule})
	testenv.Must(t, err)
	checker := check.NewChecker(rules)
	for i := range datagrams {
		checker.Observe(&datagrams[i])
	}
	if got := checker.Totals(); got != (check.Totals{Counts: check.Counts{Packets: uint64(len(datagrams))}}) {
		t.Fatalf("a receiver finds %+v in %d packets", got, len(datagrams))
	}
}

func inOrderOfTime(a, b pcap.Datagram) int { return a.Time.Compare(b.Time) }

// forStorage runs a test with all packets in memory, and then streamed.
func forStorage(t *testing.T, test func(*testing.T, Config)) {
	t.Run("resident", func(t *testing.T) { test(t, Config{}) })
	t.Run("streamed", func(t *testing.T) { test(t, Config{Memory: MinMemory}) })
}

func TestAPassLastsAsLongAsItsCountersAdvance(t *testing.T) {
	const steps, perStep, passes, size = 12, 16, 4, 8000
	heaps := streamgen.SPEAD{Engines: 4, PacketsPerHeap: 4, DataSize: size}
	for _, c := range []struct {
		rule      string
		sender    streamgen.Sender
		jitter    time.Duration
		period    float64 // ns
		tolerance float64
	}{
		{"spead", heaps, 0, 12e6, 0},
		{"spead", heaps, 20 * time.Microsecond, 12e6, 20e3},
		{"spead:rate=4096001", heaps, 20 * time.Microsecond, 12e6 * 4096000 / 4096001, 0},
		{"spead:rate=8192e3", heaps, 0, 6e6, 0},  // the capture is too slow
		{"spead:rate=1024e3", heaps, 0, 48e6, 0}, // and too fast
		{"spead:item=none", heaps, 0, 12e6, 100e3},
		{"vdif:fps=1000", streamgen.VDIF{Threads: perStep, DataSize: size}, 20 * time.Microsecond, 12e6, 0},
		{"codif", streamgen.CODIF{Threads: perStep, Frames: 27000, DataSize: size}, 20 * time.Microsecond, 12e6, 0},
		{"psr", streamgen.PSR{Blocks: perStep, DataSize: size}, 0, 12e6, 0},
		{"psr:attoseconds", streamgen.PSR{Blocks: perStep, Interval: 1e15 + 1e10, DataSize: size}, 0, 12e6 + 120, 0},
		{"rtp", streamgen.RTP{PacketsPerFrame: perStep, TimestampStep: 8, DataSize: size}, 20 * time.Microsecond, 12e6, 0},
	} {
		t.Run(c.rule, func(t *testing.T) {
			forStorage(t, func(t *testing.T, config Config) {
				config.Advance = []string{c.rule}
				capture := inBursts(c.sender.Datagrams(steps * perStep)[:steps*perStep], perStep, time.Millisecond, c.jitter)
				played, _ := written(t, capture, config, Run{Speed: 1, Repeat: passes})
				for pass := 1; pass < passes; pass++ {
					got, want := float64(played[pass*len(capture)].Time.Sub(epoch)), float64(pass)*c.period
					if math.Abs(got-want) >= 1+float64(pass)*c.tolerance {
						t.Errorf("pass %d begins after %.0f ns, want %.1f", pass, got, want)
					}
				}
				if !slices.IsSortedFunc(played, inOrderOfTime) || played[len(capture)-1].Time.Sub(epoch) < time.Duration(0.9*c.period) {
					t.Errorf("the first pass ends after %v", played[len(capture)-1].Time.Sub(epoch))
				}
			})
		})
	}
}

func TestCapturedGapsStayWhereTheyFitTheCounters(t *testing.T) {
	capture := inBursts(streamgen.VDIF{Threads: 4}.Datagrams(20), 4, time.Millisecond, 100*time.Microsecond)
	played, _ := written(t, capture, Config{Advance: []string{"vdif:fps=1000"}}, Run{Speed: 1})
	for i, d := range played {
		if got, want := d.Time.Sub(epoch), capture[i].Time.Sub(capture[0].Time); got != want {
			t.Fatalf("packet %d is due after %v, want %v", i, got, want)
		}
	}
}

func TestMaxGapAlsoCapsTheSeam(t *testing.T) {
	capture := inBursts(streamgen.VDIF{Threads: 4}.Datagrams(1), 4, 0, 0)
	played, _ := written(t, capture, Config{Advance: []string{"vdif:fps=1"}, MaxGap: time.Millisecond}, Run{Speed: 1, Repeat: 2})
	if seam := played[4].Time.Sub(played[3].Time); seam != time.Millisecond {
		t.Errorf("the seam lasts %v", seam)
	}
}

var syncTime = big.NewRat(4*(1_800_000_000-3600)+1, 4)

const liveSPEAD = "spead:rate=1712e6,sync=1799996400.25"

func meerkatTime(payload []byte) *big.Rat { return streamgen.SPEADTime(payload, syncTime, 1712e6) }

func olderStationTime(payload []byte) *big.Rat {
	if streamgen.Item(payload, 1)&math.MaxUint32*2048*108 != streamgen.Item(payload, 0x1600) {
		return new(big.Rat) // the packet counter must agree
	}
	return streamgen.SPEADTime(payload, big.NewRat(streamgen.Item(payload, 0x1027), 1), 1e8)
}

var liveStreams = []struct {
	name, rule string
	sender     streamgen.Sender
	steps      int
	longest    float64 // wait for the first step, in ns
	named      func(payload []byte) *big.Rat
}{
	{"feng", liveSPEAD, streamgen.Instrument{Format: "feng", Parameters: "antennas=4 descriptors=true", Groups: 2}, 12, 1.225e6,
		meerkatTime},
	{"digitiser", liveSPEAD, streamgen.Instrument{Format: "digitiser", Groups: 8}, 128, 8 * 2393, meerkatTime},
	{"odd timestamps, items once", liveSPEAD, streamgen.SPEAD{Engines: 2, PacketsPerHeap: 8, DataSize: 8000, ItemsOnce: true,
		FirstTimestamp: 1<<48 - 12345, TimestampStep: 1 << 21}, 12, 1.225e6, meerkatTime},
	{"older station", "spead:now", streamgen.Instrument{Format: "station", Parameters: "layout=older"}, 20, 2211840, olderStationTime},
	{"older station with sync", "spead:sync=1799999000", streamgen.Instrument{Format: "station", Parameters: "layout=older"}, 20, 2211840,
		olderStationTime},
	{"newer station", "spead:sync=1799996400.25", streamgen.Instrument{Format: "station"}, 20, 2211840, func(payload []byte) *big.Rat {
		return new(big.Rat).Add(syncTime, big.NewRat(streamgen.Item(payload, 1)*2048*1080, 1e9))
	}},
	{"vdif", "vdif:now", streamgen.VDIF{Threads: 8, FPS: 30, FirstSecond: 5e8, FirstFrame: 20, DataSize: 8000}, 20, 1e9 / 30,
		func(payload []byte) *big.Rat { return streamgen.VDIFTime(payload, 30) }},
	{"vtp", "vdif:now", streamgen.Instrument{Format: "vdif", Parameters: "layout=vtp"}, 10, 500e3,
		func(payload []byte) *big.Rat { return streamgen.VDIFTime(payload[8:], 2000) }},
	{"codif", "codif:now", streamgen.CODIF{Threads: 8, FirstSecond: 1001, FirstFrame: 990, DataSize: 8000}, 20, 27e6, streamgen.CODIFTime},
	{"psr", "psr:now", streamgen.Instrument{Format: "psr"}, 10, 6635520, streamgen.PSRTime},
}

func TestEachStepOfALiveStreamLeavesAtTheInstantThatItNames(t *testing.T) {
	for _, c := range liveStreams {
		t.Run(c.name, func(t *testing.T) {
			forStorage(t, func(t *testing.T, config Config) {
				config.Advance = []string{c.rule}
				played, _ := written(t, c.sender.Datagrams(c.steps), config, Run{Speed: 1, Repeat: 3})
				var (
					latest *big.Rat
					steps  int
				)
				for i, d := range played {
					instant := c.named(d.Payload)
					if instant == nil {
						continue
					}
					late := streamgen.NanosecondsAfter(d.Time, instant)
					if latest == nil || instant.Cmp(latest) > 0 {
						latest, steps = instant, steps+1
						if math.Abs(late) >= 1 {
							t.Fatalf("packet %d begins a step %.2f ns late", i, late)
						}
					} else if late < -1 || late > c.longest {
						t.Fatalf("packet %d is %.0f ns late", i, late)
					}
				}
				if wait := float64(played[0].Time.Sub(epoch)); steps != 3*c.steps || wait < 0 || wait > c.longest {
					t.Errorf("%d steps, the first after %.0f ns", steps, wait)
				}
				expectNoFaults(t, c.rule, played)
			})
		})
	}
}

func TestLiveTimestampsAreMultiplesOfTheStepAndKeepTheirGroups(t *testing.T) {
	capture := streamgen.SPEAD{Groups: 4, FirstTimestamp: 4096*1000 + 17}.Datagrams(35)[3:]
	played, _ := written(t, capture, Config{Advance: []string{liveSPEAD}}, Run{PPS: 1000, Repeat: 2})
	for _, d := range played {
		if timestamp := streamgen.Item(d.Payload, 0x1600); timestamp%4096 != 0 || timestamp/4096%4 != int64(d.Dst.Port()-7148) {
			t.Fatalf("timestamp %d goes to %v", timestamp, d.Dst)
		}
	}
	if ahead := -streamgen.NanosecondsAfter(played[0].Time, meerkatTime(played[0].Payload)); !played[0].Time.Equal(epoch) || ahead < 0 ||
		ahead > 4*2393 {
		t.Errorf("the run starts at %v, with a timestamp %.0f ns ahead", played[0].Time, ahead)
	}
}

func TestLiveShardsAddUpToTheWhole(t *testing.T) {
	capture, config := streamgen.SPEAD{Engines: 3, PacketsPerHeap: 2}.Datagrams(10), Config{Advance: []string{liveSPEAD}}
	describe := func(shard Shard) (lines []string) {
		played, _ := written(t, capture, config, Run{Speed: 1, Repeat: 3, Shard: shard})
		for _, d := range played {
			lines = append(lines, fmt.Sprintf("%d %x", d.Time.UnixNano(), d.Payload))
		}
		return lines
	}
	parts, whole := append(describe(Shard{0, 2, true}), describe(Shard{1, 2, true})...), describe(Shard{})
	if !slices.Equal(slices.Sorted(slices.Values(parts)), slices.Sorted(slices.Values(whole))) {
		t.Errorf("the shards send\n%v, and the whole is\n%v", parts, whole)
	}
}

func TestALaterLiveRunIsStampedAnew(t *testing.T) {
	file := filepath.Join(t.TempDir(), "out.pcap")
	capture := streamgen.SPEAD{PacketsPerHeap: 2}.Datagrams(10)
	player := open(t, &list{datagrams: capture}, Config{Mode: ModeFile, File: file, Advance: []string{liveSPEAD}})
	// The first stops within a heap, and the last asks for a time that has been used.
	for _, run := range []Run{{Packets: 7, StartAt: epoch}, {StartAt: epoch.Add(time.Minute)}, {StartAt: epoch}} {
		run.Speed, run.Faults.Reorder = 1, 1e-12
		_, err := player.Run(t.Context(), run)
		testenv.Must(t, err)
	}
	played := readBack(t, file)
	for _, i := range []int{0, 7, 27} {
		if late := streamgen.NanosecondsAfter(played[i].Time, meerkatTime(played[i].Payload)); math.Abs(late) >= 1 {
			t.Errorf("packet %d is %.0f ns late", i, late)
		}
	}
	if wait := played[7].Time.Sub(epoch) - time.Minute; len(played) != 47 || wait < 0 || wait > 2393 {
		t.Errorf("%d packets; the second run waits %v", len(played), wait)
	}
	expectNoFaults(t, "spead", played[7:])
}

func TestOneRunGoesOnFromTheNextTimestampOfAnother(t *testing.T) {
	for name, c := range map[string]struct {
		sender        streamgen.Sender
		item          uint16
		start         uint64
		packets, next uint64
	}{
		"whole passes":    {streamgen.SPEAD{Engines: 2, FirstTimestamp: 999}, 0x1600, 0, 32, 16 * 4096},
		"whole steps":     {streamgen.SPEAD{Engines: 2}, 0x1600, 5, 22, 5 + 11*4096},
		"within a step":   {streamgen.SPEAD{Engines: 2}, 0x1600, 5, 23, 5 + 12*4096},
		"within a round":  {streamgen.SPEAD{Groups: 4}, 0x1600, 4096, 9, 13 * 4096},
		"station packets": {streamgen.Instrument{Format: "station", Parameters: "channels=2"}, 1, 1000, 22, 1011},
	} {
		t.Run(name, func(t *testing.T) {
			config := Config{Advance: []string{fmt.Sprint("spead:start=", c.start)}}
			played, stats := written(t, c.sender.Datagrams(8), config, Run{Packets: c.packets})
			if first := streamgen.Item(played[0].Payload, c.item); first != int64(c.start) || stats.NextTimestamp != c.next {
				t.Errorf("the first timestamp is %d and the next %d, want %d and %d", first, stats.NextTimestamp, c.start, c.next)
			}
		})
	}
}

func TestAStreamThatCannotBeStampedIsRefused(t *testing.T) {
	heaps, stations := streamgen.SPEAD{Engines: 2}.Datagrams(8), streamgen.Instrument{Format: "station"}.Datagrams(2)
	apart := streamgen.SPEAD{Engines: 2}.Datagrams(8)
	for i := 1; i < len(apart); i += 2 {
		apart[i].Payload[43]++ // the second engine's timestamps
	}
	for _, c := range []struct {
		capture       []pcap.Datagram
		rules, advice string
	}{
		{heaps, "spead:rate=1712e6,sync=1800000001", "still to come"},
		{heaps, "spead:rate=1712e6,sync=1799000000", "too long ago: a timestamp of 48 bits lasts 45.7 hours"},
		{heaps, "spead:sync=1799999999", "pass spead:rate=HZ,sync=UNIX"},
		{heaps, "spead:now", "pass spead:rate=HZ,sync=UNIX"},
		{heaps, "spead:start=0x1000000000000", "does not fit in 48 bits"},
		{heaps, "spead:start=1,src=:40000 spead:start=2,src=:40001", "both set the stream's time"},
		{heaps, "spead:start=1,sync=2", "give only one"},
		{heaps, "spead:item=none,rate=1", "need a timestamp"},
		{streamgen.SPEAD{TimestampItem: 0x1601}.Datagrams(4), "spead:start=1", "no time to set"},
		{apart, liveSPEAD, "do not cover the same times"},
		{stations, "spead:now,rate=1", "leave out rate="},
		{slices.Concat(stations, heaps), "spead", "a rule for its own flows"},
	} {
		config := Config{Mode: ModeFile, File: filepath.Join(t.TempDir(), "never.pcap"), Advance: strings.Fields(c.rules)}
		player, err := Open(t.Context(), &list{datagrams: c.capture}, config)
		if err == nil {
			_, err = player.Run(t.Context(), Run{Speed: 1, StartAt: epoch})
			testenv.Must(t, player.Close())
		}
		if made, _ := filepath.Glob(config.File); err == nil || !strings.Contains(err.Error(), c.advice) || made != nil {
			t.Errorf("%s gives %v and %v, want %q", c.rules, err, made, c.advice)
		}
	}
}

// rtpStream has frames of so many ticks, each in one packet, at their true times.
func rtpStream(ssrc uint32, payloadType byte, rate, ticks float64, frames int) []pcap.Datagram {
	datagrams := streamgen.RTP{}.Datagrams(frames)
	for i, d := range datagrams {
		d.Payload[1] = payloadType
		binary.BigEndian.PutUint32(d.Payload[4:], uint32(float64(i)*ticks))
		binary.BigEndian.PutUint32(d.Payload[8:], ssrc)
		datagrams[i].Time = time.Unix(1_700_000_000, int64(float64(i)*ticks/rate*1e9))
	}
	return datagrams
}

func TestRTPStreamsGainTheSameTime(t *testing.T) {
	for name, c := range map[string]struct {
		streams [][]pcap.Datagram
		gains   []uint32
		period  time.Duration
	}{
		"59.94 Hz": {[][]pcap.Datagram{rtpStream(0, 96, 90000, 1501.5, 60)}, []uint32{90090}, 1001 * time.Millisecond},
		"two of 90 kHz": {[][]pcap.Datagram{rtpStream(0, 32, 90000, 3600, 50), rtpStream(1, 14, 90000, 2160, 83)},
			[]uint32{180000, 180000}, 2 * time.Second},
		"video and sound": {[][]pcap.Datagram{rtpStream(0, 96, 90000, 3000, 29), rtpStream(1, 97, 48000, 960, 49)},
			[]uint32{88200, 47040}, 980 * time.Millisecond},
		"no whole ticks": {[][]pcap.Datagram{rtpStream(0, 96, 90000, 3003, 30), rtpStream(1, 10, 44100, 441, 99)},
			[]uint32{90100, 44149}, 1001111111},
	} {
		t.Run(name, func(t *testing.T) {
			capture := slices.Concat(c.streams...)
			slices.SortStableFunc(capture, inOrderOfTime)
			played, _ := written(t, capture, Config{Advance: []string{"rtp"}}, Run{Speed: 1, Repeat: 2})
			for i, d := range played[len(capture):] {
				be := binary.BigEndian
				gain, ssrc := be.Uint32(d.Payload[4:])-be.Uint32(capture[i].Payload[4:]), be.Uint32(d.Payload[8:])
				if gain != c.gains[ssrc] {
					t.Fatalf("stream %d gains %d ticks, want %d", ssrc, gain, c.gains[ssrc])
				}
			}
			if period := played[len(capture)].Time.Sub(epoch); period != c.period {
				t.Errorf("a pass lasts %v, want %v", period, c.period)
			}
		})
	}
}

func TestRTCPSenderReportsFollow(t *testing.T) {
	report := func(ntp uint64, timestamp, packets, octets uint32) []byte {
		payload, _ := binary.Append([]byte{0x80, 200, 0, 6, 0, 0, 0, 7}, binary.BigEndian, struct {
			NTP                        uint64
			Timestamp, Packets, Octets uint32
		}{ntp, timestamp, packets, octets})
		return payload
	}
	capture := rtpStream(7, 0, 8000, 160, 25) // half a second
	rtcp := capture[24]
	rtcp.Payload = report(1<<32-1, 3840, 25, 1600)
	played, _ := written(t, append(capture, rtcp), Config{Advance: []string{"rtp"}}, Run{Repeat: 4})
	if got, want := played[len(played)-1].Payload, report(1<<32-1+3<<31, 3840+3*4000, 100, 6400); !bytes.Equal(got, want) {
		t.Errorf("the last report is\n%x, want\n%x", got, want)
	}
}

// twoEngines has so many steps of 1 ms, in which the second engine lags by 2.5 steps.
func twoEngines(steps int) []pcap.Datagram {
	capture := streamgen.SPEAD{Engines: 2, PacketsPerHeap: 8, DataSize: 8000}.Datagrams(steps)
	for i := range capture {
		capture[i].Time = time.UnixMicro(int64(1e15 + i/16*1000 + i%8*125 + i/8%2*2560))
	}
	slices.SortStableFunc(capture, inOrderOfTime)
	return capture
}

func TestOnlyTheLongestGapsAreCutToFitAPass(t *testing.T) {
	early := inBursts(streamgen.SPEAD{DescriptorEvery: 1000, DataSize: 12000}.Datagrams(100), 1, time.Millisecond, 0)
	early[0].Time = early[0].Time.Add(-time.Second)
	for _, rule := range []string{"spead", "spead:rate=4096e3"} {
		forStorage(t, func(t *testing.T, config Config) {
			var notices string
			config.Advance, config.Notify = []string{rule}, func(notice string) { notices += notice }
			played, _ := written(t, early, config, Run{Speed: 1, Repeat: 2})
			if period, gap := played[101].Time.Sub(epoch), played[51].Time.Sub(played[50].Time); period != 100*time.Millisecond ||
				gap < 980*time.Microsecond || !strings.Contains(notices, "longer gaps are cut") ||
				strings.Contains(notices, "not taken at the rate") {
				t.Errorf("%s: a pass lasts %v and a step %v; %s", rule, period, gap, notices)
			}
		})
	}
}

func TestALaggingSourceMakesNoBurst(t *testing.T) {
	for _, rule := range []string{"spead", "spead:rate=4096e3,sync=1799999999"} {
		forStorage(t, func(t *testing.T, config Config) {
			config.Advance = []string{rule}
			capture := twoEngines(16)
			played, _ := written(t, capture, config, Run{Speed: 1, Repeat: 2})
			for i := 1; i < len(played); i++ {
				if gap := played[i].Time.Sub(played[i-1].Time); gap < 20*time.Microsecond {
					t.Fatalf("%s: packet %d follows after %v", rule, i, gap)
				}
			}
			if period := played[len(capture)].Time.Sub(played[0].Time); period != 16*time.Millisecond {
				t.Errorf("%s: a pass lasts %v", rule, period)
			}
		})
	}
}

func TestTheMeasuredRateIsNotMisled(t *testing.T) {
	for name, c := range map[string]struct {
		rule    string
		capture []pcap.Datagram
		period  time.Duration
		notice  string
	}{
		"bursts of a plain counter": {"u64be@0", inBursts(streamgen.Counter{}.Datagrams(40), 10, 10*time.Millisecond, 0),
			40 * time.Millisecond, ""},
		"an unusual RTP clock": {"rtp", rtpStream(0, 96, 46875, 750, 100), 1600 * time.Millisecond, ""},
		"VDIF dealt over a second": {"vdif", inBursts(streamgen.VDIF{Groups: 3, FirstFrame: 997}.Datagrams(6), 1, time.Millisecond, 0),
			6 * time.Millisecond, ""},
		"a cut first heap": {"spead:step=4096", streamgen.SPEAD{PacketsPerHeap: 2}.Datagrams(2)[1:], 200 * time.Microsecond,
			"does not show how fast"},
	} {
		var notices string
		played, _ := written(t, c.capture, Config{Advance: []string{c.rule}, Notify: func(notice string) { notices += notice }},
			Run{Speed: 1, Repeat: 2})
		if period := played[len(played)/2].Time.Sub(epoch); (period-c.period).Abs() > 1 || !strings.Contains(notices, c.notice) ||
			c.notice == "" && notices != "" {
			t.Errorf("%s: a pass lasts %v, want %v; %s", name, period, c.period, notices)
		}
	}
}
