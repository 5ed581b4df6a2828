package main

import (
	"fmt"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// sendFlatOut replays to a receiver with these flags until the sender ends, and returns both summaries.
func sendFlatOut(t testing.TB, start func(n int, cmd *exec.Cmd) *testenv.Process, recvFlags, sendFlags []string) (sent, got received) {
	receiver := start(0, testenv.Udpreplay(t, append([]string{"recv", "--json", "127.0.0.1:0"}, recvFlags...)...))
	port := recvRun{ready: receiver.Await("ready: ")}.find(`listening on \S+:(\d+)`)
	start(1, testenv.Udpreplay(t, append([]string{"--json", "--host=127.0.0.1", "--port", port},
		sendFlags...)...)).Wait().Expect(0).Summary(&sent)
	receiver.Signal(syscall.SIGINT)
	receiver.Wait().Summary(&got)
	return sent, got
}

func TestRecvIsExactBehindOurGSOSender(t *testing.T) {
	capture := capgen.Write(t, capgen.Numbered(100, 1400))
	start := func(_ int, cmd *exec.Cmd) *testenv.Process { return testenv.Start(t, cmd) }
	sent, got := sendFlatOut(t, start, []string{"--buffer-size=200k", "--expect", capture, "--repeat=500"},
		[]string{"--repeat=500", capture})
	if sent.Packets != 50000 || got.Packets+got.Dropped != 50000 || got.Missing != got.Dropped || got.Duplicated+got.Reordered != 0 {
		t.Errorf("sent %d, received %+v", sent.Packets, got)
	}
}

func TestRecvFindsOurSendersFaults(t *testing.T) {
	start := func(_ int, cmd *exec.Cmd) *testenv.Process { return testenv.Start(t, cmd) }
	for _, length := range []int{5, 20, 500} {
		capture, repeat := capgen.Write(t, capgen.Numbered(length, 16)), fmt.Sprint("--repeat=", 2000/length)
		sent, got := sendFlatOut(t, start, []string{"--expect", capture, repeat},
			[]string{repeat, "--pps=20k", "--drop=1%", "--duplicate=1%", "--reorder=1%", capture})
		if sent.Dropped == 0 || got.Dropped == 0 &&
			(got.Missing != sent.Dropped || got.Duplicated != sent.Duplicated || got.Reordered != sent.Reordered) {
			t.Errorf("a capture of %d: sent %+v, received %+v", length, sent, got)
		}
	}
}

// BenchmarkRecvFlatOut gives the receiver and our own sender a core each.
func BenchmarkRecvFlatOut(b *testing.B) {
	var allowed unix.CPUSet
	testenv.Must(b, unix.SchedGetaffinity(0, &allowed))
	if allowed.Count() < 2 {
		testenv.Missing(b, "two cores")
	}
	var cores []int
	for core := 0; len(cores) < 2; core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	capture := capgen.Write(b, capgen.Numbered(1000, 1400))
	for _, c := range []struct {
		name  string
		flags []string
	}{{"plain", nil}, {"gro", []string{"--gro"}}, {"gro-expect", []string{"--gro", "--expect", capture, "--repeat=0"}}} {
		b.Run(c.name, func(b *testing.B) {
			pinned := func(n int, cmd *exec.Cmd) *testenv.Process {
				runtime.LockOSThread() // a child inherits its thread's affinity
				defer runtime.UnlockOSThread()
				var one unix.CPUSet
				one.Set(cores[n])
				testenv.Must(b, unix.SchedSetaffinity(0, &one))
				defer func() { testenv.Must(b, unix.SchedSetaffinity(0, &allowed)) }()
				return testenv.Start(b, cmd)
			}
			const seconds = 3
			var sent, got int
			for b.Loop() {
				sender, receiver := sendFlatOut(b, pinned, c.flags, []string{"--repeat=0", "--duration", fmt.Sprint(seconds), capture})
				sent, got = sent+sender.Packets, got+receiver.Packets
			}
			b.ReportMetric(float64(got)/float64(b.N)/seconds/1e6, "Mpps")
			b.ReportMetric(float64(got)/float64(sent), "received/sent")
			b.ReportMetric(float64(sent-got), "lost")
		})
	}
}
