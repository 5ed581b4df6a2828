package rxetest

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

const (
	deviceVariable  = "UDPREPLAY_TEST_RXE"      // the rxe device to use; set in the guest
	skipLogVariable = "UDPREPLAY_TEST_SKIP_LOG" // as in testenv
	launcher        = "TestInGuest"
)

// prebuilt makes everything that the tests get from testenv.Built, since the
// guest has no compilers.
var prebuilt = []func(testing.TB) string{
	testenv.Binary,
	card.Library,
	ibvTests,
}

// testsOf builds the test program of a package in this module.
func testsOf(t testing.TB, folder string) string {
	return testenv.Built(t, filepath.Base(folder)+".test", func(path string) *exec.Cmd {
		build := exec.Command("go", "test", "-c", "-o", path, "./"+folder)
		build.Dir, build.Env = testenv.Root(), append(os.Environ(), "CGO_ENABLED=0")
		return build
	})
}

// guestFlags are the flags of go test that the tests in the guest obey.
var guestFlags []string

// TestMain runs the tests where there is a device. Elsewhere it runs only the
// launcher, which runs them in the guest.
func TestMain(m *testing.M) {
	flag.Parse()
	if os.Getenv(deviceVariable) == "" {
		for _, name := range []string{"run", "skip", "count", "short", "failfast", "shuffle", "v"} {
			guestFlags = append(guestFlags, "-test."+name+"="+flag.Lookup("test."+name).Value.String())
		}
		for name, value := range map[string]string{"run": "^" + launcher + "$", "skip": "", "count": "1"} {
			_ = flag.Set("test."+name, value) // these are valid
		}
	}
	testenv.Main(m)
}

// TestInGuest boots the guest. In there it checks that the device is up.
func TestInGuest(t *testing.T) {
	if os.Getenv(deviceVariable) != "" {
		t.Log("rxe is at", rxeAddress(t))
		return
	}
	if !anySelected(t) {
		return
	}
	bootRxe := filepath.Join(testenv.Root(), ".ci", "boot-rxe")
	if reason, err := exec.Command(bootRxe, "--prepare").CombinedOutput(); err != nil {
		testenv.Missing(t, "a QEMU guest ("+strings.Join(strings.Fields(string(reason)), " ")+")")
	}
	for _, build := range prebuilt {
		build(t)
	}
	tests := testsOf(t, "internal/testing/rxetest")

	// The guest can write only to its current folder, so its skips go through there.
	folder := t.TempDir()
	skips := filepath.Join(folder, "skips")
	testenv.Must(t, os.WriteFile(skips, nil, 0o644))
	settings := slices.DeleteFunc(os.Environ(), func(setting string) bool { return !strings.HasPrefix(setting, "UDPREPLAY_TEST_") })
	settings = append(settings, deviceVariable+"=rxe0", skipLogVariable+"="+skips)
	here := filepath.Join(testenv.Root(), "internal", "testing", "rxetest")
	guest := exec.Command(bootRxe, slices.Concat([]string{"env", "-C", here}, settings, []string{tests, "-test.timeout=20m"}, guestFlags)...)
	guest.Dir = folder
	guest.Env = append(guest.Environ(), "RXE_SHARE="+testenv.Root()+":"+filepath.Dir(tests), "RXE_TIMEOUT=1260", "RXE_MEM=2048")
	guest.Stdout, guest.Stderr = os.Stdout, os.Stdout
	guest.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	if err := guest.Run(); err != nil {
		t.Errorf("the tests in the guest: %v", err)
	}
	skipped, err := os.ReadFile(skips)
	testenv.Must(t, err)
	if log, err := os.OpenFile(os.Getenv(skipLogVariable), os.O_WRONLY|os.O_APPEND, 0); err == nil {
		_, _ = log.Write(skipped)
		_ = log.Close()
	}
}

// anySelected reports whether -run names a test, and so is worth a boot.
func anySelected(t *testing.T) bool {
	pattern, _, _ := strings.Cut(strings.TrimPrefix(guestFlags[0], "-test.run="), "/")
	if pattern == "" {
		return true
	}
	names, err := exec.Command(os.Args[0], "-test.list="+pattern).Output()
	testenv.Must(t, err)
	return strings.Contains(string(names), "Test")
}
