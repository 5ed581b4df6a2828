package servetest

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// RunWithReleases checks that today's program works with each released one, as server
// and as client, and that it resumes the partial files of a released server.
func RunWithReleases(t *testing.T, transport Transport) {
	testenv.WithEachRelease(t, func(t *testing.T, released string) {
		for _, test := range []test{{"copy", sizesAndNames}, {"resume", resumeChecks}, {"ping", pingSizesAndBatches}, {"token", tokenIsNeeded}} {
			t.Run(test.name+" to an old server", func(t *testing.T) {
				s := NewSite(t, transport)
				s.serverProgram = released
				test.run(s)
			})
			t.Run(test.name+" from an old client", func(t *testing.T) {
				s := NewSite(t, transport)
				s.clientProgram = released
				test.run(s)
			})
		}
		t.Run("old partial file", func(t *testing.T) { resumesOldPartial(NewSite(t, transport), released) })
	})
}

func resumesOldPartial(s *Site, released string) {
	s.serverProgram, s.clientProgram = released, released
	data := s.Source("a", 1<<20)
	s.Serve()
	client := s.startHeldCopy("a")
	s.Server.Signal(syscall.SIGKILL)
	s.Server.Wait()
	client.Signal(syscall.SIGKILL)
	client.Wait()
	partial, err := os.Stat(filepath.Join(s.root, partialOf("a")))
	s.must(err)

	s.serverProgram, s.clientProgram = testenv.Binary(s), testenv.Binary(s)
	s.Serve()
	files, summary := s.Lines(s.copy("--resume", "a", "").Expect(0))
	if had := int(partial.Size()); files[0].ResumedBytes != had || summary.SentBytes != len(data)-had {
		s.Errorf("with %d bytes there, it resumed from %d and sent %d", had, files[0].ResumedBytes, summary.SentBytes)
	}
	s.ExpectFile("a", data)
	s.expectEntries(s.root, "a")
}
