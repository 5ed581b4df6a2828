package doccheck

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// promisedKey finds the last name in each JSON path of docs/promise.txt, which is generated from the code.
var promisedKey = regexp.MustCompile(`(?m)^json (udpreplay[^:]*): \w+ \S*\.(\w+) `)

func TestEveryJSONKeyIsDescribed(t *testing.T) {
	promise, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "promise.txt"))
	testenv.Must(t, err)
	keys := promisedKey.FindAllStringSubmatch(string(promise), -1)
	if len(keys) == 0 {
		t.Fatal("docs/promise.txt has no JSON keys")
	}
	prose := readPage(t, "docs/reference/json.md").prose
	for _, found := range keys {
		if !strings.Contains(prose, "`"+found[2]+"`") {
			t.Errorf("docs/reference/json.md lacks the key %s of %s", found[2], found[1])
		}
	}
}
