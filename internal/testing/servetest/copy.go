package servetest

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/zeebo/xxh3"
)

const chunk = 256 << 10 // the most data in one message

var copyTests = []test{
	{"sizes and names", sizesAndNames},
	{"permissions carry over", permissionsCarryOver},
	{"paths read as in scp", pathsAsInScp},
	{"nothing leaves the root", nothingLeavesTheRoot},
	{"replacing needs force", replacingNeedsForce},
	{"resume checks the partial file", resumeChecks},
	{"resume passes over finished files", resumeKeepsFinished},
	{"source is removed only when safe", removeSource},
	{"rate is capped", rateIsCapped},
}

func sizesAndNames(s *Site) {
	names := []string{"empty", "one byte", "café Ångström 観測.pcap", "line\nbreak\x1b[2J", strings.Repeat("n", 255), "many windows"}
	sizes := []int{0, 1, chunk - 1, chunk, chunk + 1, 30*chunk + 17}
	var contents [][]byte
	for i, name := range names {
		contents = append(contents, s.Source(name, sizes[i]))
	}
	s.Serve()
	sent, summary := s.Lines(s.copy(append(names, "")...).Expect(0))
	s.Server.Signal(syscall.SIGINT)
	stored, served := s.Lines(s.Server.Wait().Expect(0))

	total := 0
	for i, name := range names {
		s.ExpectFile(name, contents[i])
		digest := fmt.Sprintf("%x", xxh3.Hash128(contents[i]).Bytes())
		for _, line := range []Line{sent[i], stored[i]} {
			if line.Path != name || line.Bytes != sizes[i] || line.XXH128 != digest {
				s.Errorf("%q is reported as %+v", name, line)
			}
		}
		if stored[i].File != filepath.Join(s.root, name) {
			s.Errorf("%q is said to be at %q", name, stored[i].File)
		}
		total += sizes[i]
	}
	if summary.Files != len(names) || summary.SentBytes != total || served.Files != len(names) || served.Bytes != total {
		s.Errorf("the summaries are %+v and %+v", summary, served)
	}
	s.expectEntries(s.root, names...)
}

func permissionsCarryOver(s *Site) {
	for name, mode := range map[string]os.FileMode{"private": 0o600, "public": 0o644, "fresh": 0o644} {
		s.Source(name, 1)
		s.must(os.Chmod(filepath.Join(s.sources, name), mode))
	}
	s.must(os.WriteFile(filepath.Join(s.root, partialOf("private")), []byte("of a public file"), 0o644))
	s.must(os.WriteFile(filepath.Join(s.root, partialOf("public")), []byte("of a private file"), 0o600))
	s.Serve()
	s.copy("private", "public", "fresh", "").Expect(0)
	if info, err := os.Stat(filepath.Join(s.root, "private")); err != nil || info.Mode() != 0o600 {
		s.Errorf("a private file became %v, %v", info, err)
	}
	fresh, err := os.Stat(filepath.Join(s.root, "fresh"))
	s.must(err)
	if info, err := os.Stat(filepath.Join(s.root, "public")); err != nil || info.Mode() != fresh.Mode() {
		s.Errorf("over a private partial file, a file of mode %v became %v, %v", fresh.Mode(), info, err)
	}
}

func pathsAsInScp(s *Site) {
	a, b := s.Source("a", 10), s.Source("b", 20)
	s.Serve()
	s.copy("a", "renamed").Expect(0)
	s.ExpectFile("renamed", a)
	s.copy("a", "new/").Expect(1, "there is no folder new (--parents makes it)")
	s.copy("a", "new/.").Expect(1, "there is no folder new")
	s.copy("a", "b", "new").Expect(1, "2 of 2 files failed")
	s.copy("--parents", "a", "b", "new/deeper").Expect(0)
	s.ExpectFile("new/deeper/b", b)
	s.must(os.Mkdir(filepath.Join(s.sources, "folder"), 0o755))
	s.copy("a", "folder", "absent", "b", "new").Expect(1, "folder: not a regular file", "2 of 4 files failed")
	s.ExpectFile("new/a", a)
	s.ExpectFile("new/b", b)
	s.copy("--parents", "b", "other/c").Expect(0)
	s.ExpectFile("other/c", b)
	s.copy("--force", "b", "renamed/").Expect(1, "not a directory")
	s.copy("a", partialOf("x")).Expect(1, "named like a partial file")
	s.expectEntries(s.root, "new", "other", "renamed")
}

