package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestNoOutputReplacesAnInput(t *testing.T) {
	capture := capgen.Write(t, capgen.Numbered(100, 100))
	content, err := os.ReadFile(capture)
	testenv.Must(t, err)
	link := filepath.Join(t.TempDir(), "link.svg")
	testenv.Must(t, os.Symlink(capture, link))
	for _, input := range []string{"-", "/dev/stdin", capture} {
		for _, args := range [][]string{
			{"--force", "--write", link, input},
			{"recv", "--force", "--write", link, "--duration=1ms", "--expect", input, "127.0.0.1:0"},
			{"sweep", "--counter-cmd=false", "--plot", link, input},
		} {
			cmd := testenv.Udpreplay(t, args...)
			stdin, err := os.Open(capture)
			testenv.Must(t, err)
			defer stdin.Close()
			cmd.Stdin = stdin
			testenv.Run(t, cmd).Expect(exitUsage, "would replace the capture")
			if now, _ := os.ReadFile(capture); !bytes.Equal(now, content) {
				t.Fatalf("%v changed the capture", args)
			}
		}
	}
}

func TestHangupEndsARunCleanlyExceptUnderNohup(t *testing.T) {
	for _, nohup := range []bool{false, true} {
		recording := filepath.Join(t.TempDir(), "got.pcap")
		cmd, want := recvCmd(t, "--count=20", "--write", recording, "127.0.0.1:0"), 10
		cmd = exec.Command(testenv.Program(t, "env", "coreutils"), append([]string{"--default-signal=HUP"}, cmd.Args...)...)
		if nohup {
			cmd.Args[1], want = "--ignore-signal=HUP", 20
		}
		r := startRecv(t, cmd)
		r.feed("127.0.0.1", capgen.Numbered(10, 10))
		r.Signal(syscall.SIGHUP)
		status := exitSignalled + int(syscall.SIGHUP)
		if nohup {
			r.Await(`"interval"`)
			r.feed("127.0.0.1", capgen.Numbered(10, 10))
			status = 0
		}
		if got := r.end(status); got.Packets != want || len(recordedDatagrams(t, recording)) != want {
			t.Errorf("nohup %v: %+v", nohup, got)
		}
	}
}

// startUnread starts a command whose stdout and stderr are closed once it has printed a match
// of the pattern. It returns the match's group.
func startUnread(t *testing.T, cmd *exec.Cmd, pattern string) string {
	reader, writer, err := os.Pipe()
	testenv.Must(t, err)
	defer reader.Close()
	cmd.Stdout, cmd.Stderr = writer, writer
	testenv.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	testenv.Must(t, writer.Close())
	for lines := bufio.NewScanner(reader); lines.Scan(); {
		if match := regexp.MustCompile(pattern).FindStringSubmatch(lines.Text()); match != nil {
			return match[1]
		}
	}
	t.Fatalf("%v never printed %s", cmd.Args, pattern)
	return ""
}

func TestClosedOutputSkipsNoCleanUpAndStopsNoServer(t *testing.T) {
	const closedPipe = exitSignalled + int(syscall.SIGPIPE)
	plain := recvCmd(t, "127.0.0.1:0") // it has nothing to do but print
	startUnread(t, plain, `listening on (\S+)`)
	_ = plain.Wait()
	if plain.ProcessState.ExitCode() != closedPipe {
		t.Errorf("recv ends with %v", plain.ProcessState)
	}

	folder := t.TempDir()
	recorder := recvCmd(t, "--count=15", "--write", filepath.Join(folder, "got.pcap"), "127.0.0.1:0")
	port := startUnread(t, recorder, `listening on \S+:(\d+)`)
	testenv.Run(t, testenv.Udpreplay(t, "--port", port, "--pps=10", "--repeat=15", "10")).Expect(0) // beyond its first interval line
	_ = recorder.Wait()
	if recorder.ProcessState.ExitCode() != closedPipe || len(recordedDatagrams(t, filepath.Join(folder, "got.pcap"))) != 15 {
		t.Errorf("recv --write ends with %v", recorder.ProcessState)
	}

	server := testenv.Udpreplay(t, "serve", "--mode=socket", "--listen=127.0.0.1:0", "--root", t.TempDir())
	port = startUnread(t, server, `listening on \S+:(\d+)`)
	for i := range 3 {
		testenv.Run(t, testenv.Udpreplay(t, "copy", "--mode=socket", "--port", port, samplePath, fmt.Sprint("127.0.0.1:", i))).Expect(0)
	}
	testenv.Must(t, server.Process.Signal(syscall.SIGTERM))
	_ = server.Wait()
}

func TestAStalledPipeDoesNotHoldUpTheEnd(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	testenv.Must(t, syscall.Mkfifo(fifo, 0o600))
	unopened := testenv.Start(t, testenv.Udpreplay(t, "--write", fifo, "--memory=1MiB", capgen.Write(t, capgen.Numbered(300, 8000))))
	unopened.Await("streamed")
	unopened.Signal(syscall.SIGINT)
	unopened.Wait().Expect(130)

	reader, err := os.OpenFile(fifo, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	testenv.Must(t, err)
	defer reader.Close()
	for _, limit := range []string{"--duration=2s", "--idle=1h"} {
		r := startRecv(t, recvCmd(t, limit, "--write", fifo, "127.0.0.1:0"))
		r.feed("127.0.0.1", capgen.Numbered(100, 8000))
		if strings.Contains(limit, "idle") {
			r.Signal(syscall.SIGINT)
		}
		if got := r.end(1, "stopped reading"); got.Written >= got.Packets || got.Packets+got.Dropped != 100 {
			t.Errorf("%s: %+v", limit, got)
		}
		_, _ = reader.Read(make([]byte, 1<<20))
	}
	writer := testenv.Start(t, testenv.Udpreplay(t, "--write", fifo, "--repeat=1000", "8000"))
	writer.Await("writing")
	writer.Signal(syscall.SIGINT)
	if result := writer.Wait(); result.Status != 1 && result.Status != 130 {
		t.Errorf("%+v", result)
	}
}

func TestALimitOnAddressesIsNamedAndNeverCrashes(t *testing.T) {
	prlimit := testenv.Program(t, "prlimit", "util-linux")
	if !testenv.Isolate(t) {
		return
	}
	limited := func(mib, threads int) testenv.Result {
		return testenv.Run(t, exec.Command(prlimit, fmt.Sprint("--as=", mib<<20), "--stack=8388608", testenv.Binary(t),
			"--repeat=2000", "--addresses=256", fmt.Sprint("--threads=", threads), "100"))
	}
	limited(3000, 256).Expect(1, "ulimit -v", "256 threads")
	limited(8000, 256).Expect(0)
	for mib := 2000; mib < 3000; mib += 100 {
		if result := limited(mib, 32); result.Status != 0 {
			result.Expect(1, "ulimit -v")
		}
	}
}

// A fullPipe takes nothing until it is closed.
type fullPipe chan struct{}

func (p fullPipe) Write([]byte) (int, error) { <-p; return 0, nil }

func TestAFullPipeHoldsUpAStoppedCommandOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stdout, stopping, began := make(fullPipe), make(chan struct{}), time.Now()
		defer close(stdout)
		out := newConsole(stdout, io.Discard)
		out.stopping = stopping
		time.AfterFunc(time.Hour, func() { close(stopping) })
		out.printf("an interval")
		out.printf("the summary")
		if took := time.Since(began); took != time.Hour+stopPatience || !errors.Is(out.failure(), errStalled) {
			t.Errorf("%v after %v", out.failure(), took)
		}
	})
}
