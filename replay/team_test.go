package replay

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/pcap"
)

// A hookedSender calls before ahead of each Send.
type hookedSender struct {
	send.Sender
	before func()
}

func (s hookedSender) Send(batch []*slab.Packet) (int, error) {
	s.before()
	return s.Sender.Send(batch)
}

// hookFirstThread lets a test hold up the first of a player's threads.
func hookFirstThread(player *Player, newSender func() send.Sender, before func()) {
	first := true
	replaceSenders(player, func(send.Sender) send.Sender {
		if !first {
			return newSender()
		}
		first = false
		return hookedSender{newSender(), before}
	})
}

// openUnevenThreads gives a player whose first thread takes a millisecond for each batch, and counts them.
func openUnevenThreads(t *testing.T, config Config) (*Player, *atomic.Int64) {
	config.Threads, config.UseDestination = 2, true
	player, batches := open(t, &list{datagrams: dealt(1000, 8, 2)}, config), new(atomic.Int64)
	hookFirstThread(player, func() send.Sender { return new(discarder) }, func() {
		batches.Add(1)
		time.Sleep(ms)
	})
	return player, batches
}

func TestACommandDoesNotWaitForASlowThreadToMakeUpItsLag(t *testing.T) {
	t.Parallel()
	player, batches := openUnevenThreads(t, Config{Control: true})
	_, stopped := commanded(t, player, Run{}, func(func(string) Reply) {
		eventually(func() bool { return batches.Load() > 50 })
	})
	// The slow thread had played about 50,000 places when the command was given.
	if stopped.Packet > 500_000 {
		t.Errorf("the run stopped after %d places", stopped.Packet)
	}
}

func TestAPauseDoesNotWaitForASlowThreadToMakeUpItsLag(t *testing.T) {
	t.Parallel()
	player, batches := openUnevenThreads(t, Config{})
	ctx, cancel := context.WithCancel(t.Context())
	pause, during := make(chan bool), make(chan int64, 1)
	go func() {
		defer cancel()
		eventually(func() bool { return player.SoFar().Packets > 2_000_000 })
		before := batches.Load()
		pause <- true
		pause <- true // so the first has been acted on
		during <- batches.Load() - before
	}()
	_, _ = player.Run(ctx, Run{Endless: true, Pause: pause})
	if sent := <-during; sent > 1000 {
		t.Errorf("the slow thread sent %d batches before it paused", sent)
	}
}

func TestNoThreadSendsDataBeforeItsFlowIsOpened(t *testing.T) {
	t.Parallel()
	capture := streamgen.SPEAD{Engines: 2, OneSocket: true, Start: true, DataSize: 100}.Datagrams(20)
	for _, by := range []Division{DivideWhole, DividePackets} {
		player := open(t, &list{datagrams: capture}, Config{Threads: 2, ThreadsBy: by, Advance: []string{"spead"}})
		log := new(sentLog)
		hookFirstThread(player, func() send.Sender { return &queue{paths: player.output.Paths, log: log} }, func() { time.Sleep(20 * ms) })
		_, err := player.Run(t.Context(), Run{Repeat: 20})
		testenv.Must(t, err)
		log.sent[0].Dst = capture[0].Dst
		sameInOrder(t, log.sent[:1], capture[:1])
	}
}

func TestAHeapThatThreadsShareIsFaultyOnce(t *testing.T) {
	t.Parallel()
	const heaps = 60
	capture := streamgen.SPEAD{PacketsPerHeap: 50, DataSize: 100}.Datagrams(heaps)
	player := open(t, &list{datagrams: capture}, Config{Threads: 3, ThreadsBy: DividePackets, FaultRules: []string{"duplicate=100%"}})
	queued(player)
	stats, err := player.Run(t.Context(), Run{})
	if err != nil || stats.FaultyHeaps != heaps {
		t.Errorf("%d of %d heaps are faulty: %v", stats.FaultyHeaps, heaps, err)
	}
}

// A stalledPipe has nothing more after its datagrams, and never ends.
type stalledPipe struct{ list }

func (p *stalledPipe) Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error) {
	if report, err := p.list.Read(ctx, yield); err != nil {
		return report, err
	}
	<-ctx.Done()
	return pcap.Report{}, ctx.Err()
}

func TestCommandsAreAnsweredWhileAStreamedPipeIsSilent(t *testing.T) {
	t.Parallel()
	pipe := &stalledPipe{list{datagrams: dealt(1000, 4000, 1), pipe: true}}
	player := open(t, pipe, Config{Control: true, Memory: 2 * MinMemory})
	queued(player)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	answered := make(chan error)
	go func() {
		eventually(func() bool { return player.SoFar().Packets > 500 })
		time.Sleep(50 * ms) // for the rest
		_, err := player.Command(ctx, "stop")
		answered <- err
	}()
	_, err := player.Run(ctx, Run{})
	testenv.Must(t, errors.Join(err, <-answered))
}