func nothingLeavesTheRoot(s *Site) {
	data, outside := s.Source("a", 10), s.TempDir()
	victim := filepath.Join(outside, "victim")
	s.must(os.WriteFile(victim, []byte("untouched"), 0o644))
	s.must(os.Symlink(outside, filepath.Join(s.root, "absolute")))
	s.must(os.Symlink("../"+filepath.Base(outside), filepath.Join(s.root, "relative")))
	s.must(os.Symlink(victim, filepath.Join(s.root, "link")))
	s.must(os.Symlink(victim, filepath.Join(s.root, partialOf("soft"))))
	s.must(os.Link(victim, filepath.Join(s.root, partialOf("hard"))))
	s.Serve()
	for _, path := range []string{"../" + filepath.Base(outside) + "/",
		"x/../../y", victim, "absolute/", "relative/new/a", "link", "soft"} {
		s.copy("--force", "--parents", "a", path).Expect(1, "on the server")
	}
	s.copy("a", "hard").Expect(0)
	s.ExpectFile("hard", data)
	s.expectEntries(outside, "victim")
	s.ExpectFile("link", []byte("untouched"))
}

func replacingNeedsForce(s *Site) {
	a, b := s.Source("a", 10), s.Source("b", 20)
	s.must(os.WriteFile(filepath.Join(s.root, "a"), []byte("old"), 0o644))
	s.Serve()
	if _, summary := s.Lines(s.copy("a", "b", "").Expect(1, "a exists (--force replaces it)")); summary.Files != 1 || summary.Failed != 1 {
		s.Errorf("the summary is %+v", summary)
	}
	s.ExpectFile("a", []byte("old"))
	s.ExpectFile("b", b)
	s.copy("--force", "a", "").Expect(0)
	s.ExpectFile("a", a)
	s.expectEntries(s.root, "a", "b")

	// The name may also be taken while the copy runs.
	s.Source("late", 1<<20)
	slow := s.startHeldCopy("late")
	s.must(os.WriteFile(filepath.Join(s.root, "late"), []byte("first"), 0o644))
	slow.Signal(syscall.SIGCONT)
	slow.Wait().Expect(1, "late exists")
	s.ExpectFile("late", []byte("first"))
}

func resumeChecks(s *Site) {
	data := s.Source("a", 3*chunk)
	damaged := slices.Clone(data[:2*chunk])
	damaged[chunk] ^= 1
	s.Serve()
	for _, c := range []struct {
		partial []byte
		flag    string
		resumed int
	}{
		{data[:chunk+5], "--resume", chunk + 5},
		{data, "--resume", len(data)},
		{bytes.Repeat(data, 2), "--resume", len(data)},
		{damaged, "--resume", 0},
		{nil, "--resume", 0},
		{bytes.Repeat(data, 2), "--resume=false", 0},
	} {
		s.must(os.WriteFile(filepath.Join(s.root, partialOf("a")), c.partial, 0o644))
		result := s.copy(c.flag, "--force", "a", "").Expect(0)
		files, summary := s.Lines(result)
		if files[0].ResumedBytes != c.resumed || summary.SentBytes != len(data)-c.resumed ||
			strings.Contains(result.Stderr, "differ") != bytes.Equal(c.partial, damaged) {
			s.Errorf("%s with %d bytes there:\n%s%s", c.flag, len(c.partial), result.Stdout, result.Stderr)
		}
		s.ExpectFile("a", data)
		s.expectEntries(s.root, "a")
	}
}

func resumeKeepsFinished(s *Site) {
	done, rest := s.Source("done", chunk+1), s.Source("rest", 10)
	s.Source("other", 5)
	s.must(os.WriteFile(filepath.Join(s.root, "done"), done, 0o644))
	s.must(os.WriteFile(filepath.Join(s.root, "other"), []byte("12345"), 0o644))
	s.Serve()
	files, summary := s.Lines(s.copy("--resume", "done", "other", "rest", "").Expect(1, "other exists", "1 of 3 files failed"))
	if len(files) != 2 || files[0].ResumedBytes != len(done) || summary.SentBytes != len(rest) {
		s.Errorf("%+v, and %+v", files, summary)
	}
	s.copy("--resume", "--remove-source", filepath.Join(s.root, "done"), "").Expect(1, "done exists")
	s.ExpectFile("done", done)
	s.ExpectFile("other", []byte("12345"))
	s.expectEntries(s.root, "done", "other", "rest")
}

func removeSource(s *Site) {
	moved := s.Source("moved", chunk)
	s.Source("refused", 1)
	s.must(os.WriteFile(filepath.Join(s.root, "refused"), nil, 0o644))
	s.Serve()
	s.copy("--remove-source", "moved", "refused", "").Expect(1, "refused exists")
	s.expectEntries(s.sources, "refused")
	s.copy("--remove-source", "--force", filepath.Join(s.root, "moved"), "").Expect(1, "copied, but not removed")
	s.ExpectFile("moved", moved)
}

func rateIsCapped(s *Site) {
	data := s.Source("a", 250_000)
	s.Serve()
	if _, summary := s.Lines(s.copy("--mbps", "8", "a", "").Expect(0)); summary.Seconds < 0.249 {
		s.Errorf("2 Mbit took %v s at 8 Mbit/s", summary.Seconds)
	}
	s.ExpectFile("a", data)
}
