package replay

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/loss"
	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/pcap"
)

func TestShardsAddUpToTheWholeRun(t *testing.T) {
	datagrams := streamgen.SPEAD{Groups: 4, PacketsPerHeap: 2, Start: true, Stop: true, DataSize: 64}.Datagrams(8)
	config := Config{Advance: []string{"spead"}}
	run := Run{PPS: 1000, Duration: 1600 * ms, Faults: Faults{Drop: 0.01, Duplicate: 0.01}}
	sorted := func(played []pcap.Datagram) []pcap.Datagram {
		slices.SortFunc(played, func(a, b pcap.Datagram) int { return bytes.Compare(a.Payload, b.Payload) })
		return played
	}
	whole, _ := written(t, datagrams, config, run)
	for _, shard := range []Shard{{Count: 3}, {Count: 3, ByFlow: true}, {Count: 6, ByFlow: true}} {
		var parts []pcap.Datagram
		for shard.Index = range shard.Count {
			run.Shard = shard
			part, _ := written(t, datagrams, config, run)
			if flows := 4; len(part) == 0 != (shard.Index >= flows) {
				t.Fatalf("%+v has %d packets", shard, len(part))
			}
			parts = append(parts, part...)
		}
		sameInOrder(t, sorted(parts), sorted(whole))
		if !slices.Equal(timesOf(parts), timesOf(whole)) {
			t.Errorf("%+v: the shards' times are not the whole run's", shard)
		}
	}
}

func TestFaultsAreCountedAsTheyHappen(t *testing.T) {
	const packets, flows = 20000, 4
	datagrams, config := dealt(100, 8, flows), Config{Advance: []string{"u64le@0+100"}}
	run := Run{PPS: 1000, Packets: packets, Faults: Faults{Drop: 0.01, Duplicate: 0.02, Reorder: 0.03, Seed: 7}}
	played, stats := written(t, datagrams, config, run)

	seen, highest := map[uint64]bool{}, [flows]uint64{}
	var found loss.Counts
	for _, d := range played {
		switch n := binary.LittleEndian.Uint64(d.Payload); {
		case seen[n]:
			found.Duplicated++
		case n < highest[n%flows]:
			seen[n] = true
			found.Reordered++
		default:
			seen[n], highest[n%flows] = true, n
			if late := d.Time.Sub(epoch).Milliseconds() - int64(n); late < 0 || late >= flows*3 {
				t.Fatalf("packet %d has left its place in time by %d ms", n, late)
			}
		}
	}
	found.Missing = packets - uint64(len(seen))
	if found != faultsOf(stats) {
		t.Fatalf("found %+v, but the stats are %+v", found, stats)
	}
	late, newest := uint64(0), uint64(0) // as one socket for all flows would see it
	for i, d := range played {
		n := binary.LittleEndian.Uint64(d.Payload)
		if newest = max(newest, n); n < newest && !bytes.Equal(d.Payload, played[i-1].Payload) {
			late++
		}
	}
	if late != stats.Reordered {
		t.Errorf("%d packets come after a later one, and %d are counted", late, stats.Reordered)
	}
	for share, count := range map[float64]uint64{0.01: found.Missing, 0.02: found.Duplicated, 0.03: found.Reordered} {
		if ratio := float64(count) / packets / share; ratio < 0.8 || ratio > 1.2 {
			t.Errorf("%d faults for a share of %v", count, share)
		}
	}
	again, _ := written(t, datagrams, config, run)
	sameInOrder(t, again, played)
	run.Faults.Seed++
	if _, other := written(t, datagrams, config, run); other.Dropped == stats.Dropped && other.Reordered == stats.Reordered {
		t.Error("another seed gives the same faults")
	}
}

func TestRegroupKeepsEachDestinationInOrder(t *testing.T) {
	datagrams := dealt(4096, 8, 8)
	player := open(t, &list{datagrams: datagrams}, Config{UseDestination: true, Regroup: true})
	log := queued(player)
	_, err := player.Run(t.Context(), Run{})
	testenv.Must(t, err)
	sameForEachDestination(t, log.sent, datagrams)
	for i, d := range log.sent {
		if d.Dst != datagrams[i%1024/128].Dst {
			t.Fatalf("packet %d goes to %v", i, d.Dst)
		}
	}
}

