package servetest

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

var peerTests = []test{
	{"ping sizes and batches", pingSizesAndBatches},
	{"ping a stalled server", pingStalledServer},
	{"several peers at once", severalPeers},
	{"peers are limited", peersAreLimited},
	{"token is needed", tokenIsNeeded},
	{"no root means only pings", onlyPings},
}

// ExpectAllAnswered pings, checks the summary against the samples, and returns both.
func (s *Site) ExpectAllAnswered(count int, args ...string) ([]Line, Line) {
	s.Helper()
	args = append([]string{"--count", strconv.Itoa(count), "--interval", "0", "--timeout", "1m"}, args...)
	samples, summary := s.Lines(s.ping(args...).Expect(0))
	if summary.Packets != count || summary.Replies != count || summary.Timeouts != 0 || len(samples) != count {
		s.Fatalf("%v: %d samples, and %+v", args, len(samples), summary)
	}
	var trips []time.Duration
	for i, sample := range samples {
		if sample.Sequence != i+1 || sample.RoundTrip <= 0 || sample.Turnaround <= 0 ||
			(sample.RoundTrip+sample.Turnaround).Seconds() > summary.Seconds {
			s.Fatalf("%v: sample %d is %+v, in a run of %v s", args, i+1, sample, summary.Seconds)
		}
		trips = append(trips, sample.RoundTrip)
	}
	slices.Sort(trips)
	if summary.Min != trips[0] || summary.Median != trips[(count-1)/2] || summary.P99 != trips[count-1-count/100] ||
		summary.Max != trips[count-1] {
		s.Fatalf("%v: %+v does not sum up %v", args, summary, trips)
	}
	return samples, summary
}

func pingSizesAndBatches(s *Site) {
	s.Serve()
	s.ExpectAllAnswered(600, "--size", "16")
	s.ExpectAllAnswered(100, "--size", "9000", "--batch", "7")
	s.ExpectAllAnswered(3, "--size", "1MiB")
	s.ExpectAllAnswered(1100, "--batch", "1024")
	s.ExpectAllAnswered(600, "--interval", "1us", "--batch", "100")
	if _, summary := s.ExpectAllAnswered(6, "--interval", "50ms", "--batch", "2"); summary.Seconds < 0.1 {
		s.Errorf("three batches took %v s", summary.Seconds)
	}
}

func pingStalledServer(s *Site) {
	s.Serve()
	client := s.StartPing("--count", "0", "--interval", "10ms", "--timeout", "200ms")
	client.Await(`"timed_out":false`)
	s.Server.Signal(syscall.SIGSTOP)
	client.Await(`"timed_out":true`)
	s.Server.Signal(syscall.SIGCONT)
	recovered := regexp.MustCompile(`(?s)"timed_out":true.*"timed_out":false`)
	s.eventually("a reply after the stall", func() bool { return recovered.MatchString(client.Await("")) })
	client.Signal(syscall.SIGINT)
	samples, summary := s.Lines(client.Wait().Expect(0))
	timeouts := len(slices.DeleteFunc(slices.Clone(samples), func(sample Line) bool { return !sample.TimedOut }))
	if summary.Timeouts != timeouts || summary.Replies != len(samples)-timeouts || summary.Packets != len(samples)+summary.Pending ||
		summary.Max > 200*time.Millisecond {
		s.Errorf("%d samples with %d timeouts, and %+v", len(samples), timeouts, summary)
	}

	client = s.StartPing("--count", "0", "--interval", "10ms")
	client.Await(`"timed_out":false`)
	s.Server.Signal(syscall.SIGKILL)
	s.Server.Wait()
	if _, summary := s.Lines(client.Wait().Expect(1, "the peer has gone")); summary.Replies == 0 {
		s.Errorf("the summary is %+v", summary)
	}
}

// serverHoldings are the server's sockets, RDMA devices, stored files and pinned memory.
func (s *Site) serverHoldings() string {
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", s.serverID))
	s.must(err)
	files = slices.DeleteFunc(files, func(file string) bool {
		target, _ := os.Readlink(file) // it may have been closed
		return !strings.HasPrefix(target, "socket:") && !strings.HasPrefix(target, s.root) && !strings.Contains(target, "infiniband")
	})
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.serverID))
	s.must(err)
	return fmt.Sprintf("%d files, %s", len(files), regexp.MustCompile(`VmPin:.*`).Find(status))
}

func severalPeers(s *Site) {
	s.Serve()
	idle := s.serverHoldings()
	s.Source("stuck", 1<<20)
	stuck := s.startHeldCopy("stuck")
	var strays []net.Conn
	for _, text := range []string{"", "UDPR", "GET / HTTP/1.0\r\n\r\n"} {
		stray, err := net.Dial("tcp", net.JoinHostPort(s.Host, s.port))
		s.must(err)
		_, err = stray.Write([]byte(text))
		s.must(err)
		strays = append(strays, stray)
	}

	var clients []*testenv.Process
	contents := map[string][]byte{}
	for _, name := range []string{"a", "b", "c"} {
		contents[name] = s.Source(name, 20*chunk)
	}
	for name := range contents {
		clients = append(clients, s.StartCopy(name, ""))
	}
	s.ExpectAllAnswered(50)
	for _, client := range clients {
		s.Lines(client.Wait().Expect(0))
	}
	for name, data := range contents {
		s.ExpectFile(name, data)
	}

	s.Server.Await("does not speak udpreplay's protocol")
	stuck.Signal(syscall.SIGKILL)
	for _, stray := range strays {
		s.must(stray.Close())
	}
	s.eventually("the server to hold only "+idle, func() bool { return s.serverHoldings() == idle })
}

func peersAreLimited(s *Site) {
	s.Serve("--max-peers", "1")
	first := s.StartPing("--count", "0")
	first.Await(`"sequence":1`)
	s.ping().Expect(1, "busy with 1 peer", "--max-peers")
	first.Signal(syscall.SIGKILL)
	first.Wait()
	s.ExpectAllAnswered(1)
}

func tokenIsNeeded(s *Site) {
	s.Source("a", 1)
	s.Source("wrong", 64)
	s.Serve()
	s.copy("--token-file", "wrong", "a", "").Expect(1, "the tokens differ")
	s.copy("--token-file", "", "a", "").Expect(1, "wants a token")
	s.ping("--token-file", "wrong").Expect(1, "the tokens differ")
	s.expectEntries(s.root)
}

func onlyPings(s *Site) {
	s.Source("a", 1)
	s.Serve("--root", "")
	s.copy("a", "").Expect(1, "only pings", "--root")
	s.ExpectAllAnswered(1)
}
