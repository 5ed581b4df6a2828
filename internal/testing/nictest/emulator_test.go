package nictest

import (
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// The kernel patches its own code when a feature is switched on or off, as the other tests do with queues, XDP and
// control groups. An emulator that lets the second CPU run the old code kills the guest: see boot-rxe.
func TestTheGuestSurvivesPatchesToItsKernel(t *testing.T) {
	const setting = "/proc/sys/kernel/sched_schedstats" // each change patches the scheduler
	switching := exec.Command("/bb/busybox", "timeout", "60", "/bb/busybox", "sh", "-c", "while :; do true | true; done")
	testenv.Must(t, switching.Start())
	defer func() {
		_ = switching.Process.Kill()
		_ = switching.Wait()
	}()
	for change := range 500 {
		want := strconv.Itoa((change+1)%2) + "\n"
		testenv.Must(t, os.WriteFile(setting, []byte(want), 0))
		got, err := os.ReadFile(setting)
		testenv.Must(t, err)
		if string(got) != want {
			t.Fatalf("%s is %q, want %q", setting, got, want)
		}
	}
}