func TestEveryDatagramIsSentOrCounted(t *testing.T) {
	datagrams := dealt(8, 10, 4)
	datagrams[0].Dst = netip.MustParseAddrPort("127.0.0.1:0")
	datagrams[1].Payload = make([]byte, 65508)
	rule, _ := ParseMapping("127.0.0.1=127.0.0.2")
	datagrams[2].Dst = netip.MustParseAddrPort("127.0.0.9:1")
	var player *Player
	played, _ := written(t, datagrams, Config{Map: []Mapping{rule}}, Run{}, func(p *Player) { player = p })
	var reasons []string
	for _, skipped := range player.Input().Skipped {
		reasons = append(reasons, strings.Repeat(skipped.Reason, int(skipped.Packets)))
	}
	if len(played) != 5 || played[0].Dst.String() != "127.0.0.2:7003" || !slices.Equal(reasons, []string{"unmapped", "bad_destination", "too_long"}) {
		t.Errorf("played %d, skipped %v", len(played), reasons)
	}

	idle, _ := ParseMapping(":1234=:1")
	if _, err := Open(t.Context(), &list{datagrams: datagrams}, Config{Map: []Mapping{rule, idle}}); err == nil || !strings.Contains(err.Error(), ":1234=:1") {
		t.Errorf("a rule that matches nothing gives %v", err)
	}
	var empty *EmptyError
	if _, err := Open(t.Context(), &list{datagrams: datagrams[1:2]}, Config{}); !errors.As(err, &empty) || len(empty.Input.Skipped) != 1 {
		t.Errorf("nothing to send gives %v", err)
	}
}

func numbersOf(played []pcap.Datagram) (numbers []uint64) {
	for _, d := range played {
		numbers = append(numbers, binary.LittleEndian.Uint64(d.Payload))
	}
	return numbers
}

func TestReorderingDependsOnlyOnTheSeedAndThePlace(t *testing.T) {
	for _, flows := range []int{1, 50, 2000} {
		datagrams, run := dealt(4000, 2000, flows), Run{Repeat: 2, Faults: Faults{Reorder: 0.3, Seed: 5}}
		resident, stats := written(t, datagrams, Config{}, run)
		if stats.Reordered < 1200 {
			t.Errorf("over %d flows, %d packets are reordered", flows, stats.Reordered)
		}
		for _, memory := range []int64{1 << 20, 16 << 20} {
			played, _ := written(t, datagrams, Config{Memory: memory}, run)
			sameInOrder(t, played, resident)
		}
	}
	// A packet that is its flow's last stays in its place, since nothing can overtake it.
	played, _ := written(t, dealt(100, 8, 100), Config{}, Run{Faults: Faults{Reorder: 0.5}})
	sameInOrder(t, played, dealt(100, 8, 100))
}

// seen counts the faults in one flow's numbered packets, as a receiver would.
func seen(numbers []uint64) (found loss.Counts) {
	distinct, highest := map[uint64]bool{}, uint64(0)
	for _, n := range numbers {
		if distinct[n] {
			found.Duplicated++
		} else if n < highest {
			found.Reordered++
		}
		distinct[n], highest = true, max(highest, n)
	}
	found.Missing = highest + 1 - uint64(len(distinct))
	return found
}

func TestFaultCountsAfterAFailureAreThoseOfWhatLeft(t *testing.T) {
	for _, failAfter := range []int{5, 700, 1024, 3001} {
		player := open(t, &list{datagrams: capgen.Numbered(5000, 8)}, Config{})
		log := queued(player)
		log.after = func(sent int) error {
			if sent == failAfter {
				return io.ErrClosedPipe
			}
			return nil
		}
		stats, err := player.Run(t.Context(), Run{Faults: Faults{Drop: 0.1, Duplicate: 0.1}})
		if want := seen(numbersOf(log.sent)); !errors.Is(err, io.ErrClosedPipe) || stats.Packets != uint64(failAfter) || faultsOf(stats) != want {
			t.Errorf("%d packets left with %+v, but the stats are %+v: %v", failAfter, want, stats, err)
		}
	}
}

