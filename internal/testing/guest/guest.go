// Package guest runs the tests of a package in a QEMU guest, which .ci/boot-rxe boots.
package guest

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

const (
	skipLogVariable = "UDPREPLAY_TEST_SKIP_LOG" // as in testenv
	launcher        = "TestInGuest"
)

// testFlags are the flags of go test that the tests in the guest obey.
var testFlags []string

// Main runs a package's tests if this is the place for them. Elsewhere it runs only TestInGuest, which calls Run.
func Main(m *testing.M, here bool) {
	flag.Parse()
	if !here {
		for _, name := range []string{"run", "skip", "count", "short", "failfast", "shuffle", "v"} {
			testFlags = append(testFlags, "-test."+name+"="+flag.Lookup("test."+name).Value.String())
		}
		for name, value := range map[string]string{"run": "^" + launcher + "$", "skip": "", "count": "1"} {
			_ = flag.Set("test."+name, value) // these are valid
		}
	}
	testenv.Main(m)
}

// A Machine describes a guest.
type Machine struct {
	Package  string                    // the folder of the tests, from the top of the checkout
	Folder   string                    // the only one of the host's that the guest can write to
	Prebuilt []func(testing.TB) string // all that the tests get from testenv.Built, since the guest has no compilers
	Settings []string                  // for boot-rxe, as NAME=VALUE
	Env      []string                  // for the tests, as NAME=VALUE
}

// Run boots the guest, and runs the selected tests there.
func Run(t *testing.T, m Machine) {
	if !anySelected(t) {
		return
	}
	if reason, err := m.boot("--prepare").CombinedOutput(); err != nil {
		testenv.Missing(t, "a QEMU guest ("+strings.Join(strings.Fields(string(reason)), " ")+")")
	}
	for _, build := range m.Prebuilt {
		build(t)
	}
	tests := TestsOf(t, m.Package)

	skips := filepath.Join(m.Folder, "skips")
	testenv.Must(t, os.WriteFile(skips, nil, 0o644))
	inherited := slices.DeleteFunc(os.Environ(), func(setting string) bool { return !strings.HasPrefix(setting, "UDPREPLAY_TEST_") })
	env := slices.Concat([]string{"env", "-C", filepath.Join(testenv.Root(), m.Package)}, inherited, m.Env)
	guest := m.boot(slices.Concat(env, []string{skipLogVariable + "=" + skips, tests, "-test.timeout=20m"}, testFlags)...)
	guest.Env = append(guest.Env, "RXE_SHARE="+testenv.Root()+":"+filepath.Dir(tests), "RXE_TIMEOUT=1260", "RXE_MEM=2048")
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

func (m Machine) boot(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(testenv.Root(), ".ci", "boot-rxe"), args...)
	cmd.Dir = m.Folder
	cmd.Env = append(cmd.Environ(), m.Settings...)
	return cmd
}

// TestsOf builds the test program of a package in this module.
func TestsOf(t testing.TB, folder string) string {
	return testenv.Built(t, filepath.Base(folder)+".test", func(path string) *exec.Cmd {
		build := exec.Command("go", "test", "-c", "-o", path, "./"+folder)
		build.Dir, build.Env = testenv.Root(), append(os.Environ(), "CGO_ENABLED=0")
		return build
	})
}

// anySelected reports whether -run names a test, and so is worth a boot.
func anySelected(t *testing.T) bool {
	pattern, _, _ := strings.Cut(strings.TrimPrefix(testFlags[0], "-test.run="), "/")
	if pattern == "" {
		return true
	}
	names, err := exec.Command(os.Args[0], "-test.list="+pattern).Output()
	testenv.Must(t, err)
	return strings.Contains(string(names), "Test")
}
