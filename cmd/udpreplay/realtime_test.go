package main

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/doctor"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestRealtimeRaisesOnlyTheSendingThreadOrSaysWhyNot(t *testing.T) {
	prlimit := testenv.Program(t, "prlimit", "util-linux")
	for _, restricted := range []bool{false, true} {
		command := func(args ...string) *exec.Cmd {
			if !restricted {
				return testenv.Udpreplay(t, args...)
			}
			cmd := exec.Command(prlimit, append([]string{"--rtprio=0", testenv.Binary(t)}, args...)...)
			if cmd.Dir = "/"; os.Geteuid() == 0 {
				const nobody = 65534
				cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
			}
			return cmd
		}
		var host doctor.Report
		testenv.Run(t, command("doctor", "--json")).Expect(0).Summary(&host)
		sink := testenv.Listen(t, "127.0.0.1:0")
		cmd := command("--realtime", "--port", sink.Port(), "--pps", "100", "--duration", "1m", "100")
		sender := testenv.Start(t, cmd)
		if restricted || !host.Realtime {
			if sender.Wait().Expect(1, "ulimit -r 1"); host.Realtime {
				t.Error("doctor says that it is allowed")
			}
			continue
		}
		sink.Await(1)
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", cmd.Process.Pid))
		testenv.Must(t, err)
		realtime := 0
		for _, thread := range threads {
			id, _ := strconv.Atoi(thread.Name())
			if attributes, err := unix.SchedGetAttr(id, 0); err == nil && attributes.Policy == unix.SCHED_FIFO {
				realtime++
			}
		}
		sender.Signal(syscall.SIGINT)
		if sender.Wait().Expect(130, "at real-time priority"); realtime != 1 {
			t.Errorf("%d of %d threads are real-time", realtime, len(threads))
		}
	}
}
