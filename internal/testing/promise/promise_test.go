package promise

import (
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

var add = flag.Bool("add", false, "add what is new to the listing")

const heading = `# What later releases keep: commands, flags, the Go API and JSON keys.
# "make promise" adds what is new. Never remove or change a line that was released.
# The word after a json line's command only tells its objects apart: it follows the Go type's name.
`

func TestMain(m *testing.M) { testenv.Main(m) }

func TestPromiseIsKept(t *testing.T) {
	program := load(t)
	offered := slices.Concat(commandLines(t), jsonLines(t, program.command))
	for _, name := range []string{"replay", "receive", "pcap", "ibv"} {
		offered = append(offered, apiLines(program.imported(t, name))...)
	}
	path := filepath.Join(testenv.Root(), "docs", "promise.txt")
	text, err := os.ReadFile(path)
	if !*add || !errors.Is(err, fs.ErrNotExist) {
		testenv.Must(t, err)
	}
	listed := slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool { return line == "" || line[0] == '#' })

	if broken := without(listed, offered); len(broken) > 0 {
		t.Errorf("docs/promise.txt promises these, and they are gone or changed:\n%s", strings.Join(broken, "\n"))
	}
	switch fresh := without(offered, listed); {
	case *add && !t.Failed():
		testenv.Must(t, os.WriteFile(path, []byte(heading+strings.Join(without(offered, nil), "\n")+"\n"), 0o644))
	case len(fresh) > 0:
		t.Errorf("these are not in docs/promise.txt; if they are to stay for good, run `make promise`:\n%s", strings.Join(fresh, "\n"))
	}
}

// without sorts the lines that others lack.
func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(lines))), func(line string) bool { return slices.Contains(others, line) })
}

func title(command string) string { return strings.TrimSpace("udpreplay " + command) }

// commandLines gives a shorthand a line of its own, so that one can be added later.
func commandLines(t *testing.T) (lines []string) {
	for _, help := range testenv.Helps(t) {
		lines = append(lines, "command "+title(help.Command))
		for _, f := range help.Flags {
			line := "flag " + title(help.Command) + ": --" + f.Name
			if f.Shorthand != "" {
				lines = append(lines, line+" is also -"+f.Shorthand)
			}
			if f.TakesValue {
				line += " VALUE"
			}
			lines = append(lines, line)
		}
	}
	return lines
}
