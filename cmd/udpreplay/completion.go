package main

import (
	"net"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/udpreplay/udpreplay/internal/payload/format"
)

// choices holds the words that a flag takes, where its value does not have them.
var choices = map[string][]string{
	"--advance":      format.Names(),
	"--sequence":     format.Names(),
	"--split":        format.SplitNames(),
	"--shard-by":     {"source", "flow", "packet"},
	"--counter-unit": {"packets", "heaps", "bytes"},
	"--data":         {"noise", "zeros"},
	"--layout":       {"newer", "older", "real", "complex", "legacy", "vtp"},
}

func choicesOf(flag *pflag.Flag) []string {
	if v, ok := flag.Value.(*value); ok && v.words != nil {
		return v.words
	}
	return choices["--"+flag.Name]
}

// addCompletions tells cobra what a shell may offer for the operands and for each flag's value.
func (c *command) addCompletions(node *cobra.Command) {
	node.ValidArgsFunction = completePlaceholder(c.operands)
	node.Flags().VisitAll(func(flag *pflag.Flag) {
		placeholder, _ := pflag.UnquoteUsage(flag)
		complete := completePlaceholder(placeholder)
		if words := choicesOf(flag); words != nil {
			complete = cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
		} else if flag.Name == "interface" {
			complete = completeInterface
		}
		_ = node.RegisterFlagCompletionFunc(flag.Name, complete) // the flag exists, and has none yet
	})
}

// completePlaceholder offers files for one such as FILE or CAPTURE..., and folders for DIR.
func completePlaceholder(placeholder string) cobra.CompletionFunc {
	mentions := func(word string) bool { return strings.Contains(placeholder, word) }
	switch {
	case mentions("DIR"):
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	case slices.ContainsFunc([]string{"CAPTURE", "FILE", "PATH"}, mentions):
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	}
	return cobra.NoFileCompletions
}

func completeInterface(*cobra.Command, []string, string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	interfaces, _ := net.Interfaces() // with no list, there is nothing to offer
	for _, i := range interfaces {
		names = append(names, i.Name)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// An unparsedValue replaces every flag's value while a shell asks for completions. So a tab
// opens no file and looks up no name, and a flag that was given is offered again, as an array is.
type unparsedValue struct{}

func (unparsedValue) String() string   { return "false" }
func (unparsedValue) Set(string) error { return nil }
func (unparsedValue) Type() string     { return "stringArray" }

func stopParsingValues(root *cobra.Command) {
	for _, node := range append([]*cobra.Command{root}, root.Commands()...) {
		node.Flags().VisitAll(func(flag *pflag.Flag) { flag.Value = unparsedValue{} })
	}
}
