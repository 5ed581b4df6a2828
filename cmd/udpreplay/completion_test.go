package main

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// typeAndTab starts the shell $1 on a terminal and runs $2 in it. Then it types
// each further argument and a tab, and has the shell print the line that it made.
const typeAndTab = `
zmodload zsh/zpty
zpty shell $1
zpty -w shell "$2"'; . ./record; echo SET$((1+1))'
zpty -r shell seen '*SET2*'
for typed in "${@:3}"; do
	zpty -w shell "$typed"$'\t'
	zpty -r shell seen '*RAN2*'
done
zpty -d shell
cat lines
`

// standIn replaces the program, except when the shell asks it for completions.
const standIn = `udpreplay() {
	if [ "$1" = __complete ]; then command udpreplay "$@"; else echo "udpreplay $*" >>lines; echo RAN$((1+1)); fi
}`

func TestEveryChoiceIsOfferedAndAccepted(t *testing.T) {
	unused := maps.Clone(choices)
	for _, p := range pages() {
		for _, o := range p.options() {
			flags, _ := p.flags(new(console))
			for _, word := range choicesOf(flags.all.Lookup(o.name)) {
				delete(unused, "--"+o.name)
				if err := flags.all.Set(o.name, word); err != nil {
					t.Errorf("%s: %v", p.title(), err)
				}
			}
		}
	}
	if len(unused) > 0 {
		t.Errorf("no flag has the choices %v", unused)
	}
}

func TestCompletionInRealShells(t *testing.T) {
	t.Parallel()
	var typed, want []string
	for line, completed := range map[string]string{
		"one":                "one.pcap",
		"--fault x --faul":   "--fault x --fault",
		"doc":                "doctor",
		"--use-t":            "--use-timestamps",
		"--pps 1 one":        "--pps 1 one.pcap",
		"--pps one":          "--pps one",
		"--mode x":           "--mode xdp",
		"--mode=x":           "--mode=xdp",
		"--advance cod":      "--advance codif",
		"--quiet doc":        "--quiet doc",
		"info one":           "info one.pcap",
		"info --use-t":       "info --use-t",
		"recv --mode xd":     "recv --mode xd",
		"recv --seque":       "recv --sequence",
		"recv --expect one":  "recv --expect one.pcap",
		"recv 8888 --seque":  "recv 8888 --sequence",
		"recv one":           "recv one",
		"doctor --json -i l": "doctor --json -i lo",
	} {
		typed, want = append(typed, "udpreplay "+line), append(want, "udpreplay "+completed)
	}
	onTerminal := func(t *testing.T, shell, setUp string) *exec.Cmd {
		return exec.Command(testenv.Program(t, "zsh", "zsh"), append([]string{"-fc", typeAndTab, "zsh", shell, setUp}, typed...)...)
	}
	for name, start := range map[string]func(t *testing.T) *exec.Cmd{
		"bash": func(t *testing.T) *exec.Cmd {
			const library = "/usr/share/bash-completion/bash_completion"
			if _, err := os.Stat(library); err != nil {
				testenv.Missing(t, "package bash-completion")
			}
			return onTerminal(t, testenv.Program(t, "bash", "bash")+" --norc", ". "+library+"; . ./_udpreplay")
		},
		"zsh": func(t *testing.T) *exec.Cmd {
			return onTerminal(t, "zsh -f", "fpath=($PWD $fpath); autoload compinit; compinit -u -D")
		},
		"fish": func(t *testing.T) *exec.Cmd {
			// It also offers words that only hold what was typed; those are left out.
			const first = `source _udpreplay
				for typed in $argv
					set word (string split ' ' -- $typed)[-1]
					set offers (complete -C $typed | string split -f1 \t | string match -- "$word*") $word
					string replace -r -- '\S+$' $offers[1] $typed
				end`
			return exec.Command(testenv.Program(t, "fish", "fish"), append([]string{"-c", first}, typed...)...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			shell := start(t)
			script := testenv.Run(t, testenv.Udpreplay(t, "completion", name)).Expect(0).Stdout
			shell.Dir = t.TempDir()
			shell.Env = []string{"HOME=" + shell.Dir, "PATH=" + filepath.Dir(testenv.Binary(t)) + ":" + os.Getenv("PATH"), "TERM=vt100"}
			for file, text := range map[string]string{"_udpreplay": script, "record": standIn, "one.pcap": ""} {
				testenv.Must(t, os.WriteFile(filepath.Join(shell.Dir, file), []byte(text), 0o644))
			}
			result := testenv.Run(t, shell).Expect(0)
			if diff := cmp.Diff(want, strings.Split(strings.TrimSpace(result.Stdout), "\n")); diff != "" {
				t.Error(diff, result.Stderr)
			}
		})
	}
}
