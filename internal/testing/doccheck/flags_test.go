package doccheck

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

var (
	// quoted also takes a command substitution, whose flags are another program's.
	quoted = regexp.MustCompile(`"[^"\n]*"|\$\([^()\n]*\)`)
	// invocation runs from the program's name to the end of that command.
	invocation = regexp.MustCompile(`(?m)(?:^|[\s('])(\S*/)?udpreplay[ \t]+((?:'[^'\n]*'|[^'|;&#)\n])*)`)
	word       = regexp.MustCompile(`(?:'[^']*'|[^\s\[\]])+`)
)

// unknownFlags lists the flags that text gives to a command that lacks them.
func unknownFlags(helps []testenv.Help, text string) (unknown []string) {
	for _, found := range invocation.FindAllStringSubmatch(quoted.ReplaceAllString(joined(text), "VALUE"), -1) {
		words := word.FindAllString(found[2], -1)
		if len(words) == 0 || strings.HasSuffix(found[1], "cmd/") { // the Go package
			continue
		}
		help := helps[max(slices.IndexFunc(helps, func(h testenv.Help) bool { return h.Command == words[0] }), 0)]
		for i := 0; i < len(words) && words[i] != "--"; i++ {
			name, _, hasValue := strings.Cut(words[i], "=")
			if len(name) < 2 || name[0] != '-' {
				continue
			}
			if name[1] != '-' {
				name, hasValue = name[:2], len(words[i]) > 2
			}
			at := slices.IndexFunc(help.Flags, func(f testenv.Flag) bool { return name == "--"+f.Name || name == "-"+f.Shorthand })
			if at < 0 {
				unknown = append(unknown, strings.TrimSpace(help.Command+" "+name))
			} else if help.Flags[at].TakesValue && !hasValue {
				i++
			}
		}
	}
	return unknown
}

func TestFlagsExist(t *testing.T) {
	helps := testenv.Helps(t)
	for _, p := range pages(t) {
		for _, b := range p.blocks {
			if unknown := unknownFlags(helps, b.text); len(unknown) > 0 && !b.marked("foreign") {
				t.Errorf("%s:%d: udpreplay has no %s", p.name, b.line, strings.Join(unknown, ", "))
			}
		}
	}
	for _, help := range helps {
		if unknown := unknownFlags(helps, help.Examples); len(unknown) > 0 {
			t.Errorf("an example in the help: udpreplay has no %s", strings.Join(unknown, ", "))
		}
	}
}

func TestFlagsInProseExist(t *testing.T) {
	var known []string
	for _, help := range testenv.Helps(t) {
		for _, f := range help.Flags {
			known = append(known, f.Name)
		}
	}
	for _, p := range pages(t) {
		for _, found := range regexp.MustCompile("[^\\w`]`--([a-z-]+)").FindAllStringSubmatch(p.prose, -1) {
			if !slices.Contains(known, found[1]) && filepath.Base(p.name) != "migrating.md" { // that has other programs' flags
				t.Errorf("%s: no command has --%s", p.name, found[1])
			}
		}
	}
}

func TestUnknownFlagsAreFound(t *testing.T) {
	got := unknownFlags(testenv.Helps(t), `
		sudo ./udpreplay --pps=1 -i eth2 --write '-a -b' \
			--typo x.pcap | jq -r . # --remark
		udpreplay recv --pps 1 -s 2 & ssh far 'udpreplay info --far'
		go test ./cmd/udpreplay -run X
		udpreplay: ready --not-a-command`)
	if want := []string{"--typo", "recv --pps", "recv -s", "info --far"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
