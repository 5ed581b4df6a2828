package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// An interruption is the cause with which a signal ends the context.
type interruption struct{ signal syscall.Signal }

func (i interruption) Error() string { return i.signal.String() }

// signalEcho is how soon after a signal another counts as the same one. timeout(1)
// sends each twice: to its child, and then to the whole process group.
const signalEcho = 200 * time.Millisecond

// signalContext ends at the first SIGINT, SIGTERM or SIGHUP, or when interrupt is called.
// A second SIGINT or SIGTERM ends the process. A lost terminal may send several SIGHUPs.
func signalContext() (_ context.Context, interrupt func(syscall.Signal)) {
	ctx, cancel := context.WithCancelCause(context.Background())
	interrupt = func(cause syscall.Signal) { cancel(interruption{cause}) }
	// Then writing to a closed pipe gives an error, and does not kill the process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		interrupt((<-signals).(syscall.Signal))
		first := time.Now()
		for next := range signals {
			if next != syscall.SIGHUP && time.Since(first) > signalEcho {
				os.Exit(exitSignalled + int(next.(syscall.Signal)))
			}
		}
	}()
	return ctx, interrupt
}

// interrupted reports whether err only says that a signal ended ctx. An action
// then returns context.Cause(ctx), or nil if nothing else could have ended it.
func interrupted(ctx context.Context, err error) bool {
	return ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx)))
}
