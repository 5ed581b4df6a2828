package replay

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/pcap"
)

const ms = time.Millisecond

// missing stands for a packet that has no time.
const missing = time.Duration(math.MinInt64)

func capturedAt(times ...time.Duration) []pcap.Datagram {
	datagrams := capgen.Numbered(len(times), 100)
	for i, at := range times {
		if datagrams[i].Time = (time.Time{}); at != missing {
			datagrams[i].Time = epoch.Add(at)
		}
	}
	return datagrams
}

func timesOf(played []pcap.Datagram) (times []time.Duration) {
	for _, d := range played {
		times = append(times, d.Time.Sub(epoch))
	}
	return times
}

func TestDueTimes(t *testing.T) {
	const year = 365 * 24 * time.Hour
	sized := capgen.Numbered(3, 1000)
	sized[1].Payload = sized[1].Payload[:250]
	for name, c := range map[string]struct {
		datagrams []pcap.Datagram
		maxGap    time.Duration
		run       Run
		want      []time.Duration
		elapsed   time.Duration
		notice    string
	}{
		"pps":      {sized, 0, Run{PPS: 500, Repeat: 2}, []time.Duration{0, 2 * ms, 4 * ms, 6 * ms, 8 * ms, 10 * ms}, 12 * ms, ""},
		"mbps":     {sized, 0, Run{Mbps: 2, Repeat: 2}, []time.Duration{0, 4 * ms, 5 * ms, 9 * ms, 13 * ms, 14 * ms}, 18 * ms, ""},
		"duration": {sized, 0, Run{PPS: 1000, Duration: 4 * ms}, []time.Duration{0, ms, 2 * ms, 3 * ms}, 4 * ms, ""},
		"slow":     {sized, 0, Run{PPS: 0.5, Packets: 2}, []time.Duration{0, 2 * time.Second}, 4 * time.Second, ""},
		"packets":  {sized, 0, Run{PPS: 1000, Packets: 4}, []time.Duration{0, ms, 2 * ms, 3 * ms}, 4 * ms, ""},
		"seam has the typical gap": {capturedAt(0, 2*ms, 4*ms, 50*ms), 0, Run{Speed: 2, Repeat: 2},
			[]time.Duration{0, ms, 2 * ms, 25 * ms, 26 * ms, 27 * ms, 28 * ms, 51 * ms}, 51 * ms, ""},
		"coarse clock":    {capturedAt(0, 0, 0, 3*ms), 0, Run{Speed: 1, Packets: 5}, []time.Duration{0, 0, 0, 3 * ms, 4 * ms}, 4 * ms, ""},
		"out of order":    {capturedAt(0, 3*ms, ms, 2*ms, 4*ms), 0, Run{Speed: 1}, []time.Duration{0, 3 * ms, 3 * ms, 3 * ms, 4 * ms}, 4 * ms, ""},
		"second file":     {capturedAt(0, 20*ms, 40*ms, 0, 20*ms), 0, Run{Speed: 1}, []time.Duration{0, 20 * ms, 40 * ms, 40 * ms, 60 * ms}, 60 * ms, ""},
		"no time":         {capturedAt(missing, 5*ms, missing, 6*ms), 0, Run{Speed: 1}, []time.Duration{0, 0, 0, ms}, ms, ""},
		"one in the past": {capturedAt(0, ms, -time.Hour, 2*ms), 0, Run{Speed: 1}, []time.Duration{0, ms, ms, 2 * ms}, 2 * ms, ""},
		"one in the future": {capturedAt(0, ms, 200*year, 2*ms, 3*ms), 0, Run{Speed: 1},
			[]time.Duration{0, ms, ms, ms, 2 * ms}, 2 * ms, "more than a day"},
		"long gap": {capturedAt(0, ms, time.Hour), 0, Run{Speed: 1}, []time.Duration{0, ms, time.Hour}, time.Hour, "will last 59m59.999s"},
		"capped":   {capturedAt(0, ms, year), 7 * ms, Run{Speed: 1}, []time.Duration{0, ms, 8 * ms}, 8 * ms, "shortens 1 gap"},
		"no span":  {capturedAt(0, 0), 0, Run{Speed: 1, Repeat: 2}, []time.Duration{0, 0, 0, 0}, 0, "span no time"},
	} {
		t.Run(name, func(t *testing.T) {
			var notices string
			played, stats := written(t, c.datagrams, Config{MaxGap: c.maxGap, Notify: func(n string) { notices += n }}, c.run)
			if got := timesOf(played); !slices.Equal(got, c.want) || stats.Elapsed != c.elapsed || stats.FellShort() {
				t.Errorf("played at %v in %v, want %v in %v", got, stats.Elapsed, c.want, c.elapsed)
			}
			if !strings.Contains(notices, c.notice) || c.notice == "" && notices != "" {
				t.Errorf("the notices are %q, want %q", notices, c.notice)
			}
		})
	}
}

