package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/replay"
)

const (
	// longestCommand is in bytes, with the end of the line.
	longestCommand = 64 << 10
	// controlPatience is how long the end of a run waits for a whole step or for delayed
	// packets once its standard input has ended, and for a client to take its last replies.
	controlPatience = time.Second
)

// errStopped is the cause of a run that a controller has cut off, which is a clean end.
var errStopped = errors.New("the run has ended")

// setStart takes the value of --start-at.
func (r *replayFlags) setStart(text string) (err error) {
	r.run.StartAt, r.run.AwaitStart = time.Time{}, text == "command"
	if r.run.AwaitStart {
		return nil
	}
	if r.run.StartAt, err = parseStart(text); err != nil {
		return fmt.Errorf("%w, or the word command", err)
	}
	return nil
}

// resolveControl checks and applies --control.
func (r *replayFlags) resolveControl(out *console, captures []string) error {
	r.config.Control = r.flags.given("control")
	if r.control == "-" {
		out.json, out.events = true, true
	}
	switch {
	case r.run.AwaitStart && !r.config.Control:
		return usagef("--start-at command needs --control")
	case r.config.Control && r.control == "":
		return usagef("--control takes the path of a socket to make, or - for standard input")
	case r.control == "-" && slices.ContainsFunc(captures, isStdin):
		return usagef("--control - reads standard input, so the capture cannot come from there: give --control a path")
	}
	return r.flags.exclusive("control", "pause", "write", "launch")
}

func isStdin(name string) bool {
	named, _ := os.Stat(name)
	stdin, _ := os.Stdin.Stat()
	return name == "-" || os.SameFile(named, stdin)
}

// A controlReply answers one line. Only one that is ok has an effect, and only status has totals.
type controlReply struct {
	Type    string `json:"type"`
	OK      bool   `json:"ok"`
	Command string `json:"command"`
	Error   string `json:"error,omitempty"`
	*controlEffect
	*controlTotals
}

type controlEffect struct {
	Time             string  `json:"time"`
	Packet           uint64  `json:"packet"`
	Timestamp        *uint64 `json:"timestamp,omitempty"`
	TimestampSeconds *uint64 `json:"timestamp_seconds,omitempty"`
	Paused           bool    `json:"paused"`
}

type controlTotals struct {
	Packets    uint64  `json:"packets"`
	Bytes      uint64  `json:"bytes"`
	Unsent     uint64  `json:"unsent"`
	LagSeconds float64 `json:"lag_seconds"`
}

func newControlReply(command string, reply replay.Reply, err error) controlReply {
	answer := controlReply{Type: "control", OK: err == nil, Command: escape(command)}
	if err != nil {
		answer.Error = escape(err.Error())
		return answer
	}
	answer.controlEffect = &controlEffect{Time: units.Instant(reply.Time), Packet: reply.Packet, Paused: reply.Paused}
	if reply.HasTimestamp {
		answer.Timestamp = &reply.Timestamp
	}
	if reply.HasSeconds {
		answer.TimestampSeconds = &reply.Seconds
	}
	if totals := reply.SoFar; command == "status" {
		answer.controlTotals = &controlTotals{totals.Packets, totals.Bytes, totals.Unsent, totals.Lag.Seconds()}
	}
	return answer
}

// A controller passes lines to the player, and answers each.
type controller struct {
	player  *replay.Player
	startAt time.Time
	ctx     context.Context // the run's
	cutOff  context.CancelCauseFunc
	serving sync.WaitGroup
}

// takeCommands serves --control, if that is given, for a run that has the context that it
// returns. Once the run is over, stop gives the last replies.
func (r *replayFlags) takeCommands(ctx context.Context, out *console, player senders) (_ context.Context, stop func()) {
	c := &controller{startAt: r.run.StartAt}
	c.player, _ = player.(*replay.Player) // it is one, unless --launch rules out --control
	c.ctx, c.cutOff = context.WithCancelCause(ctx)
	if r.controlSocket != nil {
		c.serving.Go(func() { c.serveSocket(r.controlSocket) })
	} else if r.control == "-" {
		c.serving.Go(func() { c.serveStdin(out) })
	}
	return c.ctx, func() {
		c.cutOff(errStopped)
		c.serving.Wait()
	}
}

// announceControl says that commands can be given, and returns the endpoints for the ready event.
func (r *replayFlags) announceControl(out *console) (endpoints []string) {
	place := "standard input"
	if r.controlSocket != nil {
		place, endpoints = r.control, []string{r.control}
	}
	if r.run.AwaitStart {
		out.warnf("ready: waiting for the command start on %s", place)
	} else if r.config.Control {
		out.noticef("ready: taking commands on %s", place)
	}
	return endpoints
}

func (c *controller) serveStdin(out *console) {
	// Nothing can end a read of standard input, but a pipe can be closed.
	lines, input := io.Pipe()
	go func() {
		_, _ = io.Copy(input, os.Stdin) // an error is an end too
		_ = input.Close()
	}()
	context.AfterFunc(c.ctx, func() { _ = input.Close() })
	c.serve(lines, func(reply controlReply) error {
		out.printJSON(reply)
		return nil
	})
	time.AfterFunc(controlPatience, func() { c.cutOff(errStopped) })
	_, _ = c.carryOut("stop") // it fails only if the run has ended
}

// serve answers each line, until they end or a reply cannot be given.
func (c *controller) serve(from io.Reader, give func(controlReply) error) {
	lines := bufio.NewReaderSize(from, longestCommand)
	for {
		line, err := lines.ReadSlice('\n')
		if len(line) == 0 {
			return
		}
		var reply controlReply
		if errors.Is(err, bufio.ErrBufferFull) {
			for errors.Is(err, bufio.ErrBufferFull) {
				_, err = lines.ReadSlice('\n')
			}
			reply = newControlReply("", replay.Reply{}, fmt.Errorf("the line is longer than %s", units.Size(longestCommand)))
		} else {
			command := strings.TrimSpace(strings.TrimPrefix(string(line), "\ufeff"))
			effect, refusal := c.carryOut(command)
			reply = newControlReply(command, effect, refusal)
		}
		if cmp.Or(give(reply), err) != nil {
			return
		}
	}
}

func (c *controller) carryOut(command string) (replay.Reply, error) {
	now := time.Now()
	switch {
	case c.ctx.Err() != nil:
		return replay.Reply{}, errStopped
	case !now.Before(c.startAt):
		return c.player.Command(c.ctx, command)
	case command == "stop":
		c.cutOff(errStopped)
		return replay.Reply{Time: now}, nil
	}
	return replay.Reply{}, fmt.Errorf("the run starts at %s, and takes only stop before then: see --start-at command",
		units.Instant(c.startAt))
}
