package replay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

func TestStreamedIsAsLoaded(t *testing.T) {
	datagrams := dealt(3000, 2000, 5)
	for _, threads := range []int{1, 3} {
		player := open(t, &list{datagrams: datagrams}, Config{UseDestination: true, Memory: 1 << 20, Threads: threads})
		if got := player.Contents(); !got.Streamed || got.Packets != 3000 || len(player.feed.Slabs())*len(player.feed.Slabs()[0].Memory()) != 1<<20 {
			t.Fatalf("the contents are %+v", got)
		}
		log := queued(player)
		for _, run := range []Run{{Repeat: 3}, {Packets: 10}, {}} {
			_, err := player.Run(t.Context(), run)
			testenv.Must(t, err)
		}
		sameForEachDestination(t, log.sent, slices.Concat(slices.Repeat(datagrams, 3), datagrams[:10], datagrams))
	}
}

func TestStreamedPipe(t *testing.T) {
	datagrams := dealt(3000, 2000, 5)
	datagrams[2900].Dst = netip.MustParseAddrPort("127.0.0.9:1") // not seen while loading
	config := Config{UseDestination: true, Memory: 1 << 20}
	for _, failure := range []error{nil, io.ErrUnexpectedEOF} {
		player := open(t, &list{datagrams: datagrams, pipe: true, err: failure}, config)
		log := queued(player)
		if _, err := player.Run(t.Context(), Run{Repeat: 2}); err == nil || len(log.sent) > 0 {
			t.Fatal("a pipe was repeated")
		}
		stats, err := player.Run(t.Context(), Run{})
		if !errors.Is(err, failure) || stats.Packets != uint64(len(log.sent)) {
			t.Fatalf("%d of %d are counted, with %v", stats.Packets, len(log.sent), err)
		}
		sameInOrder(t, log.sent, datagrams) // also all that came before a failure
		if _, err := player.Run(t.Context(), Run{}); err == nil {
			t.Fatal("a pipe was played twice")
		}
	}
	open(t, &list{datagrams: datagrams, pipe: true}, config) // and closed while suspended
	config.Advance = []string{"u64le@0"}
	if _, err := Open(t.Context(), &list{datagrams: datagrams, pipe: true}, config); err == nil || !strings.Contains(err.Error(), "--memory") {
		t.Errorf("advancing a streamed pipe gives %v", err)
	}
}

func TestStreamedFileIsCheckedFirstAndWatched(t *testing.T) {
	source := &list{datagrams: capgen.Numbered(3000, 2000), err: io.ErrUnexpectedEOF}
	if _, err := Open(t.Context(), source, Config{Memory: 1 << 20}); !errors.Is(err, source.err) {
		t.Fatalf("damage beyond the memory gives %v", err)
	}
	source.err = nil
	player := open(t, source, Config{Memory: 1 << 20})
	queued(player)
	for _, changed := range []int{2000, 0} {
		source.datagrams, player.unusable = source.datagrams[:changed], nil
		if _, err := player.Run(t.Context(), Run{}); err == nil || !strings.Contains(err.Error(), "changed") {
			t.Errorf("a file that shrank to %d packets gives %v", changed, err)
		}
	}
}

func TestAdvancedLoopIsTheLongStream(t *testing.T) {
	for _, c := range []struct {
		steps, size, threads int
		memory               int64
		pipe                 bool
	}{
		{3, 100, 1, 0, false}, {3, 100, 1, 0, true}, {12, 8000, 3, 0, false},
		{6, 60000, 1, 2 << 20, false}, // too large to be laid out again, and shorter than the queue
		{600, 4000, 1, 1 << 20, false}, {600, 4000, 3, 1 << 20, false},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			sender := streamgen.Counter{First: 1<<32 - 5, Stride: 3, Groups: c.threads, DataSize: c.size}
			player := open(t, &list{datagrams: sender.Datagrams(c.steps), pipe: c.pipe},
				Config{UseDestination: true, Advance: []string{"u64be@0"}, Threads: c.threads, Memory: c.memory})
			log, total := queued(player), 0
			for _, packets := range []int{1, 2000 * 100 / max(c.size/10, 100), 7, 2 * c.steps} { // runs go on in mid pass
				_, err := player.Run(t.Context(), Run{Packets: uint64(packets)})
				testenv.Must(t, err)
				total += packets
			}
			sameForEachDestination(t, log.sent, sender.Datagrams(total))
		})
	}
}