func TestTimesHoldOverManyPassesAndSlabs(t *testing.T) {
	for name, c := range map[string]struct {
		count  int
		memory int64
	}{"laid out again": {3, 0}, "several slabs": {2000, 8 << 20}, "streamed": {2000, 1 << 20}} {
		for _, run := range []Run{{PPS: 1000}, {Mbps: 8}, {Speed: 1}} {
			run.Packets = 7001
			played, _ := written(t, capgen.Numbered(c.count, 1000), Config{Memory: c.memory}, run)
			for i, at := range timesOf(played) {
				if at != time.Duration(i)*ms {
					t.Fatalf("%s, %+v: packet %d is at %v", name, run, i, at)
				}
			}
		}
	}
}

// A slowSender lets a virtual clock run on while it sends. It takes at most most packets at once.
type slowSender struct {
	clock *pace.VirtualClock
	most  int
	takes func(packetsBefore uint64, packets int) time.Duration
	times *[]time.Duration
}

func (s slowSender) Send(batch []*slab.Packet) (int, error) {
	before, n := s.Completed().Packets, min(len(batch), s.most)
	*s.times = append(*s.times, slices.Repeat([]time.Duration{time.Duration(s.clock.Time)}, n)...)
	s.clock.Time += int64(s.takes(before, n))
	return n, nil
}

func (slowSender) Poll() (bool, error)      { return true, nil }
func (s slowSender) Completed() send.Totals { return send.Totals{Packets: uint64(len(*s.times))} }

// playSlowly plays on a virtual clock, and returns when each packet was sent.
func playSlowly(t *testing.T, player *Player, run Run, most int, takes func(packetsBefore uint64, packets int) time.Duration) (times []time.Duration, stats Stats) {
	clock := new(pace.VirtualClock)
	player.testClock = clock
	replaceSenders(player, func(send.Sender) send.Sender {
		return slowSender{clock, most, takes, &times}
	})
	stats, err := player.Run(t.Context(), run)
	testenv.Must(t, err)
	return times, stats
}

func TestDurationEndsARunOnASlowLink(t *testing.T) {
	for name, c := range map[string]struct {
		Config
		Run
	}{
		"plain":     {},
		"drop":      {Run: Run{Faults: Faults{Drop: 0.001}}},
		"reorder":   {Run: Run{Faults: Faults{Reorder: 0.9}}},
		"shard":     {Run: Run{Shard: Shard{Count: 2}}},
		"advance":   {Config: Config{Advance: []string{"u64le@0+1000"}}},
		"regrouped": {Config: Config{Regroup: true}, Run: Run{PPS: 1e6, Faults: Faults{Duplicate: 0.5}}},
	} {
		c.UseDestination, c.Duration = true, 500*ms
		player := open(t, &list{datagrams: dealt(1000, 10, 100)}, c.Config)
		_, stats := playSlowly(t, player, c.Run, 1, func(uint64, int) time.Duration { return 5 * ms })
		if stats.Elapsed < 500*ms || stats.Elapsed > 660*ms {
			t.Errorf("%s: 500 ms took %v", name, stats.Elapsed)
		}
	}
}

