package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// startSlurm starts a cluster of one node with three CPUs. It returns nothing unless the test is in its own namespace.
func startSlurm(t *testing.T) (srun string) {
	srun = testenv.Program(t, "srun", "slurm-client")
	node, controller := testenv.Program(t, "slurmd", "slurmd"), testenv.Program(t, "slurmctld", "slurmctld")
	if os.Geteuid() != 0 {
		testenv.Missing(t, "root, for Slurm")
	}
	if isolatedLink(t) == nil { // Slurm looks up no address unless the host has one beside loopback
		return ""
	}
	folder := t.TempDir()
	host, err := os.Hostname()
	testenv.Must(t, err)
	host, _, _ = strings.Cut(host, ".")
	settings := strings.NewReplacer("HOST", host, "DIR", folder, " | ", "\n").Replace(`ClusterName=test
SlurmctldHost=HOST(127.0.0.1) | SlurmUser=root
AuthType=auth/none | CredType=cred/none | MpiDefault=none | MailProg=/bin/true | ReturnToService=2
StateSaveLocation=DIR | SlurmdSpoolDir=DIR | SlurmctldPidFile=DIR/controller.pid | SlurmdPidFile=DIR/node.pid
ProctrackType=proctrack/pgid | TaskPlugin=task/none | JobAcctGatherType=jobacct_gather/none | SlurmdParameters=config_overrides
NodeName=node NodeAddr=127.0.0.1 CPUs=3 | PartitionName=all Nodes=node Default=YES
`)
	testenv.Must(t, os.WriteFile(filepath.Join(folder, "slurm.conf"), []byte(settings), 0o644))
	testenv.Must(t, os.WriteFile(filepath.Join(folder, "cgroup.conf"), []byte("CgroupPlugin=cgroup/v1\n"), 0o644))
	testenv.Must(t, os.Setenv("SLURM_CONF", filepath.Join(folder, "slurm.conf"))) // this process runs no other test
	testenv.Start(t, exec.Command(controller, "-D")).Await("Running as primary controller")
	testenv.Start(t, exec.Command(node, "-D", "-N", "node")).Await("slurmd started")
	return srun
}

func TestShardsUnderSrunAddUpToTheWholeRun(t *testing.T) {
	t.Parallel()
	srun := startSlurm(t)
	if srun == "" {
		return
	}
	r := startRecv(t, recvCmd(t, "--expect", samplePath, "--repeat=2", "127.0.0.1:0"))
	launch := exec.Command(srun, "--ntasks=3", testenv.Binary(t), "--shard=auto", r.portFlag(), "--pps=2k", "--repeat=2", samplePath)
	out := testenv.Run(t, launch).Expect(0, "shard 0 of 3", "shard 1 of 3", "shard 2 of 3").Stdout
	if got := r.stop(0); got.Packets != 300 || strings.Count(out, "/ 100 packets") != 3 {
		t.Errorf("%+v, after\n%s", got, out)
	}
}

func TestLaunchThroughSrun(t *testing.T) {
	t.Parallel()
	if srun := startSlurm(t); srun != "" {
		launchSuite(t, srun+" --label --ntasks=3")
	}
}

func TestLaunchThroughMpirun(t *testing.T) {
	t.Parallel()
	mpirun := testenv.Program(t, "mpirun", "openmpi-bin")
	if testenv.Isolate(t) {
		launchSuite(t, "TMPDIR="+t.TempDir()+" "+mpirun+" --allow-run-as-root --oversubscribe --bind-to none --mca plm isolated -np 3")
	}
}

// launchedSenders maps the shards that run in this namespace to their process IDs.
func launchedSenders(t *testing.T) map[string]int {
	senders, rank := map[string]int{}, regexp.MustCompile(`\x00(?:OMPI_COMM_WORLD_RANK|SLURM_PROCID)=(\d+)`)
	ours, err := os.Readlink("/proc/self/ns/net")
	testenv.Must(t, err)
	folders, _ := filepath.Glob("/proc/[0-9]*")
	for _, folder := range folders {
		if namespace, _ := os.Readlink(folder + "/ns/net"); namespace != ours {
			continue
		}
		command, _ := os.ReadFile(folder + "/cmdline")
		environment, _ := os.ReadFile(folder + "/environ")
		if found := rank.FindSubmatch(append([]byte{0}, environment...)); found != nil && bytes.Contains(command, []byte("--launched=")) {
			senders[string(found[1])], _ = strconv.Atoi(filepath.Base(folder))
		}
	}
	return senders
}