func TestStreamOpensAndClosesOnce(t *testing.T) {
	sender := streamgen.SPEAD{Groups: 2, PacketsPerHeap: 2, Start: true, Stop: true, DataSize: 16}
	long := sender.Datagrams(40)
	player := open(t, &list{datagrams: sender.Datagrams(4)}, Config{UseDestination: true, Advance: []string{"spead"}, Threads: 2})
	log := queued(player)
	for range 2 {
		_, err := player.Run(t.Context(), Run{Repeat: 5, KeepOpen: true})
		testenv.Must(t, err)
	}
	sameForEachDestination(t, log.sent, long[:len(long)-2])
	for _, want := range []uint64{2, 0} {
		if stats, err := player.Finish(); stats.Packets != want || err != nil {
			t.Fatalf("Finish sent %d, want %d: %v", stats.Packets, want, err)
		}
	}
	sameForEachDestination(t, log.sent, long)

	ctx, cancel := context.WithCancel(t.Context())
	stats, err := player.Run(ctx, Run{Endless: true, PPS: 1, OnStart: func(string) { cancel() }})
	if left, _ := player.Finish(); !errors.Is(err, context.Canceled) || stats.Packets < 4 || left.Packets != 0 {
		t.Errorf("an interrupted run sent %d packets, with %v", stats.Packets, err)
	}
}

// allocations counts those of a whole run, on all threads.
func allocations(t *testing.T, player *Player, run Run) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	stats, err := player.Run(t.Context(), run)
	runtime.ReadMemStats(&after)
	if err != nil || stats.Packets == 0 {
		t.Fatalf("sent %d packets: %v", stats.Packets, err)
	}
	return after.Mallocs - before.Mallocs
}

// checkLoopAllocatesNothing compares a run of few batches with one of very many.
func checkLoopAllocatesNothing(t *testing.T, player *Player) {
	excused := player.Mode() == ModeVerbs && testenv.VerbsAllocate()
	for _, run := range []Run{{}, {PPS: 1e9}, {Mbps: 1e6, Pacing: PacingSoftware, Faults: Faults{Drop: 0.1, Duplicate: 0.1, Reorder: 0.1}}} {
		run.Packets = 2000
		allocations(t, player, run)
		short := allocations(t, player, run)
		run.Packets = 60_000
		// The runtime makes a few for each thread that it has to start.
		if long := allocations(t, player, run); long > short+40 && !excused {
			t.Errorf("%+v: %d allocations, and %d in a short run", run, long, short)
		}
	}
}

func TestSocketLoopAllocatesNothing(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	datagrams := capgen.Numbered(100, 16)
	for i := range 4 { // several destinations, so that regrouping has work to do
		sink, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		testenv.Must(t, err)
		defer sink.Close()
		for ; i < len(datagrams); i += 4 {
			datagrams[i].Dst = sink.LocalAddr().(*net.UDPAddr).AddrPort()
		}
	}
	checkLoopAllocatesNothing(t, open(t, &list{datagrams: datagrams}, Config{UseDestination: true, Regroup: true, Advance: []string{"u64le@0+100"}}))
	checkLoopAllocatesNothing(t, open(t, &list{datagrams: capgen.Numbered(100, 1400)}, Config{Destination: datagrams[0].Dst})) // spliced

	player := open(t, &list{datagrams: datagrams}, Config{UseDestination: true, Advance: []string{"u64le@0+100"}, KeepGoing: true,
		FaultRules: []string{"share=10%,delay=1us,jitter=1us", "at=1us,for=1us,every=1ms,silence", "share=10%,corrupt=header", "u8@0=7,reorder"}})
	run := Run{PPS: 1e8, Packets: 2000, Burst: 3, Ramp: []RampPoint{{0, 1}, {time.Second, 2}}}
	allocations(t, player, run)
	short := allocations(t, player, run)
	if run.Packets = 60_000; allocations(t, player, run) > short+40 {
		t.Error("a run with a timetable allocates")
	}
}