func TestCatchUpAfterAStall(t *testing.T) {
	stall := func(before uint64, _ int) time.Duration {
		if before == 100 {
			return 50 * ms
		}
		return 0
	}
	for catchUp, most := range map[float64]int{0: 420, 1.5: 600} {
		player := open(t, &list{datagrams: capgen.Numbered(10, 10)}, Config{})
		times, stats := playSlowly(t, player, Run{PPS: 20000, Packets: 30000, CatchUp: catchUp}, 1024, stall)
		peak := 0
		for i, at := range times {
			end, _ := slices.BinarySearch(times, at+20*ms)
			peak = max(peak, end-i)
		}
		if peak < most*99/100 || peak > most || stats.Elapsed != 1500*ms {
			t.Errorf("catch-up %v: up to %d packets in 20 ms, want %d; it took %v", catchUp, peak, most, stats.Elapsed)
		}
	}
}

func TestSlowSenderFallsShortButKeepsItsOwnSpeed(t *testing.T) {
	slow := func(_ uint64, packets int) time.Duration { return time.Duration(5+2*packets) * time.Microsecond }
	for pps, short := range map[float64]bool{450e3: false, 1e6: true} {
		_, stats := playSlowly(t, open(t, &list{datagrams: capgen.Numbered(10, 10)}, Config{}), Run{PPS: pps, Packets: 50000}, 1024, slow)
		if want := min(pps, 490e3); stats.FellShort() != short || stats.PPS() < 0.999*want || stats.PPS() > pps {
			t.Errorf("asked for %v pps, got %v; fell short: %v", pps, stats.PPS(), stats.FellShort())
		}
	}
}

func TestAdviceNamesWhyARunFellShort(t *testing.T) {
	slow := func(_ uint64, packets int) time.Duration { return time.Duration(packets) * 100 * time.Microsecond }
	stalling := func(before uint64, _ int) time.Duration { return time.Duration(before%100/99) * 4 * ms }
	for _, c := range []struct {
		takes   func(uint64, int) time.Duration
		ports   int
		regroup bool
		pps     float64
		want    string
	}{
		{slow, 8, false, 20e3, "--regroup"},
		{slow, 8, true, 20e3, ""},
		{slow, 1, false, 20e3, ""},
		{slow, 8, false, 5e3, ""},
		{stalling, 8, false, 20e3, "--cpu, try --realtime, or raise --catch-up"},
	} {
		player := open(t, &list{datagrams: dealt(80, 10, c.ports)}, Config{UseDestination: true, Regroup: c.regroup})
		_, stats := playSlowly(t, player, Run{PPS: c.pps, Packets: 5000}, 1, c.takes)
		if !strings.Contains(stats.Advice, c.want) || c.want == "" && stats.Advice != "" {
			t.Errorf("%d ports at %v pps: the advice is %q, want %q", c.ports, c.pps, stats.Advice, c.want)
		}
	}
}

func TestSettingsThatMakeNoSense(t *testing.T) {
	for _, c := range []struct {
		Config
		Run
	}{
		{Run: Run{PPS: math.NaN()}}, {Run: Run{Mbps: math.Inf(1)}}, {Run: Run{Speed: -1}}, {Run: Run{PPS: 1e30, Mbps: 1}},
		{Run: Run{CatchUp: 0.5}}, {Run: Run{Shard: Shard{Index: 2, Count: 2}}}, {Run: Run{Faults: Faults{Drop: 0.6, Reorder: 0.6}}},
		{Run: Run{Pacing: PacingHardware}}, {Config{Threads: 2}, Run{Mbps: 1, Pacing: PacingHardware}},
		{Config{Mode: ModeFile, File: "f"}, Run{Endless: true}}, {Config{Mode: ModeFile, File: "f"}, Run{Duration: time.Second}},
		{Config: Config{Mode: 99}}, {Config: Config{TTL: 256}}, {Config: Config{LoopGap: -1}}, {Config: Config{Memory: 1}},
		{Config: Config{Advance: []string{"nonsense"}}}, {Config: Config{Threads: 2, CPUs: []int{0}}},
	} {
		if err := Validate(c.Config, c.Run); !errors.Is(err, ErrInvalid) {
			t.Errorf("%+v gives %v", c, err)
		}
	}
}
