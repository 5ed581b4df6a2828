package main

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// released lists files that the released programs made, in a folder for each commit.
func released(t *testing.T, pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(testenv.Root(), "testdata", "released", pattern))
	if len(paths) == 0 {
		t.Fatalf("no file matches %s: %v", pattern, err)
	}
	return paths
}

// Datagram n, from 1 to 20, holds "datagram n," n times. A rotated recording has 20 passes.
func TestRecordingsOfReleasesPlayWhole(t *testing.T) {
	t.Parallel()
	expectPasses := func(passes int, files ...string) {
		sink := testenv.Listen(t, "127.0.0.1:0")
		replay := testenv.Udpreplay(t, append([]string{"--json", "--pps", "10k", "--host", "127.0.0.1", "--port", sink.Port()},
			files...)...)
		var totals struct{ Packets, Skipped int }
		testenv.Run(t, replay).Expect(0).Summary(&totals)
		if totals.Packets != 20*passes || totals.Skipped != 0 {
			t.Fatalf("%s: %+v", files, totals)
		}
		for i, arrival := range sink.Take(totals.Packets) {
			if n := i%20 + 1; string(arrival.Payload) != strings.Repeat(fmt.Sprintf("datagram %d,", n), n) {
				t.Fatalf("%s: payload %d is %q", files, i, arrival.Payload)
			}
		}
	}
	for _, file := range released(t, "*/*.pcap*") {
		expectPasses(1, file)
	}
	for _, folder := range released(t, "*/rotated*") {
		parts, err := filepath.Glob(filepath.Join(folder, "*"))
		testenv.Must(t, err)
		expectPasses(20, parts...)
	}
}

// serveOverTCP starts a server on loopback, and returns its port.
func serveOverTCP(t *testing.T, root string, flags ...string) string {
	args := append([]string{"serve", "--mode", "socket", "--listen", "0", "--root", root}, flags...)
	server := testenv.Start(t, testenv.Udpreplay(t, args...))
	return regexp.MustCompile(`:(\d+), ready`).FindStringSubmatch(server.Await(", ready"))[1]
}

func expectContent(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); string(got) != want {
		t.Errorf("%s holds %q, want %q: %v", path, got, want, err)
	}
}

// Each root is what a server left when it was killed, 100 bytes into night.txt.
func TestPartialFilesOfReleasesResume(t *testing.T) {
	t.Parallel()
	var night strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&night, "line %04d\n", i)
	}
	source := filepath.Join(t.TempDir(), "night.txt")
	testenv.Must(t, os.WriteFile(source, []byte(night.String()), 0o644))
	for _, stored := range released(t, "*/root") {
		root := t.TempDir()
		testenv.Must(t, os.CopyFS(root, os.DirFS(stored)))
		client := testenv.Udpreplay(t, "copy", "--json", "--resume", "--mode",
			"socket", "--port", serveOverTCP(t, root), source, "127.0.0.1:")
		var summary struct {
			Sent int `json:"sent_bytes"`
		}
		testenv.Run(t, client).Expect(0).Summary(&summary)
		if summary.Sent != night.Len()-100 {
			t.Errorf("%s: %d bytes of %d were sent", stored, summary.Sent, night.Len())
		}
		expectContent(t, filepath.Join(root, "night.txt"), night.String())
	}
}

// converse plays one side of a stored conversation, and expects the other side's bytes of the peer.
func converse(t *testing.T, conversation, side string, peer net.Conn) {
	defer peer.Close()
	testenv.Must(t, peer.SetDeadline(time.Now().Add(time.Minute)))
	text, err := os.ReadFile(conversation)
	testenv.Must(t, err)
	for i, line := range strings.Split(strings.TrimSpace(string(text)), "\n") {
		speaker, digits, _ := strings.Cut(line, " ")
		stored, err := hex.DecodeString(digits)
		testenv.Must(t, err)
		if speaker == side {
			_, err = peer.Write(stored)
			testenv.Must(t, err)
			continue
		}
		got := make([]byte, len(stored))
		_, err = io.ReadFull(peer, got)
		if i < 2 { // the hello and the challenge end in a random nonce
			copy(got[len(got)-32:], stored[len(got)-32:])
		}
		if err != nil || !bytes.Equal(got, stored) {
			t.Fatalf("%s:%d: the %s sent\n%x, want\n%x: %v", conversation, i+1, speaker, got, stored, err)
		}
	}
}

// The conversation resumes a copy of small.txt.
func TestCopyTalksToReleases(t *testing.T) {
	t.Parallel()
	const first, whole = "the first part, ", "the first part, and the rest\n"
	for _, conversation := range released(t, "*/copy.hex") {
		root := t.TempDir()
		testenv.Must(t, os.WriteFile(filepath.Join(root, ".small.txt.udpreplay-part1"), []byte(first), 0o644))
		server, err := net.Dial("tcp", "127.0.0.1:"+serveOverTCP(t, root))
		testenv.Must(t, err)
		converse(t, conversation, "client", server)
		small := filepath.Join(root, "small.txt")
		expectContent(t, small, whole)

		testenv.Must(t, os.Chmod(small, 0o644))
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		testenv.Must(t, err)
		testenv.Must(t, listener.SetDeadline(time.Now().Add(time.Minute)))
		port := fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
		copying := testenv.Start(t, testenv.Udpreplay(t, "copy", "--resume", "--mode", "socket", "--port", port, small, "127.0.0.1:"))
		client, err := listener.Accept()
		testenv.Must(t, err)
		testenv.Must(t, listener.Close())
		converse(t, conversation, "server", client)
		copying.Wait().Expect(0)
	}
}
