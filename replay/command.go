package replay

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/tx/engine"
	"github.com/udpreplay/udpreplay/internal/tx/fault"
)

// A Reply says where in a run a command took effect.
type Reply struct {
	// Time is when the first packet that it affects is due.
	Time time.Time
	// Packet is that packet's place in the run's schedule, from 0, before shards and faults.
	Packet uint64
	// Timestamp is the one in that packet, before any clock fault, if it has one that advances.
	// Where a format counts it within Seconds, as VDIF does its frame number, HasSeconds is set.
	Timestamp, Seconds       uint64
	HasTimestamp, HasSeconds bool
	// SoFar is what [Player.SoFar] gave then, and Paused says that the run waits for resume or start.
	SoFar  Stats
	Paused bool
}

// A request is a command on its way to the run. The rest is set when done is closed.
type request struct {
	line  string
	done  chan struct{}
	reply Reply
	err   error
}

// Command changes a run while it goes on, and returns once all threads have come to the whole
// step at which that takes effect. If no run has begun, it waits for one. It needs Config.Control.
// A wrong command changes nothing. Any goroutine may call it. The commands are:
//
//	pps RATE, mbps RATE, speed FACTOR   a new rate, in place of any other and of a ramp
//	fault RULE                          one more of Config.FaultRules, whose times count from now
//	clear                               no more faults
//	pause, resume                       as Run.Pause
//	start                               begin a run that has AwaitStart
//	status                              change nothing
//	stop                                end the run
func (p *Player) Command(ctx context.Context, line string) (Reply, error) {
	if !p.config.Control {
		return Reply{}, require(false, "commands need {Control}")
	}
	r := &request{line: line, done: make(chan struct{})}
	select {
	case p.requests <- r:
		<-r.done
		return r.reply, r.err
	case <-ctx.Done():
		return Reply{}, context.Cause(ctx)
	}
}

// A commander carries out the commands for one run.
type commander struct {
	player *Player
	run    Run // with the latest rate
	rate   rate
	faults int // how many rules there are
	start  time.Time
	paused bool
}

// follow acts on commands and on Run.Pause until stop is called.
func (c *commander) follow() (stop func()) {
	done, pauses := make(chan struct{}), c.run.Pause
	if c.player.output.File != nil {
		pauses = nil
	}
	var following sync.WaitGroup
	following.Go(func() {
		for {
			select {
			case <-done:
				return
			case r := <-c.player.requests:
				r.reply, r.err = c.carryOut(r.line)
				close(r.done)
			case paused, open := <-pauses:
				_, _ = c.amend(engine.Change{Suspend: paused, Resume: !paused}) // it fails only if the run has ended
				if !open {
					pauses = nil
				}
			}
		}
	})
	return func() {
		close(done)
		following.Wait()
	}
}

var plainCommands = map[string]engine.Change{
	"clear": {ClearRules: true}, "pause": {Suspend: true}, "resume": {Resume: true}, "start": {Resume: true},
	"status": {}, "stop": {Resume: true, Stop: true},
}

func (c *commander) carryOut(line string) (Reply, error) {
	words := strings.Fields(line)
	if len(words) == 0 {
		return Reply{}, errors.New("the line is empty")
	}
	name, value := words[0], strings.Join(words[1:], " ")
	if change, isPlain := plainCommands[name]; isPlain {
		if value != "" {
			return Reply{}, fmt.Errorf("%s takes no value", name)
		}
		return c.amend(change)
	}
	var act func(name, value string) (Reply, error)
	switch name {
	case "pps", "mbps", "speed":
		act = c.setRate
	case "fault":
		act = c.addFault
	default:
		return Reply{}, fmt.Errorf("%q is no command: want pps, mbps, speed, fault, clear, pause, resume, start, status or stop", name)
	}
	reply, err := act(name, value)
	if err != nil {
		return reply, fmt.Errorf("%s: %w", name, err)
	}
	return reply, nil
}

func (c *commander) setRate(name, value string) (_ Reply, err error) {
	run, f := c.run, c.player.feed
	run.PPS, run.Mbps, run.Speed, run.Ramp = 0, 0, 0, nil
	switch name {
	case "pps":
		run.PPS, err = units.ParsePPS(value)
	case "mbps":
		run.Mbps, err = units.ParseMbps(value)
	default:
		run.Speed, err = units.ParseRate(value)
		run.Burst = 0
	}
	switch {
	case err != nil:
		return Reply{}, err
	case !run.paced():
		return Reply{}, errors.New("want a rate above 0; pause sends nothing")
	case run.Mbps > 0 && f.Bytes == 0:
		return Reply{}, errors.New("every payload is empty, so there is no bit rate")
	case run.Speed > 0 && f.Kind.KnowsTotals() && ownPPS(f) == 0:
		return Reply{}, errors.New("the packets have no times to follow")
	}
	rate := run.rate(f)
	reply, err := c.amend(engine.Change{Schedule: &rate.schedule})
	if err == nil {
		c.run, c.rate = run, rate
	}
	return reply, err
}

func (c *commander) addFault(_, text string) (Reply, error) {
	rule, err := fault.Parse(text, c.player.formats...)
	switch {
	case err != nil:
		return Reply{}, err
	case c.faults >= fault.MaxRules:
		return Reply{}, fmt.Errorf("there may be at most %d faults: clear them first", fault.MaxRules)
	case rule.NeedsRate() && !c.run.paced():
		return Reply{}, errors.New("a fault with a time or a delay needs a rate")
	case rule.Action == fault.Skew && !c.player.feed.CanSkew():
		return Reply{}, errNoClock
	}
	share, err := c.player.sampler.Aim(&rule)
	if err != nil {
		return Reply{}, err
	}
	if err := c.player.checkDelays(c.player.waitingPackets(&rule, share, &c.run, c.rate)); err != nil {
		return Reply{}, err
	}
	reply, err := c.amend(engine.Change{AddRule: &rule})
	if err == nil {
		c.faults++
	}
	return reply, err
}

func (c *commander) amend(change engine.Change) (Reply, error) {
	adoption, err := c.player.engine.Amend(change)
	if err != nil {
		return Reply{}, err
	}
	if change.ClearRules {
		c.faults = 0
	}
	c.paused = change.Suspend || c.paused && !change.Resume
	stamp := adoption.Timestamp
	return Reply{
		Time: c.start.Add(adoption.Time), Packet: adoption.Packet, SoFar: c.player.SoFar(), Paused: c.paused,
		Timestamp: stamp.Ticks, Seconds: stamp.Seconds, HasTimestamp: adoption.HasTimestamp, HasSeconds: stamp.HasSeconds,
	}, nil
}