func TestSendersWithNothingOfTheirOwnEnd(t *testing.T) {
	player := open(t, &list{datagrams: dealt(3000, 2000, 2)}, Config{UseDestination: true, Memory: 1 << 20, Threads: 2})
	queued(player)
	if stats, err := player.Run(t.Context(), Run{Endless: true, Shard: Shard{Index: 2, Count: 3, ByFlow: true}}); stats.Packets != 0 || err != nil {
		t.Errorf("a shard with no flow sent %d packets: %v", stats.Packets, err)
	}
	// Every packet of this shard is of the first thread's flow.
	if stats, err := player.Run(t.Context(), Run{PPS: 1000, Duration: 10 * ms, Shard: Shard{Count: 2}}); err != nil || stats.Scheduled != 10*ms && !stats.FellShort() {
		t.Errorf("with an idle thread, the run was scheduled for %v: %v", stats.Scheduled, err)
	}
}

func TestStreamedFileThatGrowsPlaysAsItWas(t *testing.T) {
	all := capgen.Numbered(4000, 2000)
	source, notices := &list{datagrams: all[:3000]}, ""
	player := open(t, source, Config{UseDestination: true, Memory: 1 << 20, Notify: func(n string) { notices += n }})
	log := queued(player)
	source.datagrams = all
	_, err := player.Run(t.Context(), Run{Repeat: 2})
	testenv.Must(t, err)
	if sameInOrder(t, log.sent, slices.Repeat(all[:3000], 2)); strings.Count(notices, "still growing") != 1 {
		t.Errorf("the notices are %q", notices)
	}
}

func TestStreamedPlayerOutlivesAContextsDeadline(t *testing.T) {
	datagrams := capgen.Numbered(3000, 2000)
	player := open(t, &list{datagrams: datagrams}, Config{UseDestination: true, Memory: 1 << 20})
	log := queued(player)
	ctx, cancel := context.WithTimeout(t.Context(), 20*ms)
	defer cancel()
	if _, err := player.Run(ctx, Run{Endless: true, PPS: 1e5}); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("the first run gives %v", err)
	}
	log.sent = nil
	_, err := player.Run(t.Context(), Run{})
	testenv.Must(t, err)
	sameInOrder(t, log.sent, datagrams)
}

func TestStreamedSourcesOwnCancellationIsAFailure(t *testing.T) {
	for _, given := range []int{0, 10, 2000} {
		source := &list{datagrams: capgen.Numbered(3000, 2000)}
		player := open(t, source, Config{Memory: 1 << 20})
		queued(player)
		source.datagrams, source.err = source.datagrams[:given], context.Canceled
		if stats, err := player.Run(t.Context(), Run{}); !errors.Is(err, context.Canceled) || stats.Packets != uint64(given) {
			t.Errorf("after %d datagrams, %d were sent: %v", given, stats.Packets, err)
		}
	}
}

func TestProgressStartsAtZeroAfterStopHeaps(t *testing.T) {
	sender := streamgen.SPEAD{Groups: 2, PacketsPerHeap: 2, Start: true, Stop: true, DataSize: 16}
	player := open(t, &list{datagrams: sender.Datagrams(4)}, Config{Advance: []string{"spead"}})
	queued(player)
	for range 2 {
		stats, err := player.Run(t.Context(), Run{OnStart: func(string) {
			if packets, bytes := player.Progress(); packets != 0 || bytes != 0 {
				t.Errorf("a run starts at %d packets of %d bytes", packets, bytes)
			}
		}})
		if packets, _ := player.Progress(); err != nil || packets != stats.Packets {
			t.Errorf("%d packets were sent, and the progress is %d: %v", stats.Packets, packets, err)
		}
	}
}

func TestDestinationMayBeIPv4Mapped(t *testing.T) {
	sink := testenv.Listen(t, "127.0.0.1:0")
	addr, err := net.ResolveUDPAddr("udp", "127.0.0.1:"+sink.Port())
	testenv.Must(t, err)
	if !addr.AddrPort().Addr().Is4In6() {
		t.Fatalf("%v is not mapped", addr.AddrPort())
	}
	_, err = open(t, Zeros{Size: 10}, Config{Destination: addr.AddrPort(), Bind: addr.AddrPort().Addr()}).Run(t.Context(), Run{Repeat: 3})
	testenv.Must(t, err)
	sink.Take(3)
}

