package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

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
	t.Setenv("SLURM_CONF", filepath.Join(folder, "slurm.conf"))
	testenv.Start(t, exec.Command(controller, "-D")).Await("Running as primary controller")
	testenv.Start(t, exec.Command(node, "-D", "-N", "node")).Await("slurmd started")
	return srun
}

func TestShardsUnderSrunAddUpToTheWholeRun(t *testing.T) {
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
