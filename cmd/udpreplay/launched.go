package main

import (
	"context"
	"errors"
	"os"

	"github.com/udpreplay/udpreplay/internal/launch"
	"github.com/udpreplay/udpreplay/replay"
)

// A refusal is a launched sender's usage error.
type refusal struct{ error }

func (refusal) Is(target error) bool { return target == replay.ErrInvalid }

// serveOrder is the whole life of a launched sender. Its flags say what to load, and its order what to play.
func serveOrder(ctx context.Context, out *console, word string) error {
	shard, err := parseShard("auto")
	if err != nil {
		return errors.New("--launch needs a launcher that gives each sender its rank, as srun and mpirun do")
	}
	sender := &launch.Sender{Shard: shard, Version: version(), Out: os.Stdout}
	out = newConsole(out.stdout, sender)
	r := new(replayFlags)
	flags, _ := (&command{define: func(flags *flagSet) action {
		r.define(flags)
		return nil
	}}).flags(out)
	open := func(ctx context.Context, job launch.Job, run replay.Run) (*replay.Player, error) {
		if err := flags.all.Parse(job.Args); err != nil {
			return nil, err
		}
		r.config.WholeSteps = job.WholeSteps
		if err := r.resolveRun(flags.all.Args()); err != nil {
			return nil, err
		}
		source, err := r.resolve(ctx, out, flags.all.Args())
		if err != nil {
			return nil, err
		}
		return r.load(ctx, out, source, run, false)
	}
	sender.Open = func(ctx context.Context, job launch.Job, run replay.Run) (*replay.Player, error) {
		player, err := open(ctx, job, run)
		if errors.As(err, new(usageError)) {
			err = refusal{err}
		}
		return player, err
	}
	sender.Describe = func(ctx context.Context, player *replay.Player) (launch.Loaded, error) {
		return describeLoaded(ctx, player, flags.all.Args(), true)
	}
	return sender.Serve(ctx, word)
}