func TestStoppedRunsJoinWithEveryFaultCounted(t *testing.T) {
	for _, config := range []Config{{}, {Memory: 1 << 20}} {
		config.Advance = []string{"u64le@0"}
		player := open(t, &list{datagrams: capgen.Numbered(700, 2000)}, config)
		log, total := queued(player), loss.Counts{}
		for i := range 40 {
			ctx, cancel := context.WithCancel(t.Context())
			stopAt := len(log.sent) + 1 + i*37
			log.after = func(sent int) error {
				if sent == stopAt {
					cancel()
				}
				return nil
			}
			stats, err := player.Run(ctx, Run{Endless: true, PPS: float64(i%2) * 1e6, Faults: Faults{Drop: 0.1, Duplicate: 0.2, Reorder: 0.4, Seed: uint64(i)}})
			if total = total.Plus(faultsOf(stats)); !errors.Is(err, context.Canceled) {
				t.Fatal(err)
			}
			cancel()
		}
		log.after = nil
		_, err := player.Run(t.Context(), Run{Packets: 1}) // shows any drops at the end
		testenv.Must(t, err)
		if found := seen(numbersOf(log.sent)); found != total {
			t.Errorf("the packets show %+v, but the runs counted %+v", found, total)
		}
	}
}

// A laggingSender is slower than the other threads'.
type laggingSender struct{ send.Sender }

func (s laggingSender) Send(batch []*slab.Packet) (int, error) {
	time.Sleep(100 * time.Microsecond)
	return s.Sender.Send(batch)
}

func TestThreadsStayLevelAndRunsJoin(t *testing.T) {
	t.Run("with time to catch up", func(t *testing.T) { checkRunsJoin(t, new(jumpingClock), Config{}) })
	t.Run("with none", func(t *testing.T) { checkRunsJoin(t, &jumpingClock{step: time.Hour}, Config{}) })
	t.Run("streamed", func(t *testing.T) { checkRunsJoin(t, &jumpingClock{step: time.Hour}, Config{Memory: 1 << 20}) })
	t.Run("regrouped", func(t *testing.T) { checkRunsJoin(t, &jumpingClock{step: time.Hour}, Config{Regroup: true}) })
}

func checkRunsJoin(t *testing.T, clock *jumpingClock, config Config) {
	sender := streamgen.Counter{Groups: 4, DataSize: 300}
	t.Parallel()
	config.UseDestination, config.Advance, config.Threads = true, []string{"u64be@0"}, 2
	player := open(t, &list{datagrams: sender.Datagrams(4000)}, config)
	log, threads := new(sentLog), 0
	replaceSenders(player, func(send.Sender) send.Sender {
		q := &queue{paths: player.output.Paths, log: log}
		if threads++; threads == 1 {
			return laggingSender{q}
		}
		return q
	})
	player.testClock = clock
	for _, stopAt := range []int{20_000, 3, 10_000} {
		ctx, cancel := context.WithCancel(t.Context())
		stopAt += len(log.sent)
		log.after = func(sent int) error {
			if sent == stopAt {
				cancel()
			}
			return nil
		}
		if _, err := player.Run(ctx, Run{Endless: true}); !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		cancel()
	}
	sent := make([]int, sender.Groups)
	for _, d := range log.sent {
		sent[d.Dst.Port()%4]++
		if slices.Max(sent)-slices.Min(sent) > 2500 {
			t.Fatalf("the flows have come as far as %v", sent)
		}
	}
	var want []pcap.Datagram
	for _, d := range sender.Datagrams(len(log.sent) + 10_000) {
		sent[d.Dst.Port()%4]--
		if sent[d.Dst.Port()%4] >= 0 {
			want = append(want, d)
		}
	}
	if sameForEachDestination(t, log.sent, want); clock.step == 0 {
		sameForEachDestination(t, log.sent, sender.Datagrams(len(log.sent)))
	}
}

// A jumpingClock moves on by its step each time that it is read.
type jumpingClock struct {
	step time.Duration
	now  atomic.Int64
}

func (c *jumpingClock) Now() int64            { return c.now.Add(int64(c.step)) }
func (c *jumpingClock) WaitUntil(int64) int64 { return c.Now() }
