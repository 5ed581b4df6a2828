package promise

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// Each file in testdata lists what one release documented. New names need no line.
func TestPromiseIsKept(t *testing.T) {
	program := load(t)
	offered := slices.Concat(commandLines(t), jsonLines(t, program.command))
	for _, name := range []string{"replay", "receive", "pcap", "ibv"} {
		offered = append(offered, apiLines(program.imported(t, name))...)
	}
	releases, err := os.ReadDir("testdata")
	testenv.Must(t, err)
	for _, release := range releases {
		text, err := os.ReadFile(filepath.Join("testdata", release.Name()))
		testenv.Must(t, err)
		for line := range strings.SplitSeq(strings.TrimSpace(string(text)), "\n") {
			if !strings.HasPrefix(line, "#") && !slices.Contains(offered, line) {
				t.Errorf("testdata/%s: this is gone or changed: %s", release.Name(), line)
			}
		}
	}
}

func TestEveryJSONKeyIsDescribed(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "reference", "json.md"))
	testenv.Must(t, err)
	lines := strings.Join(jsonLines(t, load(t).command), "\n")
	keys := regexp.MustCompile(`(?m)^json (udpreplay[^:]*): \S*\.(\w+) `).FindAllStringSubmatch(lines, -1)
	if len(keys) == 0 {
		t.Fatal("found no JSON keys")
	}
	for _, found := range keys {
		if !strings.Contains(string(page), "`"+found[2]+"`") {
			t.Errorf("docs/reference/json.md lacks the key %s of %s", found[2], found[1])
		}
	}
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
