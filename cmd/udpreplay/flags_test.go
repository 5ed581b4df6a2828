package main

import (
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// A page is a command with its flags.
type page struct {
	*command
	groups []flagGroup
}

func pages() (pages []page) {
	for _, cmd := range allCommands() {
		flags, _ := cmd.flags(new(console))
		pages = append(pages, page{cmd, flags.groups})
	}
	return pages
}

func (p page) options() (options []option) {
	for _, group := range p.groups {
		options = append(options, group.options()...)
	}
	return options
}

func TestHelpShowsEveryFlagInOneColumn(t *testing.T) {
	for _, cmd := range allCommands() {
		flags, _ := cmd.flags(new(console))
		help := cmd.helpText(flags, true)
		columns := map[int]bool{}
		for _, group := range flags.groups {
			for _, o := range group.options() {
				_, rest, found := strings.Cut(help, "\n  "+o.synopsis()+"  ")
				if !found || o.placeholder != "" && o.placeholder == strings.ToLower(o.placeholder) {
					t.Errorf("%s: %q is missing, or its usage names no `PLACEHOLDER`", cmd.title(), o.synopsis())
				}
				columns[len(o.synopsis())+len(rest)-len(strings.TrimLeft(rest, " "))] = true
			}
		}
		if len(columns) != 1 || strings.Contains(help, "true|false") {
			t.Errorf("%s: the flags are not aligned and plain:\n%s", cmd.title(), help)
		}
	}
}

func TestShortHelpFitsAScreen(t *testing.T) {
	for _, p := range pages() {
		ask := func(flag string) string {
			return testenv.Run(t, testenv.Udpreplay(t, strings.Fields(p.name+" "+flag)...)).Expect(0).Stdout
		}
		short, long := ask("-h"), ask("--help")
		if lines := strings.Count(short, "\n"); lines > 35 || !strings.Contains(short, p.examples[0]) {
			t.Errorf("%s -h has %d lines, or no example:\n%s", p.title(), lines, short)
		}
		for _, name := range p.common {
			if !strings.Contains(short, " --"+name+" ") {
				t.Errorf("%s -h lacks --%s", p.title(), name)
			}
		}
		for _, o := range p.options() {
			if !strings.Contains(long, "\n  "+o.synopsis()+" ") {
				t.Errorf("%s --help lacks --%s", p.title(), o.name)
			}
		}
	}
}

func TestHangingWrapsBelowItsStart(t *testing.T) {
	fits := strings.Repeat("x", helpWidth-len("lead: a "))
	if got, want := hanging("lead: ", "a "+fits+" b"), "lead: a "+fits+"\n      b\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestARampsShareAboveOneNeedsItsPercentSign(t *testing.T) {
	if points, err := parseRamp("0s:0.5,1s:150%"); err != nil || points[0].Factor != 0.5 || points[1].Factor != 1.5 {
		t.Errorf("%v, %v", points, err)
	}
	if points, err := parseRamp("0s:50,1s:100%"); err == nil {
		t.Errorf("it gives %v", points)
	}
}
