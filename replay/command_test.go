package replay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/pcap"
)

// commanded plays a run while script gives commands, and then stops it.
func commanded(t *testing.T, player *Player, run Run, script func(command func(string) Reply)) (stats Stats, stopped Reply) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	command := func(line string) Reply {
		reply, err := player.Command(ctx, line)
		if err != nil {
			t.Errorf("%s: %v", line, err)
		}
		return reply
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		script(command)
		stopped = command("stop")
	}()
	run.Endless = true
	stats, err := player.Run(ctx, run)
	<-done
	testenv.Must(t, err)
	return stats, stopped
}

// afterMore returns once the run has come so many places further than a reply.
func afterMore(command func(string) Reply, from Reply, places uint64) {
	for i := 0; i < 100_000 && command("status").Packet < from.Packet+places; i++ {
		time.Sleep(100 * time.Microsecond)
	}
}

func TestCommandsTakeEffectOnWholeStepsOnAllThreads(t *testing.T) {
	const perStep = 8
	sender := streamgen.SPEAD{Engines: 4, PacketsPerHeap: 2, ItemsOnce: true, DataSize: 2000}
	for _, config := range []Config{{}, {Threads: 3}, {Threads: 2, Memory: 2 << 20}, {Threads: 2, ThreadsBy: DividePackets}} {
		t.Run(fmt.Sprint(config.Threads, config.ThreadsBy, config.Memory), func(t *testing.T) {
			t.Parallel()
			config.Control, config.UseDestination, config.Advance = true, true, []string{"spead"}
			player := open(t, &list{datagrams: sender.Datagrams(150)}, config)
			log := queued(player)
			var silenced, cleared, faster Reply
			stats, stopped := commanded(t, player, Run{PPS: 10_000, AwaitStart: true}, func(command func(string) Reply) {
				if waiting := command("status"); !waiting.Paused || waiting.Packet+waiting.SoFar.Packets != 0 {
					t.Errorf("before the start, the status is %+v", waiting)
				}
				afterMore(command, command("start"), 100)
				silenced = command("fault engine=2,silence")
				afterMore(command, silenced, 100)
				faster = command("pps 20k")
				afterMore(command, faster, 1200)
				cleared = command("clear")
				afterMore(command, cleared, 100)
			})
			whole := sender.Datagrams(int(stopped.Packet/perStep) + 1)
			for _, reply := range []Reply{silenced, faster, cleared, stopped} {
				want := streamgen.Item(whole[reply.Packet].Payload, 0x1600)
				if reply.Packet%perStep != 0 || !reply.HasTimestamp || reply.Timestamp != uint64(want) {
					t.Errorf("the reply is %+v, and that packet has the timestamp %d", reply, want)
				}
			}
			var want []pcap.Datagram
			for i, d := range whole[:stopped.Packet] {
				if engineOf(d) != 2 || uint64(i) < silenced.Packet || uint64(i) >= cleared.Packet {
					want = append(want, d)
				}
			}
			sameInOrder(t, sortedPayloads(log.sent), sortedPayloads(want))
			if stats.Dropped != (cleared.Packet-silenced.Packet)/4 || stats.Paused != 0 {
				t.Errorf("the stats are %+v", stats)
			}
		})
	}
}

func TestCommandsCutNoStepOfAnyFormat(t *testing.T) {
	const perStep = 7
	video := streamgen.ST2110{PacketsPerPicture: perStep, SSRC: 9}.Datagrams(40)
	for _, c := range []struct {
		name, rule string
		capture    []pcap.Datagram
	}{
		{"frames", "rtp", streamgen.RTP{PacketsPerFrame: perStep}.Datagrams(40)},
		{"ST 2110", "rtp", video},
		{"streams", "vita49", streamgen.VITA49{Streams: perStep}.Datagrams(40)},
		{"live streams", "vita49:now", streamgen.VITA49{Streams: perStep, Ticks: 1e9}.Datagrams(40)},
		{"threads", "vdif", streamgen.VDIF{Threads: perStep, FPS: 20}.Datagrams(40)},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			player := open(t, &list{datagrams: c.capture}, Config{Control: true, Advance: []string{c.rule}})
			queued(player)
			commanded(t, player, Run{PPS: 50_000}, func(command func(string) Reply) {
				var reply Reply
				for range 12 {
					afterMore(command, reply, 10)
					if reply = command("clear"); reply.Packet%perStep != 0 {
						t.Errorf("a command took effect at packet %d of a step", reply.Packet%perStep)
					}
				}
			})
			if next := player.feed.NextBoundary(1); next != perStep {
				t.Errorf("the second step begins at packet %d", next)
			}
		})
	}
}

