package serve_test

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

var copySize = flag.String("copy-size", "2GB", "the file's size in BenchmarkCopyAgainstRsync")

// BenchmarkCopyAgainstRsync copies one cached file over loopback TCP to the disk
// that holds TMPDIR, by turns with both tools, and reports medians:
//
//	go test -run '^$' -bench CopyAgainstRsync -benchtime 5x ./internal/remote/serve
func BenchmarkCopyAgainstRsync(b *testing.B) {
	rsync := testenv.Program(b, "rsync", "rsync")
	size, err := units.ParseSize(*copySize)
	testenv.Must(b, err)
	source, root := filepath.Join(b.TempDir(), "capture"), b.TempDir()
	file, err := os.Create(source)
	testenv.Must(b, err)
	_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), size)
	testenv.Must(b, errors.Join(err, file.Sync(), file.Close()))

	port := freePort(b)
	server := testenv.Udpreplay(b, "serve", "--mode", "socket", "--listen", port, "--root", root)
	serving := testenv.Start(b, server)
	serving.Await("ready")
	module := startRsyncDaemon(b, rsync, root)

	timed := func(cmd *exec.Cmd) float64 {
		started := time.Now()
		testenv.Run(b, cmd).Expect(0)
		seconds := time.Since(started).Seconds()
		testenv.Run(b, exec.Command("cmp", source, filepath.Join(root, "capture"))).Expect(0)
		testenv.Must(b, os.Remove(filepath.Join(root, "capture")))
		syscall.Sync() // so that the next run does not pay for the removal
		return seconds
	}
	var ours, theirs, clientMiB []float64
	for b.Loop() {
		client := testenv.Udpreplay(b, "copy", "--mode", "socket", "--port", port, source, "127.0.0.1:")
		ours = append(ours, timed(client))
		clientMiB = append(clientMiB, peakMiB(client))
		theirs = append(theirs, timed(exec.Command(rsync, "--whole-file", "--fsync", source, module)))
	}
	serving.Signal(syscall.SIGINT)
	serving.Wait().Expect(0)

	b.Logf("seconds: copy %.2f, rsync %.2f", ours, theirs)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(size)/1e6/median(ours), "copy-MB/s")
	b.ReportMetric(float64(size)/1e6/median(theirs), "rsync-MB/s")
	b.ReportMetric(median(theirs)/median(ours), "x-rsync")
	b.ReportMetric(slices.Max(clientMiB), "copy-peak-MiB")
	b.ReportMetric(peakMiB(server), "serve-peak-MiB")
}

// startRsyncDaemon returns the URL of root.
func startRsyncDaemon(b *testing.B, rsync, root string) string {
	config, port := filepath.Join(b.TempDir(), "rsyncd.conf"), freePort(b)
	text := fmt.Sprintf("use chroot = no\nreverse lookup = no\n[root]\npath = %s\nread only = no\n", root)
	if os.Geteuid() == 0 {
		text += "uid = 0\ngid = 0\n" // else it becomes nobody
	}
	testenv.Must(b, os.WriteFile(config, []byte(text), 0o600))
	daemon := exec.Command(rsync, "--daemon", "--no-detach", "--address=127.0.0.1",
		"--port="+port, "--config="+config, "--log-file=/dev/stderr")
	testenv.Start(b, daemon)
	module := "rsync://127.0.0.1:" + port + "/root/"
	for tries := 0; exec.Command(rsync, module).Run() != nil; tries++ {
		time.Sleep(50 * time.Millisecond)
		if tries == 200 {
			b.Fatal("the rsync daemon does not answer")
		}
	}
	return module
}

func freePort(b *testing.B) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(b, err)
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// peakMiB is the largest resident size of a process that has ended. The kernel
// counts from before the exec, so it is never below this program's own.
func peakMiB(cmd *exec.Cmd) float64 {
	return float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
