package main

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// offered is what these tests read of a replay's summary.
type offered struct {
	Packets, Skipped, Dropped, Duplicated, Reordered int
	StartTime                                        time.Time `json:"start_time"`
}

func offerLoad(t *testing.T, args ...string) (sent offered) {
	t.Helper()
	testenv.Run(t, testenv.Udpreplay(t, append(args, "--json")...)).Expect(0).Summary(&sent)
	return sent
}

// stop ends a receiver, which first reads what is queued.
func (r recvRun) stop(status int) received {
	r.t.Helper()
	r.Signal(syscall.SIGINT)
	return r.end(status)
}

func TestReceiverFindsTheFaultsMadeOnPurpose(t *testing.T) {
	capture := capgen.Write(t, capgen.Numbered(100, 16))
	var runs []offered
	for _, c := range []struct{ check, send []string }{
		{[]string{"--expect", capture, "--repeat=4"}, []string{"--seed=1"}},
		{[]string{"--sequence=u64le@0"}, []string{"--seed=1", "--advance=u64le@0"}},
		{[]string{"--expect", capture, "--repeat=4"}, []string{"--seed=2", "--no-gso"}},
	} {
		r := startRecv(t, recvCmd(t, append(c.check, "127.0.0.1:0")...))
		sent := offerLoad(t, append(c.send, r.portFlag(), "--pps=1k", "--repeat=4", "--drop=2%", "--duplicate=0.03", "--reorder=4%", capture)...)
		got := r.stop(3)
		if got.Packets != sent.Packets || got.Missing != sent.Dropped || got.Duplicated != sent.Duplicated || got.Reordered != sent.Reordered {
			t.Errorf("%v: sent %+v, received %+v", c.check, sent, got)
		}
		if sent.Packets != 400-sent.Dropped+sent.Duplicated || min(sent.Dropped, sent.Duplicated, sent.Reordered) < 3 {
			t.Errorf("%v: sent %+v", c.send, sent)
		}
		sent.StartTime = time.Time{}
		runs = append(runs, sent)
	}
	if runs[0] != runs[1] || runs[0] == runs[2] {
		t.Errorf("only the seed may change the faults: %+v", runs)
	}
}

func TestMapMovesStreamsOnTheWire(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	link := testenv.NewLink(t, 0, 1500)
	far, datagrams := link.Far.IPv4, capgen.Numbered(30, 100)
	for i := range datagrams {
		datagrams[i].Dst = netip.MustParseAddrPort([]string{"239.9.0.1:7148", "239.9.0.2:7148", "239.9.0.2:7149"}[i%3])
	}
	capture := capgen.Write(t, datagrams)
	for flags, want := range map[string]map[string]int{
		"--map 239.9.0.1:7148=" + far + ":7150":     {far + ":7150": 10},
		"--map 239.9.0.0/24=239.9.1.0/24":           {"239.9.1.1:7148": 10, "239.9.1.2:7148": 10, "239.9.1.2:7149": 10},
		"--map :7148=:7150":                         {"239.9.0.1:7150": 10, "239.9.0.2:7150": 10},
		"--map :7148=:7150 --use-destination":       {"239.9.0.1:7150": 10, "239.9.0.2:7150": 10, "239.9.0.2:7149": 10},
		"--map *=" + far:                            {far + ":7148": 20, far + ":7149": 10},
		"--map :7149=239.9.1.1:7148 --map *=" + far: {"239.9.1.1:7148": 10, far + ":7148": 20},
	} {
		recording, mapped := filepath.Join(t.TempDir(), "got.pcap"), 0
		for _, count := range want {
			mapped += count
		}
		var r recvRun
		link.AtFar(func() {
			r = startRecv(t, recvCmd(t, append(slices.Collect(maps.Keys(want)), "-i", link.Far.Name, "--count", fmt.Sprint(mapped), "--write", recording)...))
		})
		sent := offerLoad(t, append(strings.Fields(flags), "-i", link.Near.Name, capture)...)
		r.end(0)
		got := map[string]int{}
		for _, d := range recordedDatagrams(t, recording) {
			got[d.Dst.String()]++
		}
		if !maps.Equal(got, want) || sent.Packets != mapped || sent.Skipped != 30-mapped {
			t.Errorf("%s: sent %+v, received %v", flags, sent, got)
		}
	}
	testenv.Run(t, testenv.Udpreplay(t, "--map", ":7148="+far, "--map", ":9="+far, capture)).Expect(1, ":9="+far)
}

