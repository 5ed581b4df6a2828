package doccheck

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

var (
	link        = regexp.MustCompile(`(?m)(?:\]\(|\b(?:src|href)="|^\[[^\]]+\]: +)([^)"\s]+)`)
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// anchors names the headings as GitHub does.
func (p page) anchors() (anchors []string) {
	for _, found := range heading.FindAllStringSubmatch(p.prose, -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-"))
	}
	return anchors
}

func (p page) deadLinks(t *testing.T) (dead []string) {
	for _, found := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(p.prose, ""), -1) {
		file, anchor, _ := strings.Cut(found[1], "#")
		if strings.Contains(file, ":") {
			continue // a URL
		}
		name := filepath.Join(filepath.Dir(p.name), cmp.Or(file, filepath.Base(p.name)))
		_, err := os.Stat(filepath.Join(testenv.Root(), name))
		if err != nil || anchor != "" && filepath.Ext(name) == ".md" && !slices.Contains(readPage(t, name).anchors(), anchor) {
			dead = append(dead, found[1])
		}
	}
	return dead
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, p := range pages(t) {
		for _, target := range p.deadLinks(t) {
			t.Errorf("%s: the link to %s leads nowhere", p.name, target)
		}
	}
}

func TestDeadLinksAreFound(t *testing.T) {
	p := parsePage("docs/install.md",
		"[a](../go.mod) [b](gone.md) [c](#permissions) [d](install.md#gone) `[e](x)` [f](https://example.org) <img src=\"gone.svg\">")
	if got, want := p.deadLinks(t), []string{"gone.md", "install.md#gone", "gone.svg"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
