package emulation

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// Compile returns the path of a shared library, made from the C files in the
// testdata folder of the package of that name. It is compiled once; a guest that
// is given the folder of builds needs no compiler.
func Compile(t testing.TB, pkg, file string, flags ...string) string {
	t.Helper()
	return testenv.Built(t, filepath.Join(pkg, file), func(path string) *exec.Cmd {
		gcc := testenv.Program(t, "gcc", "gcc")
		if _, err := os.Stat("/usr/include/infiniband/mlx5dv.h"); err != nil {
			testenv.Missing(t, "infiniband/mlx5dv.h (package libibverbs-dev)")
		}
		folder := filepath.Join(testenv.Root(), "internal/testing")
		shared := filepath.Join(folder, "emulation/testdata")
		sources, err := filepath.Glob(filepath.Join(folder, pkg, "testdata/*.c"))
		testenv.Must(t, err)
		common := []string{"-shared", "-fPIC", "-O2", "-g", "-Wall", "-pthread",
			"-D_GNU_SOURCE", "-I", shared, "-o", path, filepath.Join(shared, "report.c")}
		return exec.Command(gcc, slices.Concat(common, flags, sources)...)
	})
}

// A Host is the emulated RDMA hardware of one host.
type Host struct {
	Folder string // temporary, and open to every user

	t            testing.TB
	env          []string
	attached     []*exec.Cmd
	leaksAllowed bool
}

// NewHost makes a Host. When the test ends, it fails if a process broke a rule
// of verbs or left an object open.
func NewHost(t testing.TB) *Host {
	t.Helper()
	h := &Host{t: t, Folder: OpenFolder(t, "report", "violations")}
	h.AddEnv("EMULATION_FOLDER=" + h.Folder)
	t.Cleanup(func() {
		if err := h.verdict(); err != nil {
			t.Error(err)
		}
	})
	return h
}

// OpenFolder makes a temporary folder of empty files that any user can write.
func OpenFolder(t testing.TB, files ...string) string {
	t.Helper()
	folder, err := os.MkdirTemp("", "emulation-")
	testenv.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	testenv.Must(t, os.Chmod(folder, 0o777))
	for _, name := range files {
		path := filepath.Join(folder, name)
		testenv.Must(t, os.WriteFile(path, nil, 0o666))
		testenv.Must(t, os.Chmod(path, 0o666))
	}
	return folder
}

// AddEnv adds variables, as NAME=VALUE, to those of Env.
func (h *Host) AddEnv(variables ...string) { h.env = append(h.env, variables...) }

// Env returns the variables that make a process use the Host.
func (h *Host) Env() []string { return slices.Clone(h.env) }

// Setenv sets those variables in this process, for the rest of the test.
func (h *Host) Setenv() {
	for _, variable := range h.env {
		name, value, _ := strings.Cut(variable, "=")
		h.t.Setenv(name, value)
	}
}

// Attach makes cmd use the Host, and returns it. If a signal kills it, what it
// left open is no failure.
func (h *Host) Attach(cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = append(cmd.Environ(), h.env...)
	h.attached = append(h.attached, cmd)
	return cmd
}

// AllowLeaks accepts objects left open, for a process that is made to exit at once.
func (h *Host) AllowLeaks() { h.leaksAllowed = true }

// ExpectViolation checks that the Host would fail the test with that text, and
// then lets the test pass. It is for tests of the emulations themselves.
func (h *Host) ExpectViolation(text string) {
	h.t.Helper()
	if err := h.verdict(); err == nil || !strings.Contains(err.Error(), text) {
		h.t.Errorf("the verdict is %v, want %q", err, text)
	}
	testenv.Must(h.t, os.Truncate(filepath.Join(h.Folder, "violations"), 0))
	h.AllowLeaks()
}

func (h *Host) verdict() error {
	violations, err := os.ReadFile(filepath.Join(h.Folder, "violations"))
	if len(violations) > 0 {
		return fmt.Errorf("verbs violation: %s", violations)
	}
	killed := slices.ContainsFunc(h.attached, func(cmd *exec.Cmd) bool { return cmd.ProcessState != nil && !cmd.ProcessState.Exited() })
	if open := h.Report().Open; open != 0 && !killed && !h.leaksAllowed {
		return fmt.Errorf("verbs objects left open: %d", open)
	}
	return err
}

// Flag writes a bool as the C code reads it.
func Flag(on bool) int {
	if on {
		return 1
	}
	return 0
}
