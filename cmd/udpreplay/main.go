// Command udpreplay replays captured UDP traffic at a chosen rate, and holds
// the tools that a load test needs around that. Run it with --help.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/spf13/pflag"
)

// A command is the replay itself, or a subcommand.
type command struct {
	name     string   // empty for the replay
	operands string   // what follows the flags in the usage line
	summary  string   // one line
	common   []string // the flags that -h shows; nil for all
	examples []string
	// define declares the flags, and returns the function that runs with their values.
	define func(flags *flagSet) action
}

// An action runs a command. Its context ends at the first signal, or when nothing reads stdout any more.
type action func(ctx context.Context, out *console, operands []string) error

// subcommands lists them in the order of the help text.
func subcommands() []*command {
	return []*command{
		// One a line.
		infoCommand(),
		genCommand(),
		recvCommand(),
		sweepCommand(),
		doctorCommand(),
		serveCommand(),
		copyCommand(),
		pingCommand(),
	}
}

func main() {
	out := newConsole(os.Stdout, os.Stderr)
	ctx, interrupt := signalContext()
	out.readerGone, out.stopping = func() { interrupt(syscall.SIGPIPE) }, ctx.Done()
	os.Exit(exitStatus(out, run(ctx, out, os.Args[1:])))
}

func run(ctx context.Context, out *console, args []string) error {
	cmd := replayCommand()
	for _, sub := range subcommands() {
		if len(args) > 0 && args[0] == sub.name {
			cmd, args = sub, args[1:]
			break
		}
	}
	flags, act := cmd.flags(out)
	err := flags.parse(args)
	switch {
	case err == nil && flags.help, errors.Is(err, pflag.ErrHelp):
		out.write(out.stdout, cmd.helpText(flags, askedForAllHelp(args)))
		return out.failure()
	case err != nil:
		if err = (usageError{err}); askedForEvents(args) {
			out.json, out.events = true, true
		}
	default:
		err = act(ctx, out, flags.all.Args())
	}
	if errors.As(err, new(usageError)) {
		return fmt.Errorf("%w (see %s --help)", err, cmd.title())
	}
	if err == nil {
		return out.failure()
	}
	return err
}

// title is the command as a user types it.
func (c *command) title() string {
	if c.name == "" {
		return "udpreplay"
	}
	return "udpreplay " + c.name
}