func TestStreamedFileThatGainsAFlowEndsTheStream(t *testing.T) {
	sender := streamgen.SPEAD{Stop: true, DataSize: 2000}
	source := &list{datagrams: sender.Datagrams(2000)}
	player := open(t, source, Config{Memory: 1 << 20, Advance: []string{"spead"}})
	log := queued(player)
	source.datagrams[1500].Src = netip.MustParseAddrPort("192.0.2.77:77")
	_, err := player.Run(t.Context(), Run{KeepOpen: true, Faults: Faults{Reorder: 0.1}})
	if err == nil || !strings.Contains(err.Error(), "changed") || len(log.sent) != 1501 || !bytes.Equal(log.sent[1500].Payload, source.datagrams[2000].Payload) {
		t.Errorf("%d packets were sent, with %v", len(log.sent), err)
	}
}

func TestAdvancedPipeIsWholeOrRefused(t *testing.T) {
	for steps := 200; steps < 520; steps += 40 {
		datagrams := streamgen.SPEAD{Stop: true, DataSize: 2000}.Datagrams(steps)
		player, err := Open(t.Context(), &list{datagrams: datagrams, pipe: true}, Config{Memory: 1 << 20, Advance: []string{"spead"}})
		if err != nil && strings.Contains(err.Error(), "raise --memory") && steps > 200 {
			continue
		}
		testenv.Must(t, err)
		queued(player)
		if stats, err := player.Run(t.Context(), Run{}); errors.Join(err, player.Close()) != nil || stats.Packets != uint64(len(datagrams)) {
			t.Errorf("%d of %d packets were sent, with %v", stats.Packets, len(datagrams), err)
		}
	}
}

func TestAnotherPlayerGoesOnFromAPosition(t *testing.T) {
	sender := streamgen.SPEAD{Groups: 2, PacketsPerHeap: 2, Start: true, Stop: true, DataSize: 16}
	var sent []pcap.Datagram
	var at Position
	for _, packets := range []uint64{5, 7, 0} {
		player := open(t, &list{datagrams: sender.Datagrams(4)}, Config{UseDestination: true, Advance: []string{"spead"}, WholeSteps: true})
		log := queued(player)
		testenv.Must(t, player.Seek(at))
		var err error
		if packets == 0 {
			_, err = player.Finish()
		} else {
			_, err = player.Run(t.Context(), Run{Packets: packets, KeepOpen: true})
		}
		testenv.Must(t, err)
		sent, at = append(sent, log.sent...), player.Position()
	}
	if want := sender.Datagrams(8); at.Place != 14 || len(sent) != 18 {
		t.Errorf("%d packets were sent, up to %+v", len(sent), at)
	} else {
		sameInOrder(t, sent, slices.Delete(want, 16, 18))
	}
}

func TestRefusedRunLeavesTheStreamToFinish(t *testing.T) {
	player := open(t, &list{datagrams: streamgen.SPEAD{Groups: 4, Stop: true}.Datagrams(8)}, Config{Advance: []string{"spead"}})
	queued(player)
	_, err := player.Run(t.Context(), Run{KeepOpen: true})
	testenv.Must(t, err)
	if _, err := player.Run(t.Context(), Run{Shard: Shard{Count: 4}, StartAt: time.Unix(1, 0)}); err == nil {
		t.Fatal("a start in the past was taken")
	}
	if stats, err := player.Finish(); stats.Packets != 4 || err != nil {
		t.Errorf("%d stop heaps were sent, with %v", stats.Packets, err)
	}
}

func TestNeighbourThatComesUpBeforeTheStartIsNoLoss(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	link := testenv.NewLink(t, 0, 1500)
	// The kernel has then given up by the start, and asks anew. By default it would be between two tries.
	ip := testenv.Program(t, "ip", "iproute2")
	testenv.Run(t, exec.Command(ip, "ntable", "change", "name", "arp_cache", "dev", link.Near.Name, "retrans", "20")).Expect(0)
	sink, player := link.Listen(7148), open(t, Zeros{}, Config{Destination: netip.MustParseAddrPort("192.0.2.9:7148")})
	stats, err := player.Run(t.Context(), Run{Repeat: 10, OnStart: func(string) {
		link.AtFar(func() {
			testenv.Run(t, exec.Command(ip, "address", "add", "192.0.2.9/24", "dev", link.Far.Name)).Expect(0)
		})
	}})
	if sink.Take(10); err != nil || stats.NoNeighbour {
		t.Errorf("%+v, %v", stats, err)
	}
}
