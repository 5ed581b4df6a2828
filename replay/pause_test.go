package replay

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/pcap"
)

func TestLoopGap(t *testing.T) {
	const count, gap, ms = 300, time.Second, time.Millisecond
	datagrams := dealt(count, 8000, 2) // 1 ms apart
	for name, c := range map[string]struct {
		run        Run
		step, pass time.Duration
	}{
		"captured times": {Run{Speed: 1}, ms, (count-1)*ms + gap},
		"twice as fast":  {Run{Speed: 2}, ms / 2, (count-1)*ms/2 + gap},
		"packets":        {Run{PPS: 500}, 2 * ms, count*2*ms + gap},
		"bits":           {Run{Mbps: 64}, ms, count*ms + gap},
		"flat out":       {Run{}, 0, gap},
	} {
		t.Run(name, func(t *testing.T) {
			forStorage(t, func(t *testing.T, config Config) {
				config.LoopGap, c.run.Repeat = gap, 9
				played, stats := written(t, datagrams, config, c.run)
				sameInOrder(t, played, slices.Repeat(datagrams, 9))
				for i, d := range played {
					if want := time.Duration(i/count)*c.pass + time.Duration(i%count)*c.step; d.Time.Sub(epoch) != want {
						t.Fatalf("packet %d is at %v, want %v", i, d.Time.Sub(epoch), want)
					}
				}
				if want := 9*c.pass - gap; stats.Elapsed != want || stats.FellShort() {
					t.Errorf("the run took %v, want %v; %+v", stats.Elapsed, want, stats)
				}
			})
		})
	}
}

func TestPauseHaltsTheRunAndMovesItsSchedule(t *testing.T) {
	const halt = 30 * time.Millisecond
	for name, run := range map[string]Run{"flat out": {Endless: true}, "paced": {PPS: 20_000, Endless: true}} {
		for _, stopWhilePaused := range []bool{false, true} {
			player := open(t, &list{datagrams: dealt(5000, 8, 2)}, Config{UseDestination: true, Threads: 2})
			replaceSenders(player, func(send.Sender) send.Sender { return new(discarder) })
			ctx, cancel := context.WithCancel(t.Context())
			pause, during := make(chan bool), uint64(0)
			go func() {
				defer cancel()
				pause <- true
				pause <- true // so the first has been acted on
				during, _ = player.Progress()
				eventually(func() bool { return player.SoFar().Paused >= halt })
				if sent, _ := player.Progress(); sent != during {
					t.Errorf("%s: %d packets were sent during the pause", name, sent-during)
				}
				if !stopWhilePaused {
					pause <- false
					eventually(func() bool { return player.SoFar().Packets > during })
				}
			}()
			run.Pause = pause
			before := time.Now()
			stats, err := player.Run(ctx, run)
			whole := time.Since(before)
			if !errors.Is(err, context.Canceled) || (stats.Packets == during) != stopWhilePaused || stats.Paused < halt || stats.Elapsed > whole-halt {
				t.Errorf("%s: after %v: %v, %+v", name, whole, err, stats)
			}
		}
	}
}

func TestADelayedPacketDoesNotWaitForThePipe(t *testing.T) {
	pipe := &slowPipe{list{datagrams: dealt(3, 100, 1), pipe: true}, make(chan struct{}, 1)}
	player := open(t, pipe, Config{Unbuffered: true, FaultRules: []string{"delay=2ms"}})
	queued(player).after = func(int) error { pipe.sent <- struct{}{}; return nil }
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if stats, err := player.Run(ctx, Run{Speed: 1}); err != nil || stats.Delayed != 3 {
		t.Errorf("%v, with %+v", err, stats)
	}
}

func TestWaitingForAStreamedFileIsAnUnderrun(t *testing.T) {
	source := &heldUp{list: list{datagrams: dealt(3000, 2000, 1)}}
	player := open(t, source, Config{Memory: MinMemory})
	log := queued(player)
	source.before = func(i int) { // the last packets are read only when the sender has run dry
		if i == 2990 {
			eventually(func() bool { return player.SoFar().Packets > 2850 })
			time.Sleep(20 * time.Millisecond)
		}
	}
	if stats, err := player.Run(t.Context(), Run{}); err != nil || len(log.sent) != 3000 || stats.Underruns == 0 {
		t.Errorf("%v, with %+v", err, stats)
	}
}

