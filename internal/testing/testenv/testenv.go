// Package testenv gives tests real parts to run on: the built command, network
// namespaces and outside programs. Where one cannot be had, the test is skipped
// with its name.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	noSkipVariable  = "UDPREPLAY_TEST_NO_SKIP"  // if set, a skip is a failure
	skipLogVariable = "UDPREPLAY_TEST_SKIP_LOG" // a file that gets a line for each skip
	sharedVariable  = "UDPREPLAY_TEST_BUILDS"   // the folder of things built once
)

// Main runs a package's tests. Packages that use Built or Binary call it from TestMain.
func Main(m *testing.M) {
	if os.Getenv(sharedVariable) != "" {
		os.Exit(m.Run())
	}
	folder, err := os.MkdirTemp("", "udpreplay-test-")
	if err == nil {
		err = os.Chmod(folder, 0o755) // some tests run what is built as another user
	}
	if err == nil {
		err = os.Setenv(sharedVariable, folder)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := m.Run()
	_ = os.RemoveAll(folder)
	os.Exit(status)
}

// Missing skips the test for want of what. In CI it fails the test instead.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv(noSkipVariable) != "" {
		t.Fatalf("needs %s", what)
	}
	if log, err := os.OpenFile(os.Getenv(skipLogVariable), os.O_WRONLY|os.O_APPEND, 0); err == nil {
		_, _ = fmt.Fprintf(log, "%s\t%s\n", what, t.Name())
		_ = log.Close()
	}
	t.Skipf("needs %s", what) //nolint:forbidigo // the one place that skips
}

// Program returns the path of an outside program, which that Debian package has.
func Program(t testing.TB, name, debianPackage string) string {
	t.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, fmt.Sprintf("%s (package %s)", name, debianPackage))
	return ""
}

// Root is the top folder of the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Built returns the path of a file that is made once for all tests, also those
// in other processes. If it is not there yet, the command from build makes it.
func Built(t testing.TB, name string, build func(path string) *exec.Cmd) string {
	t.Helper()
	folder := os.Getenv(sharedVariable)
	if folder == "" {
		t.Fatal("TestMain must call testenv.Main")
	}
	path := filepath.Join(folder, name)
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	lock, err := os.OpenFile(path+".lock", os.O_CREATE|os.O_RDONLY, 0o644)
	Must(t, err)
	defer lock.Close()
	Must(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	if _, err := os.Stat(path); err != nil {
		if output, err := build(path).CombinedOutput(); err != nil {
			t.Fatalf("build %s: %v\n%s", name, err, output)
		}
	}
	return path
}

// Binary returns the path of udpreplay, built as users build it.
func Binary(t testing.TB) string {
	t.Helper()
	return Built(t, "udpreplay", func(path string) *exec.Cmd {
		build := exec.Command("go", "build", "-o", path, "./cmd/udpreplay")
		build.Dir = Root()
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		return build
	})
}

// Must ends the test if err is an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// VerbsAllocate reports whether calls into libibverbs allocate. Those through purego
// do under the race detector, which makes its pool drop a share of what it is given.
func VerbsAllocate() bool {
	build, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
