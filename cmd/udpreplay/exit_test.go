package main

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestSignalsThatComeTogetherAreOne(t *testing.T) {
	r := startRecv(t, recvCmd(t, "--write", filepath.Join(t.TempDir(), "out.pcap"), "127.0.0.1:0"))
	r.feed("127.0.0.1", capgen.Numbered(3, 10))
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGINT, syscall.SIGTERM, syscall.SIGCONT} {
		r.Signal(signal)
	}
	if got := r.end(0); got.Written != 3 {
		t.Errorf("%+v", got)
	}
}

func TestLaterSignalEndsAStuckRun(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	testenv.Must(t, syscall.Mkfifo(fifo, 0o600))
	unread, err := os.OpenFile(fifo, os.O_RDWR, 0)
	testenv.Must(t, err)
	defer unread.Close()
	cmd := recvCmd(t, "--write", fifo, "127.0.0.1:0")
	r := startRecv(t, cmd)
	r.feed("127.0.0.1", capgen.Numbered(32, 60000)) // more than a pipe holds
	for deadline := time.Now().Add(time.Minute); cmd.Process.Signal(syscall.SIGINT) == nil && time.Now().Before(deadline); {
		time.Sleep(signalEcho / 4)
	}
	r.Wait().Expect(130)
}
