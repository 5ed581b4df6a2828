package main

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestManPageRendersEveryFlag(t *testing.T) {
	groff := exec.Command(testenv.Program(t, "groff", "groff-base"), "-k", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n")
	groff.Stdin = strings.NewReader(manPage(time.Unix(0, 0)))
	rendered := testenv.Run(t, groff).Expect(0)
	if rendered.Stderr != "" {
		t.Error(rendered.Stderr)
	}
	text := strings.Join(strings.Fields(rendered.Stdout), " ")
	for _, p := range pages() {
		wanted := append([]string{p.usage()}, p.examples...)
		for _, o := range p.options() {
			wanted = append(wanted, o.synopsis()+" "+o.usage)
		}
		for _, part := range wanted {
			if !strings.Contains(text, strings.Join(strings.Fields(part), " ")) {
				t.Errorf("the page lacks %q", part)
			}
		}
	}
}