func TestACommandAimsAtThePacketsThatAFlagDoes(t *testing.T) {
	frames := inOneFlow(streamgen.VDIF{Threads: 4, DataSize: 200}.Datagrams(20))
	mixed := inOneFlow(slices.Concat(streamgen.CODIF{}.Datagrams(200), frames))
	for name, c := range map[string]struct {
		source  list
		advance []string
	}{
		"no rule":            {source: list{datagrams: frames}},
		"a pipe":             {source: list{datagrams: frames, pipe: true}},
		"a counter's rule":   {list{datagrams: frames}, []string{"u32le@100+1"}},
		"the smaller format": {source: list{datagrams: mixed}},
	} {
		t.Run(name, func(t *testing.T) {
			player := open(t, &c.source, Config{Control: true, Advance: c.advance})
			queued(player)
			var giving sync.WaitGroup
			giving.Go(func() {
				for _, line := range []string{"fault thread=3,silence", "start"} {
					if _, err := player.Command(t.Context(), line); err != nil {
						t.Errorf("%s: %v", line, err)
					}
				}
			})
			stats, err := player.Run(t.Context(), Run{AwaitStart: true})
			giving.Wait()
			if err != nil || stats.Dropped != 20 {
				t.Errorf("it dropped %d packets, want 20: %v", stats.Dropped, err)
			}
		})
	}
}

// A slowedClock is virtual, but lets the goroutine that gives commands have its turns.
type slowedClock struct{ pace.VirtualClock }

func (c *slowedClock) WaitUntil(at int64) int64 {
	time.Sleep(10 * time.Microsecond)
	return c.VirtualClock.WaitUntil(at)
}

func TestANewRateBeginsWhereTheReplySays(t *testing.T) {
	player, clock := open(t, &list{datagrams: dealt(100, 125, 1)}, Config{Control: true}), new(slowedClock)
	var times []time.Duration
	player.testClock = clock
	replaceSenders(player, func(send.Sender) send.Sender {
		return slowSender{&clock.VirtualClock, 1, func(uint64, int) time.Duration { return 0 }, &times}
	})
	gaps := map[string]time.Duration{"pps 2k": ms / 2, "mbps 0.25": 4 * ms, "speed 0.1": 10 * ms, "pps 10 kpps": ms / 10}
	gapFrom, replies := map[uint64]time.Duration{0: ms}, []Reply{}
	stats, _ := commanded(t, player, Run{PPS: 1000}, func(command func(string) Reply) {
		for line, gap := range gaps {
			reply := command(line)
			gapFrom[reply.Packet], replies = gap, append(replies, reply)
			afterMore(command, reply, 120)
		}
	})
	var want, gap time.Duration
	for i, at := range times {
		if (at - want).Abs() > 2 {
			t.Fatalf("packet %d left at %v, want %v; the gaps are %v", i, at, want, gapFrom)
		}
		if next, changes := gapFrom[uint64(i)]; changes {
			gap = next
		}
		want = at + gap
	}
	for _, reply := range replies {
		if got := reply.Time.Sub(stats.Start); got != times[reply.Packet] {
			t.Errorf("a reply gives %v for packet %d, which left at %v", got, reply.Packet, times[reply.Packet])
		}
	}
	if stats.FellShort() {
		t.Errorf("the stats are %+v", stats)
	}
}

