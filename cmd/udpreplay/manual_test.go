package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestManPagesRenderEveryFlag(t *testing.T) {
	t.Parallel()
	groff, folder := testenv.Program(t, "groff", "groff-base"), t.TempDir()
	write := exec.Command("go", "run", "-tags", "manual", ".", folder)
	write.Env = append(write.Environ(), "CGO_ENABLED=0")
	testenv.Run(t, write).Expect(0)
	for _, p := range pages() {
		file := filepath.Join(folder, "man", strings.ReplaceAll(p.title(), " ", "-")+".1")
		rendered := testenv.Run(t, exec.Command(groff, "-k", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=400n", file)).Expect(0)
		if rendered.Stderr != "" {
			t.Error(rendered.Stderr)
		}
		wanted := append([]string{p.usage()}, p.examples...)
		for _, o := range p.options() {
			wanted = append(wanted, o.synopsis()+" "+o.usage)
		}
		text := strings.Join(strings.Fields(rendered.Stdout), " ")
		for _, part := range wanted {
			if !strings.Contains(text, strings.Join(strings.Fields(part), " ")) {
				t.Errorf("the page of %s lacks %q", p.title(), part)
			}
		}
	}
}