// launchSuite needs a namespace of its own, and a launcher that starts three senders.
func launchSuite(t *testing.T, launcher string) {
	var sent struct{ Packets int }
	startEndless := func(t *testing.T) (recvRun, *testenv.Process) {
		r := startRecv(t, recvCmd(t, "127.0.0.1:0"))
		running := testenv.Start(t, testenv.Udpreplay(t, "--launch", launcher, "--json", r.portFlag(), "--pps=30", "64"))
		running.Await("3 senders, such as")
		eventually(t, func() bool { return len(launchedSenders(t)) == 3 })
		return r, running
	}
	t.Run("one total", func(t *testing.T) {
		capture := filepath.Join(t.TempDir(), "a : b'\"$(c)\n\xff.pcap")
		testenv.Must(t, os.Rename(capgen.Write(t, capgen.Numbered(30, 16)), capture))
		r := startRecv(t, recvCmd(t, "--expect", capture, "--repeat=2", "127.0.0.1:0"))
		result := testenv.Run(t,
			testenv.Udpreplay(t, "--launch", launcher, "--json", r.portFlag(), "--pps=100", "--repeat=2", capture)).Expect(0)
		result.Summary(&sent)
		if got := r.stop(0); got.Packets != 60 || sent.Packets != 60 || strings.Count(result.Stdout, `"packets":20,`) != 3 {
			t.Errorf("%+v, after\n%s", got, result.Stdout)
		}
	})
	t.Run("one stream through a sweep", func(t *testing.T) {
		live := streamgen.SPEAD{Start: true, Stop: true, PacketsPerHeap: 1}.Datagrams(7)
		recording, report := filepath.Join(t.TempDir(), "got.pcap"), filepath.Join(t.TempDir(), "report.html")
		r := startMeteredRecv(t, "--write", recording)
		testenv.Run(t, r.sweepCmd("--launch", launcher, "--json", "--advance=spead", "--max-pps=100", "--trial=500ms", "--precision=10%",
			"--report", report, capgen.Write(t, live))).Expect(0).Summary(&sent)
		got, distinct, controls := r.stop(0), map[string]bool{}, 0
		for _, d := range recordedDatagrams(t, recording) {
			distinct[string(d.Payload)] = true
			if len(d.Payload) != len(live[1].Payload) {
				controls++
			}
		}
		if got.Packets != sent.Packets || len(distinct) != sent.Packets || controls != 2 {
			t.Errorf("of %d packets, %d arrived, %d differ, and %d start or stop the stream", sent.Packets, got.Packets, len(distinct),
				controls)
		}
		expectInFile(t, report, "<h2>Senders", "<td>2</td><td>socket")
	})
	t.Run("interrupted", func(t *testing.T) {
		r, running := startEndless(t)
		running.Signal(syscall.SIGINT)
		running.Wait().Expect(0).Summary(&sent)
		if got := r.stop(0); got.Packets != sent.Packets || len(launchedSenders(t)) > 0 {
			t.Errorf("%d of %d packets arrived, and %v are left", got.Packets, sent.Packets, launchedSenders(t))
		}
	})
	t.Run("killed", func(t *testing.T) {
		_, running := startEndless(t)
		running.Signal(syscall.SIGKILL)
		eventually(t, func() bool { return len(launchedSenders(t)) == 0 })
	})
	t.Run("a sender dies", func(t *testing.T) {
		_, running := startEndless(t)
		testenv.Must(t, syscall.Kill(launchedSenders(t)["1"], syscall.SIGKILL))
		running.Wait().Expect(1, "(shard 1) died")
		eventually(t, func() bool { return len(launchedSenders(t)) == 0 })
	})
}

func TestALaunchedSweepNamesTheHostWhoseLinkFails(t *testing.T) {
	t.Parallel()
	link := isolatedLink(t)
	if link == nil {
		return
	}
	sink := link.Listen(7148)
	running := testenv.Start(t, testenv.Udpreplay(t, "sweep", "--launch=PMI_RANK=0 PMI_SIZE=1", "--host", link.Far.IPv4, "--port=7148",
		"--min-pps=100", "--max-pps=100", "--trial=1m", "--counter-cmd=echo 0", "64"))
	sink.Await(1)
	link.AtFar(func() { configure(t, "ip link set far0 down") })
	result := running.Wait().Expect(exitFailed, "(shard 0): packets were lost: near0 went down")
	if !strings.Contains(result.Stdout, ", failed") || strings.Contains(result.Stderr, "--keep-going") {
		t.Error(result.Stdout, result.Stderr)
	}
}

func TestLaunchRefusesWhatItCannotDivide(t *testing.T) {
	t.Parallel()
	const oneRank = "PMI_RANK=0 PMI_SIZE=1"
	for _, args := range []string{"-", "--shard=0/2 64", "--write=a.pcap --repeat=1 64", "--interval=1s 64", "--burst=5 64"} {
		testenv.Run(t, testenv.Udpreplay(t, append(strings.Fields(args), "--launch", oneRank)...)).Expect(exitUsage)
	}
	testenv.Run(t, testenv.Udpreplay(t, "--launch", oneRank, "--start-at=@1", "64")).Expect(exitFailed, "(shard 0): it was not ready",
		"more time with --start-at")
	testenv.Run(t, testenv.Udpreplay(t, "--launch=true", "64")).Expect(exitFailed, "started no sender")
}
