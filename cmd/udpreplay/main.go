// Command udpreplay replays captured UDP traffic at a chosen rate, and holds
// the tools that a load test needs around that. Run it with --help.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/udpreplay/udpreplay/internal/base/memory"
	"github.com/udpreplay/udpreplay/internal/payload/format"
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

// allCommands lists the replay first.
func allCommands() []*command { return append([]*command{replayCommand()}, subcommands()...) }

func main() {
	memory.SaveAddresses()
	out := newConsole(os.Stdout, os.Stderr)
	ctx, interrupt := signalContext()
	out.readerGone, out.stopping = func() { interrupt(syscall.SIGPIPE) }, ctx.Done()
	os.Exit(exitStatus(out, run(ctx, out, os.Args[1:])))
}

func run(ctx context.Context, out *console, args []string) error {
	format.LoadFiles(args, "--advance", "--sequence", "--split")
	root := commandTree(out)
	root.SetArgs(args)
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if askedForEvents(args) {
			out.json, out.events = true, true
		}
		return usageError{err}
	})
	ran, err := root.ExecuteContextC(ctx)
	if errors.As(err, new(usageError)) {
		return fmt.Errorf("%w (see %s --help)", err, ran.CommandPath())
	}
	if err != nil {
		return err
	}
	return out.failure()
}

// commandTree is the replay, with the subcommands below it. cobra adds help and completion.
func commandTree(out *console) *cobra.Command {
	root := replayCommand().node(out)
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentPreRun = func(node *cobra.Command, _ []string) {
		if node.Name() == cobra.ShellCompRequestCmd {
			stopParsingValues(root)
		}
	}
	for _, sub := range subcommands() {
		root.AddCommand(sub.node(out))
	}
	return root
}

// node is the command in cobra's form.
func (c *command) node(out *console) *cobra.Command {
	flags, act := c.flags(out)
	node := flags.node
	node.Use, node.DisableFlagsInUseLine = strings.TrimSpace(cmp.Or(c.name, "udpreplay")+" [flags] "+c.operands), true
	node.Short, node.Example = c.summary, strings.Join(c.examples, "\n")
	node.Args = cobra.ArbitraryArgs
	node.RunE = func(_ *cobra.Command, operands []string) error { return act(node.Context(), out, operands) }
	cobrasHelp := node.HelpFunc()
	node.SetHelpFunc(func(asked *cobra.Command, args []string) {
		if asked != node { // one of cobra's own commands, which inherit this function
			cobrasHelp(asked, args)
			return
		}
		out.write(out.stdout, c.helpText(flags, askedForAllHelp(args)))
	})
	c.addCompletions(node)
	return node
}

// title is the command as a user types it.
func (c *command) title() string { return strings.TrimSpace("udpreplay " + c.name) }
