package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// releases are the commits whose handshake and stored files must keep working.
var releases = []string{"d46a086"}

// buildRelease builds the commit $1 as $2. Without that commit it leaves $2 empty.
const buildRelease = `set -e
git cat-file -e "$1^{commit}" 2>/dev/null || { : >"$2"; exit; }
mkdir "$2.source"
git archive "$1" | tar -x -C "$2.source"
cd "$2.source"
CGO_ENABLED=0 go build -trimpath -buildvcs=false -o "$2" ./cmd/udpreplay`

func releasedBinary(t testing.TB, commit string) string {
	return Built(t, "udpreplay-"+commit, func(path string) *exec.Cmd {
		build := exec.Command("sh", "-c", buildRelease, "sh", commit, path)
		build.Dir = Root()
		return build
	})
}

// BuildReleases builds them ahead, for a guest that has no compiler.
func BuildReleases(t testing.TB) {
	for _, commit := range releases {
		releasedBinary(t, commit)
	}
}

// WithEachRelease runs test with the path of each released udpreplay, built from the checkout's
// history. A source archive or shallow clone has none, and then even CI skips the test.
func WithEachRelease(t *testing.T, test func(t *testing.T, released string)) {
	for _, commit := range releases {
		t.Run(commit, func(t *testing.T) {
			path := releasedBinary(t, commit)
			info, err := os.Stat(path)
			Must(t, err)
			if info.Size() == 0 {
				skip(t, "git, and the commit "+commit+" in the checkout's history")
			}
			test(t, path)
		})
	}
}
