// Package servetest is the one suite for serve, copy and ping, which runs the
// built command over any transport.
package servetest

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// A Transport is what the suite runs over.
type Transport struct {
	Host  string   // an address of this host
	Flags []string // for both ends
	Mode  string   // that the summaries must report
	// Hardware, if set, makes what the processes of one test run on.
	Hardware func(testing.TB) Attach
}

// An Attach makes a command use some hardware, and returns it.
type Attach func(*exec.Cmd) *exec.Cmd

// Run runs every test of the suite, side by side, since much of their time is waiting.
func Run(t *testing.T, transport Transport) {
	for _, test := range slices.Concat(copyTests, faultTests, peerTests) {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			test.run(NewSite(t, transport))
		})
	}
}

type test struct {
	name string
	run  func(*Site)
}

// A Site is a folder of sources, and a root with at most one server.
type Site struct {
	*testing.T
	Transport
	Server *testenv.Process
	Attach Attach // for the processes that are started from now on

	sources, root string
	token, port   string
	serverID      int
}

// NewSite makes the folders and a token.
func NewSite(t *testing.T, transport Transport) *Site {
	s := &Site{T: t, Transport: transport, sources: t.TempDir(), root: t.TempDir(), token: filepath.Join(t.TempDir(), "token")}
	s.must(os.WriteFile(s.token, []byte("a token for the tests\n"), 0o600))
	if transport.Hardware != nil {
		s.Attach = transport.Hardware(t)
	}
	return s
}

func (s *Site) must(err error) {
	s.Helper()
	testenv.Must(s, err)
}

func (s *Site) command(name string, args ...string) *exec.Cmd {
	cmd := testenv.Udpreplay(s, slices.Concat([]string{name, "--json", "--token-file", s.token}, s.Flags, args)...)
	cmd.Dir = s.sources
	if s.Attach != nil {
		return s.Attach(cmd)
	}
	return cmd
}

func (s *Site) serveCommand(args ...string) *exec.Cmd {
	return s.command("serve", append([]string{"--listen", net.JoinHostPort(s.Host, "0"), "--root", s.root}, args...)...)
}

// Serve starts the server, and waits until it listens.
func (s *Site) Serve(args ...string) { s.start(s.serveCommand(args...)) }

func (s *Site) start(server *exec.Cmd) {
	s.Server = testenv.Start(s, server)
	s.serverID = server.Process.Pid
	running := s.Server
	s.Cleanup(func() { // a clean end shows that it can free all that it holds
		if !s.Failed() && server.Process.Signal(syscall.SIGTERM) == nil {
			running.Wait().Expect(0)
		}
	})
	s.port = regexp.MustCompile(`:(\d+), ready`).FindStringSubmatch(s.Server.Await(", ready"))[1]
}

// StartCopy takes a path on the server as its last argument.
func (s *Site) StartCopy(args ...string) *testenv.Process {
	return testenv.Start(s, s.copyCommand(args...))
}

func (s *Site) copyCommand(args ...string) *exec.Cmd {
	args = append([]string{"--port", s.port}, args...)
	args[len(args)-1] = net.JoinHostPort(s.Host, args[len(args)-1])
	return s.command("copy", args...)
}

// StartPing adds the server's address.
func (s *Site) StartPing(args ...string) *testenv.Process {
	return testenv.Start(s, s.command("ping", append([]string{"--port", s.port, s.Host}, args...)...))
}

func (s *Site) copy(args ...string) testenv.Result { return s.StartCopy(args...).Wait() }
func (s *Site) ping(args ...string) testenv.Result { return s.StartPing(args...).Wait() }

// Source writes a file whose bytes depend on its name and size.
func (s *Site) Source(name string, size int) []byte {
	var seed [32]byte
	copy(seed[:], name)
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(data) // it never fails
	s.must(os.WriteFile(filepath.Join(s.sources, name), data, 0o644))
	return data
}

// ExpectFile checks a file under the root.
func (s *Site) ExpectFile(path string, want []byte) {
	s.Helper()
	got, err := os.ReadFile(filepath.Join(s.root, path))
	s.must(err)
	if !bytes.Equal(got, want) {
		s.Fatalf("the %d bytes of %s are not the %d that were wanted", len(got), path, len(want))
	}
}

// expectEntries checks all that a folder holds, hidden files too.
func (s *Site) expectEntries(folder string, want ...string) {
	s.Helper()
	entries, err := os.ReadDir(folder)
	s.must(err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	slices.Sort(want)
	if !slices.Equal(got, want) {
		s.Fatalf("%s holds %q, want %q", folder, got, want)
	}
}

func partialOf(name string) string { return "." + name + ".udpreplay-part1" }

// awaitPartial waits until a copy has brought at least size bytes, or has ended.
func (s *Site) awaitPartial(name string, size int) {
	s.Helper()
	s.eventually("a partial file of "+name, func() bool {
		info, err := os.Stat(filepath.Join(s.root, partialOf(name)))
		_, finalErr := os.Stat(filepath.Join(s.root, name))
		return err == nil && info.Size() >= int64(size) || finalErr == nil
	})
}

func (s *Site) eventually(what string, done func() bool) {
	s.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("waited in vain for %s", what)
		}
	}
}

// A Line has the keys of all three commands' JSON.
type Line struct {
	Type, Path, File, Backend, Clock, XXH128              string
	Files, Failed, Bytes                                  int
	Packets, Replies, Timeouts, Pending, Unsent, Sequence int
	Seconds                                               float64

	SentBytes    int           `json:"sent_bytes"`
	ResumedBytes int           `json:"resumed_bytes"`
	TimedOut     bool          `json:"timed_out"`
	RoundTrip    time.Duration `json:"rtt_ns"`
	Turnaround   time.Duration `json:"turnaround_ns"`
	Min          time.Duration `json:"rtt_min_ns"`
	Median       time.Duration `json:"rtt_median_ns"`
	P99          time.Duration `json:"rtt_p99_ns"`
	Max          time.Duration `json:"rtt_max_ns"`
}

// Lines decodes stdout, and checks that a client used the right transport.
func (s *Site) Lines(result testenv.Result) (items []Line, summary Line) {
	s.Helper()
	for text := range strings.Lines(result.Stdout) {
		var line Line
		s.must(json.Unmarshal([]byte(text), &line))
		items = append(items, line)
	}
	result.Summary(&summary)
	if summary.Backend != "" && summary.Backend != s.Mode {
		s.Fatalf("the back end is %s, want %s:\n%s", summary.Backend, s.Mode, result.Stderr)
	}
	items = items[:len(items)-1]
	for _, item := range items {
		if item.Type != "file" && item.Type != "sample" || summary.Type != "summary" {
			s.Fatalf("a line has the type %q, and the last %q", item.Type, summary.Type)
		}
	}
	return items, summary
}
