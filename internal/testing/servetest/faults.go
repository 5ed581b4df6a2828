package servetest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

var faultTests = []test{
	{"either end is killed", eitherEndIsKilled},
	{"signals end cleanly", signalsEndCleanly},
	{"two copies to one path", twoCopiesToOnePath},
	{"source changes", sourceChanges},
	{"disk is full", diskIsFull},
}

// startHeldCopy starts to copy a file of 1 MiB, and stops the process part of the
// way. SIGCONT lets it go on.
func (s *Site) startHeldCopy(name string, args ...string) *testenv.Process {
	held := s.StartCopy(append(args, "--mbps", "6", name, "")...)
	s.awaitPartial(name, 1)
	held.Signal(syscall.SIGSTOP)
	return held
}

func eitherEndIsKilled(s *Site) {
	const size = 8 * chunk
	s.Serve()
	for _, victim := range []string{"client", "server"} {
		for _, after := range []int{0, size / 2, size} {
			name := fmt.Sprint(victim, after)
			data := s.Source(name, size)
			command := s.copyCommand("--remove-source", "--mbps", "100", name, "")
			client := testenv.Start(s, command)
			s.awaitPartial(name, after)
			if victim == "client" {
				_ = command.Process.Kill() // it may have finished
				client.Wait()
			} else {
				s.Server.Signal(syscall.SIGKILL)
				if result := client.Wait(); result.Status != 0 {
					result.Expect(1, "the peer has gone")
				}
				s.Server.Wait()
				s.Serve()
			}
			if _, err := os.Stat(filepath.Join(s.root, name)); !errors.Is(err, fs.ErrNotExist) {
				s.ExpectFile(name, data)
				continue
			}
			// The source must still be there, and what had arrived is not sent again.
			files, _ := s.Lines(s.copy("--resume", "--force", name, "").Expect(0))
			if files[0].ResumedBytes < after && victim == "server" {
				s.Errorf("%s resumed from %d", name, files[0].ResumedBytes)
			}
			s.ExpectFile(name, data)
		}
	}
}

func signalsEndCleanly(s *Site) {
	s.Source("a", 1<<20)
	s.Serve()
	client := s.StartCopy("--mbps", "0.1", "a", "")
	s.awaitPartial("a", 1)
	client.Signal(syscall.SIGINT)
	if _, summary := s.Lines(client.Wait().Expect(130)); summary.Files != 0 || summary.SentBytes == 0 {
		s.Errorf("the summary is %+v", summary)
	}

	client = s.StartCopy("--mbps", "0.1", "a", "b")
	s.awaitPartial("b", 1)
	s.Server.Signal(syscall.SIGTERM)
	s.Server.Wait().Expect(0)
	client.Wait().Expect(1, "the peer has gone", "--resume")
	s.expectEntries(s.root, partialOf("a"), partialOf("b"))
}

func twoCopiesToOnePath(s *Site) {
	first := s.Source("first", 1<<20)
	s.Source("second", 1<<20)
	s.Serve()
	held := s.startHeldCopy("first")
	s.copy("--force", "--resume", "second", "./first").Expect(1, "another copy is writing first")
	held.Signal(syscall.SIGCONT)
	held.Wait().Expect(0)
	s.ExpectFile("first", first)
}

func sourceChanges(s *Site) {
	s.Serve()
	for name, change := range map[string]func(*os.File) error{
		"rewritten": func(file *os.File) error { _, err := file.WriteAt([]byte("new"), 0); return err },
		"grown":     func(file *os.File) error { return file.Truncate(2 << 20) },
		"shrunk":    func(file *os.File) error { return file.Truncate(1 << 10) },
	} {
		s.Source(name, 1<<20)
		held := s.startHeldCopy(name, "--remove-source")
		file, err := os.OpenFile(filepath.Join(s.sources, name), os.O_WRONLY, 0)
		s.must(err)
		s.must(errors.Join(change(file), file.Close()))
		held.Signal(syscall.SIGCONT)
		held.Wait().Expect(1, "it changed while it was read")
	}
	s.expectEntries(s.root, partialOf("grown"), partialOf("rewritten"), partialOf("shrunk"))
	s.expectEntries(s.sources, "grown", "rewritten", "shrunk")
}

// serveOnSmallDisk gives the server a root of 2 MiB, in a mount namespace of its own.
func (s *Site) serveOnSmallDisk() {
	unshare := []string{testenv.Program(s, "unshare", "util-linux"), "--mount"}
	if os.Geteuid() != 0 {
		unshare = append(unshare, "--map-root-user")
	}
	unshare = append(unshare, "sh", "-c", `mount -t tmpfs -o size=2m tmpfs "$0" && exec "$@"`, s.root)
	if exec.Command(unshare[0], append(unshare[1:], "true")...).Run() != nil {
		testenv.Missing(s, "mount namespaces (root, or unprivileged user namespaces)")
	}
	server := s.serveCommand()
	server.Path, server.Args = unshare[0], append(unshare, server.Args...)
	s.start(server)
	s.root = fmt.Sprintf("/proc/%d/root%s", s.serverID, s.root)
}

func diskIsFull(s *Site) {
	s.Source("huge", 3<<20)
	data := s.Source("a", 1<<20)
	s.serveOnSmallDisk()
	refused := s.copy("huge", "").Expect(1, "no space for huge: it needs 3 MiB, and 2 MiB are free")
	if _, summary := s.Lines(refused); summary.SentBytes != 0 {
		s.Errorf("%d bytes were sent in vain", summary.SentBytes)
	}
	s.expectEntries(s.root)

	held := s.startHeldCopy("a", "--remove-source")
	filler := filepath.Join(s.root, "filler")
	if err := os.WriteFile(filler, make([]byte, 2<<20), 0o644); !errors.Is(err, syscall.ENOSPC) {
		s.Fatalf("the disk did not fill: %v", err)
	}
	held.Signal(syscall.SIGCONT)
	held.Wait().Expect(1, "no space left on device", "--resume")
	s.must(os.Remove(filler))
	s.expectEntries(s.root, partialOf("a"))
	if files, _ := s.Lines(s.copy("--resume", "a", "").Expect(0)); files[0].ResumedBytes == 0 {
		s.Error("nothing was resumed")
	}
	s.ExpectFile("a", data)
}
