package launch

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/udpreplay/udpreplay/replay"
)

const (
	heartbeat = 250 * time.Millisecond
	// A sender shows its clock so often, since the quickest of those messages tells the most.
	clockSamples = 10
)

// A Sender is the launched side.
type Sender struct {
	Shard   replay.Shard
	Version string
	Out     io.Writer
	// Open loads the job's source for runs like that one. Describe is asked only once in a team's life.
	Open     func(ctx context.Context, job Job, run replay.Run) (*replay.Player, error)
	Describe func(ctx context.Context, player *replay.Player) (Loaded, error)

	writing sync.Mutex
	stop    context.CancelFunc
	playing atomic.Pointer[replay.Player]
}

// Serve carries out an order. It tells any failure to the team, and returns only
// those that it cannot tell, since a launcher would end all senders for one that fails.
func (s *Sender) Serve(ctx context.Context, word string) error {
	order, err := parseOrder(word)
	if err != nil {
		return err
	}
	ctx, s.stop = signal.NotifyContext(ctx, syscall.SIGUSR1)
	defer s.stop()
	host, _ := os.Hostname()
	s.tell(message{Hello: &hello{host, s.Version, s.Shard.Count}})
	done := make(chan struct{})
	var beating sync.WaitGroup
	beating.Go(func() { s.beat(done) })
	outcome, err := s.carryOut(ctx, order)
	close(done)
	beating.Wait()
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = errStopped
	}
	outcome.Failure = newFailure(err)
	s.tell(message{Done: &outcome})
	return nil
}

// Write passes a notice to the team, which shows it with this host's name.
func (s *Sender) Write(notice []byte) (int, error) {
	s.tell(message{Notice: string(notice)})
	return len(notice), nil
}

// tell stops the sender if nothing listens any more.
func (s *Sender) tell(m message) {
	s.writing.Lock()
	defer s.writing.Unlock()
	m.Time = time.Now()
	if writeMessage(s.Out, s.Shard.Index, m) != nil {
		s.stop()
	}
}

func (s *Sender) beat(done <-chan struct{}) {
	for ticks := time.Tick(heartbeat); ; {
		select {
		case <-done:
			return
		case <-ticks:
		}
		var m message
		if player := s.playing.Load(); player != nil {
			m.SoFar = new(player.SoFar())
		}
		s.tell(m)
	}
}

func (s *Sender) carryOut(ctx context.Context, order order) (result outcome, err error) {
	if order.Task == finish && s.Shard.Index > 0 {
		return result, nil
	}
	run := order.Run
	run.Shard.Index, run.Shard.Count = s.Shard.Index, s.Shard.Count
	player, err := s.Open(ctx, order.Job, run)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, player.Close()) }()
	if err := player.Seek(order.From); err != nil {
		return result, err
	}
	switch order.Task {
	case describe:
		result.Loaded, err = s.describe(ctx, player)
	case play:
		result.Stats, err = s.play(ctx, player, run)
		result.Position = player.Position()
	case finish:
		result.Stats, err = player.Finish()
	}
	return result, err
}

func (s *Sender) describe(ctx context.Context, player *replay.Player) (*Loaded, error) {
	s.tell(message{Ready: new("")})
	loaded, err := s.Describe(ctx, player)
	// A launcher is slow to forward while it starts the others, and more so the more there are.
	gap := min(10*time.Millisecond+time.Duration(s.Shard.Count)*3*time.Millisecond, heartbeat)
	for range clockSamples {
		time.Sleep(gap)
		s.tell(message{})
	}
	return &loaded, err
}

func (s *Sender) play(ctx context.Context, player *replay.Player, run replay.Run) (replay.Stats, error) {
	run.OnStart = func(description string) {
		s.tell(message{Ready: &description})
		s.playing.Store(player)
	}
	if s.Shard.Index == 0 { // all have the same timetable
		run.OnFault = func(start replay.FaultStart) { s.tell(message{Fault: &start}) }
		run.OnFaultEnd = func(end replay.FaultEnd) { s.tell(message{FaultEnd: &end}) }
	}
	stats, err := player.Run(ctx, run)
	if s.playing.Swap(nil) == nil && ctx.Err() == nil && time.Now().After(run.StartAt) {
		return stats, ErrLate
	}
	return stats, err
}