func TestANewRateDoesNotWaitOutTheOldOnesGap(t *testing.T) {
	player := open(t, &list{datagrams: dealt(100, 125, 1)}, Config{Control: true})
	player.testClock = new(slowedClock)
	queued(player)
	var faster Reply
	stats, _ := commanded(t, player, Run{PPS: 1e-6}, func(command func(string) Reply) {
		afterMore(command, Reply{}, 1)
		faster = command("pps 1k")
		afterMore(command, faster, 10)
	})
	if at := faster.Time.Sub(stats.Start); faster.Packet != 1 || at > 24*time.Hour || stats.FellShort() {
		t.Errorf("the new rate begins with packet %d, after %v; the stats are %+v", faster.Packet, at, stats)
	}
}

func TestAStopDoesNotWaitOutTheLastGap(t *testing.T) {
	player := open(t, &list{datagrams: dealt(100, 125, 1)}, Config{Control: true})
	log := queued(player)
	stats, stopped := commanded(t, player, Run{PPS: 1.0 / 3600}, func(command func(string) Reply) { afterMore(command, Reply{}, 1) })
	if len(log.sent) != 1 || stopped.Packet != 1 || stats.Elapsed > 30*time.Second { // commanded cancels a run after a minute
		t.Errorf("%d packets were sent in %v, and the reply is %+v", len(log.sent), stats.Elapsed, stopped)
	}
}

func TestLiveTimestampsReturnToTheWallClockAfterAPause(t *testing.T) {
	const rate = 4096e3
	synced := time.Now().Add(-time.Hour).Truncate(time.Second)
	rule := fmt.Sprint("spead:rate=4096e3,sync=", synced.Unix())
	capture := streamgen.SPEAD{Engines: 2, PacketsPerHeap: 2}.Datagrams(20)
	player := open(t, &list{datagrams: capture}, Config{Control: true, Advance: []string{rule}, Threads: 2})
	log := queued(player)
	var replies []Reply
	commanded(t, player, Run{Speed: 1, AwaitStart: true}, func(command func(string) Reply) {
		for _, begin := range []string{"start", "resume"} {
			time.Sleep(300 * ms)
			replies = append(replies, command(begin))
			afterMore(command, replies[len(replies)-1], 8)
			command("pause")
		}
	})
	for _, reply := range replies {
		// The reply's time includes any lag, and so is never early.
		named := synced.Add(time.Duration(float64(reply.Timestamp) / rate * 1e9))
		sent := slices.IndexFunc(log.sent, func(d pcap.Datagram) bool {
			return uint64(streamgen.Item(d.Payload, 0x1600)) == reply.Timestamp
		})
		if late := reply.Time.Sub(named); late < -ms || late > reply.SoFar.LongestLag+250*ms || sent != int(reply.Packet) {
			t.Errorf("the reply %+v is %v after its timestamp, which packet %d has", reply, late, sent)
		}
	}
	counters := map[int64]bool{}
	for _, d := range log.sent {
		counters[streamgen.Item(d.Payload, 1)] = true
	}
	if all := slices.Sorted(maps.Keys(counters)); len(all) != len(log.sent)/2 {
		t.Errorf("%d packets have the heap counters %v", len(log.sent), all)
	}
}

func TestAWrongCommandChangesNothing(t *testing.T) {
	player := open(t, &list{datagrams: array.Datagrams(4)}, Config{Control: true})
	log := queued(player)
	stats, _ := commanded(t, player, Run{AwaitStart: true}, func(func(string) Reply) {
		for line, cause := range map[string]string{
			"": "empty", "faster": "no command", "pps": "want", "pps 0": "above 0", "pps 2 3": "want", "fault clock=1": "--advance",
			"mbps 100M": "mbps:", "clear all": "no value",
			"fault engine=9,silence": "matches no packet", "fault u8@0=1,silence": "--fault", "fault delay=1s": "needs a rate",
			"fault engine=1": "no action",
		} {
			if _, err := player.Command(t.Context(), line); err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%q gives %v, want %q", line, err, cause)
			}
		}
	})
	if stats.Packets != 0 || len(log.sent) != 0 {
		t.Errorf("the stats are %+v", stats)
	}
	if _, err := open(t, Zeros{}, Config{}).Command(t.Context(), "stop"); !errors.Is(err, ErrInvalid) {
		t.Errorf("without Control, a command gives %v", err)
	}
}