func TestStartAtWaitsForTheWallClockOrSaysItIsLate(t *testing.T) {
	recording := filepath.Join(t.TempDir(), "got.pcap")
	r := startRecv(t, recvCmd(t, "--write", recording, "127.0.0.1:0"))
	testenv.Run(t, testenv.Udpreplay(t, r.portFlag(), "--repeat=5", "--start-at=2020-01-01T00:00:00Z", "64")).Expect(1, "not ready in time")

	at := time.Unix(time.Now().Unix()+3, 5e8)
	sent := offerLoad(t, r.portFlag(), "--repeat=1", fmt.Sprintf("--start-at=@%d.5", at.Unix()), "64")
	if got := r.stop(0); got.Packets != 1 {
		t.Fatalf("%+v", got)
	}
	if arrived := recordedDatagrams(t, recording)[0].Time; sent.StartTime.Before(at) || arrived.Before(sent.StartTime) {
		t.Errorf("asked for %v, started at %v, arrived at %v", at, sent.StartTime, arrived)
	}
}

func TestShardsUnderMpirunAddUpToTheWholeRun(t *testing.T) {
	mpirun, nsenter := testenv.Program(t, "mpirun", "openmpi-bin"), testenv.Program(t, "nsenter", "util-linux")
	if !testenv.Isolate(t) {
		return
	}
	// Each rank is on a far host of its own, and reaches the receiver by its own link.
	const ranks, passes = 3, 3
	var links []*testenv.Link
	var hosts []*os.File
	for n := range ranks {
		link := testenv.NewLink(t, n, 1500)
		link.AtFar(func() {
			host, err := os.Open("/proc/thread-self/ns/net")
			testenv.Must(t, err)
			t.Cleanup(func() { _ = host.Close() })
			hosts = append(hosts, host)
		})
		links = append(links, link)
	}
	datagrams := capgen.Numbered(200, 16)
	for i := range datagrams {
		datagrams[i].Src = netip.AddrPortFrom(datagrams[i].Src.Addr(), uint16(40000+i%5))
	}
	capture := capgen.Write(t, datagrams)
	whole := filepath.Join(t.TempDir(), "whole.pcap")
	run := []string{"--advance=u64le@0", "--pps=1k", "--repeat", fmt.Sprint(passes), capture}
	offerLoad(t, append(run, "--write", whole)...)

	for by, shares := range map[string][]int{"packet": {200, 200, 200}, "flow": {240, 240, 120}} {
		recording := filepath.Join(t.TempDir(), "got.pcap")
		r := startRecv(t, recvCmd(t, "--expect", whole, "--write", recording, "7148"))
		args := []string{"--allow-run-as-root", "--oversubscribe", "--bind-to", "none"}
		for n, link := range links {
			args = append(args, "-n", "1", nsenter, fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), hosts[n].Fd()),
				testenv.Binary(t), "--shard=auto", "--shard-by", by, "--host", link.Near.IPv4, "--port=7148")
			args = append(append(args, run...), ":")
		}
		launch := exec.Command(mpirun, args[:len(args)-1]...)
		launch.Env = append(os.Environ(), "TMPDIR="+t.TempDir(), "OMPI_MCA_plm=isolated")
		testenv.Run(t, launch).Expect(0, "shard 0 of 3", "shard 1 of 3", "shard 2 of 3")
		if got := r.stop(0); got.Packets != passes*len(datagrams) || got.Missing+got.Duplicated+got.Unexpected != 0 {
			t.Errorf("by %s: %+v", by, got)
		}
		from := map[string]int{}
		for _, d := range recordedDatagrams(t, recording) {
			from[d.Src.Addr().String()]++
		}
		for n, link := range links {
			if from[link.Far.IPv4] != shares[n] {
				t.Errorf("by %s: the ranks sent %v, want %v", by, from, shares)
			}
		}
	}
}

func TestShardAutoNeedsAJobStep(t *testing.T) {
	run := func(env ...string) testenv.Result {
		cmd := testenv.Udpreplay(t, "--shard", "auto", "--write", os.DevNull, samplePath)
		cmd.Env = append(env, "SLURM_PROCID=0", "SLURM_NTASKS=4") // as in a batch script
		return testenv.Run(t, cmd)
	}
	run().Expect(exitUsage, "run under srun")
	run("SLURM_STEP_NUM_TASKS=2").Expect(0, "shard 0 of 2")
}
