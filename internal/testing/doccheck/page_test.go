package doccheck

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A page is a Markdown file.
type page struct {
	name   string // from the top of the checkout
	prose  string // all that is outside code blocks
	blocks []block
}

// A block is fenced code.
type block struct {
	line int
	mark []string // the words of the comment before it
	text string
}

func (b block) marked(word string) bool { return len(b.mark) > 0 && b.mark[0] == word }

func pages(t *testing.T) (pages []page) {
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		paths, err := filepath.Glob(filepath.Join(testenv.Root(), pattern))
		testenv.Must(t, err)
		for _, path := range paths {
			name, err := filepath.Rel(testenv.Root(), path)
			testenv.Must(t, err)
			pages = append(pages, readPage(t, name))
		}
	}
	if len(pages) == 0 {
		t.Fatal("found no page")
	}
	return pages
}

func readPage(t *testing.T, name string) page {
	text, err := os.ReadFile(filepath.Join(testenv.Root(), name))
	testenv.Must(t, err)
	return parsePage(name, string(text))
}

var comment = regexp.MustCompile(`^<!--(.*)-->$`)

func parsePage(name, text string) page {
	p := page{name: name}
	var open *block
	var mark []string
	for i, line := range strings.Split(text, "\n") {
		bare := strings.TrimSpace(line)
		switch fence := strings.HasPrefix(bare, "```"); {
		case fence && open == nil:
			open, mark = &block{line: i + 1, mark: mark}, nil
		case fence:
			p.blocks, open = append(p.blocks, *open), nil
		case open != nil:
			open.text += line + "\n"
		case bare != "":
			p.prose, mark = p.prose+line+"\n", nil
			if found := comment.FindStringSubmatch(bare); found != nil {
				mark = strings.Fields(found[1])
			}
		}
	}
	return p
}

// joined undoes the backslashes that continue lines.
func joined(text string) string { return strings.ReplaceAll(text, "\\\n", " ") }
