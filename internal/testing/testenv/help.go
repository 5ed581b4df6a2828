package testenv

import (
	"regexp"
	"strings"
	"testing"
)

// A Help is what the built program's --help says about one command.
type Help struct {
	Command  string // empty for the replay
	Flags    []Flag
	Examples string
}

// A Flag is one line of a Help.
type Flag struct {
	Name, Shorthand string
	TakesValue      bool
}

// Helps returns the help of the replay, and then of each subcommand.
func Helps(t testing.TB) []Help {
	t.Helper()
	ask := func(command string) string {
		return Run(t, Udpreplay(t, strings.Fields(command+" --help")...)).Expect(0).Stdout
	}
	helps := []Help{{}}
	_, commands, _ := strings.Cut(ask(""), "\nCommands:\n")
	commands, _, _ = strings.Cut(commands, "\n\n")
	for line := range strings.Lines(commands) {
		helps = append(helps, Help{Command: strings.Fields(line)[0]})
	}
	flagLine := regexp.MustCompile(`(?m)^  (?:-(\w), )?--(\S+)( \S)?`)
	for i := range helps {
		help := &helps[i]
		var flags string
		flags, help.Examples, _ = strings.Cut(ask(help.Command), "\nExamples:\n")
		for _, found := range flagLine.FindAllStringSubmatch(flags, -1) {
			help.Flags = append(help.Flags, Flag{found[2], found[1], found[3] != ""})
		}
	}
	return helps
}
