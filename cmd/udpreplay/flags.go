package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/udpreplay/udpreplay/internal/base/memory"
	"github.com/udpreplay/udpreplay/internal/base/units"
)

// A flagSet holds a command's flags in the groups in which help shows them.
type flagSet struct {
	node   *cobra.Command
	all    *pflag.FlagSet // the node's; complete once the command is defined
	groups []flagGroup
}

type flagGroup struct {
	title string
	*pflag.FlagSet
}

// flags defines the command's own flags, and those that all commands share.
func (c *command) flags(out *console) (*flagSet, action) {
	node := new(cobra.Command)
	flags := &flagSet{node: node, all: node.Flags()}
	act := c.define(flags)
	output := flags.group("Output")
	json := output.VarPF(jsonValue{out}, "json", "", "print results as JSON lines; --json=events adds ready and error objects")
	json.NoOptDefVal = "true"
	output.BoolVarP(&out.quiet, "quiet", "q", false, "print only results, warnings and errors")
	output.BoolP("help", "h", false, "print help: -h for the common flags, --help for all")
	for _, group := range flags.groups {
		flags.all.AddFlagSet(group.FlagSet)
	}
	return flags, func(ctx context.Context, out *console, operands []string) error {
		if short := -memory.SpareAddresses(1); short > 0 { // Go's runtime would crash when a thread cannot start
			return fmt.Errorf("the limit on address space is %s too low: raise `ulimit -v`, or set GOMAXPROCS lower", units.Size(short))
		}
		if err := act(ctx, out, operands); !interrupted(ctx, err) {
			return err
		}
		return context.Cause(ctx)
	}
}

// group returns the group of that title, which it adds if need be.
func (f *flagSet) group(title string) *pflag.FlagSet {
	for _, group := range f.groups {
		if group.title == title {
			return group.FlagSet
		}
	}
	set := pflag.NewFlagSet(title, pflag.ContinueOnError)
	set.SortFlags = false
	f.groups = append(f.groups, flagGroup{title, set})
	return set
}

// given reports whether any of the named flags is on the command line.
func (f *flagSet) given(names ...string) bool {
	return slices.ContainsFunc(names, f.all.Changed)
}

// exclusive refuses a command line that has both name and one of the others.
func (f *flagSet) exclusive(name string, others ...string) error {
	for _, other := range others {
		if f.given(name) && f.given(other) {
			return usagef("--%s cannot be combined with --%s", name, other)
		}
	}
	return nil
}

// An option is a flag as the help and the man pages show it.
type option struct {
	name, shorthand string
	placeholder     string // empty if it takes no value
	usage           string
}

// options lists the group's flags in the order of their definition.
func (g flagGroup) options() (options []option) {
	g.VisitAll(func(flag *pflag.Flag) {
		placeholder, usage := pflag.UnquoteUsage(flag)
		if !slices.Contains([]string{"", "0", "0s", "false", "[]"}, flag.DefValue) {
			usage += " (default " + flag.DefValue + ")"
		}
		options = append(options, option{flag.Name, flag.Shorthand, placeholder, usage})
	})
	return options
}

// synopsis reads "-i, --interface NAME".
func (o option) synopsis() string {
	long := strings.TrimSpace("--" + o.name + " " + o.placeholder)
	if o.shorthand == "" {
		return long
	}
	return "-" + o.shorthand + ", " + long
}