// A heldUp source calls a function before each datagram.
type heldUp struct {
	list
	before func(index int)
}

func (h *heldUp) Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error) {
	index := 0
	return h.list.Read(ctx, func(d *pcap.Datagram) error {
		if h.before != nil {
			h.before(index)
		}
		index++
		return yield(d)
	})
}

func TestPauseInTheGapBetweenUnpacedPasses(t *testing.T) {
	player := open(t, &list{datagrams: dealt(5, 100, 1)}, Config{LoopGap: time.Hour})
	queued(player)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	pause := make(chan bool)
	go func() {
		defer cancel()
		for ctx.Err() == nil && player.SoFar().Packets < 5 {
			time.Sleep(time.Millisecond)
		}
		for pause <- true; ctx.Err() == nil && player.SoFar().Paused == 0; {
			time.Sleep(time.Millisecond)
		}
	}()
	if stats, _ := player.Run(ctx, Run{Repeat: 2, Pause: pause}); stats.Paused == 0 || stats.Packets != 5 {
		t.Errorf("%+v", stats)
	}
}

func TestUnbufferedTellsOfARuleThatMatchedNothing(t *testing.T) {
	rule, err := ParseMapping("192.0.2.9=127.0.0.3")
	testenv.Must(t, err)
	var said string
	player := open(t, &list{datagrams: dealt(5, 100, 1), pipe: true}, Config{Unbuffered: true, SourceMap: []Mapping{rule}, Notify: func(text string) { said += text }})
	queued(player)
	_, err = player.Run(t.Context(), Run{})
	if testenv.Must(t, err); !strings.Contains(said, "maps no source") {
		t.Errorf("it said %q", said)
	}
}

// A slowPipe gives a datagram only when the one before it has been sent.
type slowPipe struct {
	list
	sent chan struct{}
}

func (p *slowPipe) Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error) {
	return p.list.Read(ctx, func(d *pcap.Datagram) error {
		if err := yield(d); err != nil {
			return err
		}
		select {
		case <-p.sent:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

func TestUnbufferedSendsEachPacketAsItComes(t *testing.T) {
	want := dealt(200, 1000, 3)
	for _, threads := range []int{1, 2} {
		pipe := &slowPipe{list{datagrams: want, pipe: true}, make(chan struct{}, 1)}
		player := open(t, pipe, Config{Unbuffered: true, UseDestination: true, Threads: threads})
		log := queued(player)
		log.after = func(int) error { pipe.sent <- struct{}{}; return nil }
		stats, err := player.Run(t.Context(), Run{})
		testenv.Must(t, err)
		if sameInOrder(t, log.sent, want); stats.Underruns > 0 {
			t.Errorf("%+v", stats)
		}
	}
}

func TestUnbufferedPipeThatIsFastEmptyBrokenOrNeverPlayed(t *testing.T) {
	want, config := dealt(3000, 8000, 3), Config{Unbuffered: true, UseDestination: true, Threads: 2}
	player := open(t, &list{datagrams: want, pipe: true, err: errors.New("damage")}, config)
	log := queued(player)
	if _, err := player.Run(t.Context(), Run{}); err == nil || err.Error() != "damage" {
		t.Errorf("the error is %v", err)
	}
	sameForEachDestination(t, log.sent, want)

	if _, err := Open(t.Context(), &list{pipe: true}, config); !errors.As(err, new(*EmptyError)) {
		t.Errorf("the error is %v", err)
	}
	if _, err := open(t, &list{datagrams: want, pipe: true}, config).Run(t.Context(), Run{Repeat: 2}); err == nil {
		t.Error("a pipe gave two passes")
	}
	if open(t, &list{datagrams: want}, config).Contents().Streamed {
		t.Error("a file is streamed")
	}
}