func TestAControlledRunAllocatesNothingBetweenCommands(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	config := Config{Control: true, UseDestination: true, Advance: []string{"spead"}, Threads: 2}
	player := open(t, &list{datagrams: array.Datagrams(4)}, config)
	replaceSenders(player, func(send.Sender) send.Sender { return new(discarder) })
	commanded(t, player, Run{}, func(command func(string) Reply) {
		for _, line := range []string{"status", "pps 1M", "fault engine=1,clock=-2", "fault share=10%,delay=1ms",
			"fault reorder=10%", "clear"} {
			from := command(line).SoFar.Packets
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			eventually(func() bool { return player.SoFar().Packets > from+60_000 })
			runtime.ReadMemStats(&after)
			// The runtime makes a few for each thread that it has to start.
			if made, sent := after.Mallocs-before.Mallocs, player.SoFar().Packets-from; made > 40 || sent < 60_000 {
				t.Errorf("after %s, %d packets take %d allocations", line, sent, made)
			}
		}
	})
}

// A steppedClock is virtual, and moves only while it is not held.
type steppedClock struct {
	slowedClock
	held sync.Mutex
}

func (c *steppedClock) WaitUntil(at int64) int64 {
	c.held.Lock()
	defer c.held.Unlock()
	return c.slowedClock.WaitUntil(at)
}

func TestACommandTakesEffectWithin10MillisecondsOrAStep(t *testing.T) {
	t.Parallel()
	const perStep = 8
	for _, pps := range []float64{100, 10e3, 1e6} {
		capture := streamgen.SPEAD{Engines: 4, PacketsPerHeap: 2}.Datagrams(50)
		player, clock := open(t, &list{datagrams: capture}, Config{Control: true, Advance: []string{"spead"}}), new(steppedClock)
		player.testClock = clock
		replaceSenders(player, func(send.Sender) send.Sender { return new(discarder) })
		var given []time.Duration
		var replies []Reply
		stats, _ := commanded(t, player, Run{PPS: pps}, func(command func(string) Reply) {
			for range 10 {
				afterMore(command, command("status"), 20)
				clock.held.Lock()
				// The time stands still while the command is on its way.
				var waiting sync.WaitGroup
				waiting.Go(func() { replies = append(replies, command("fault share=0,silence")) })
				time.Sleep(20 * ms)
				given = append(given, time.Duration(clock.Now()))
				clock.held.Unlock()
				waiting.Wait()
			}
		})
		var delays []time.Duration
		for i, reply := range replies {
			delays = append(delays, reply.Time.Sub(stats.Start)-given[i])
		}
		// On a busy host, a command may take longer than that to get there.
		slices.Sort(delays)
		if median := delays[len(delays)/2]; median > max(10*ms, 2*ms+time.Duration(perStep/pps*1e9)) {
			t.Errorf("at %v pps, commands take effect after %v", pps, delays)
		}
	}
}

func TestTheHighestRateIsThatOfAny20Milliseconds(t *testing.T) {
	stall := func(before uint64, _ int) time.Duration { return map[uint64]time.Duration{5000: 50 * ms}[before] }
	for catchUp, want := range map[float64]float64{1: 1, 0: 1.04, 3: 3} {
		player := open(t, &list{datagrams: dealt(10, 10, 1)}, Config{})
		_, stats := playSlowly(t, player, Run{PPS: 10_000, Packets: 30_000, CatchUp: catchUp}, 1, stall)
		if math.Abs(stats.PeakPPS/10_000/want-1) > 0.015 || math.Abs(stats.PeakSpeed/want-1) > 0.015 {
			t.Errorf("with a catch-up of %v, the peak is %v pps, at a speed of %v", catchUp, stats.PeakPPS, stats.PeakSpeed)
		}
	}
}
