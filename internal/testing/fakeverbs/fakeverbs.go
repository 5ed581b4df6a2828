// Package fakeverbs gives tests an emulated RDMA card: a strict libibverbs.so.1,
// built from the C files in testdata, which the unchanged program loads in place
// of the real one. See docs/verbs-testing.md.
//
// A package that uses it calls testenv.Main from its TestMain. A test that sends
// frames runs under testenv.Isolate.
package fakeverbs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebitengine/purego"
	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

const soname = "libibverbs.so.1"

// Library returns the path of the library. It is compiled once; a guest that is
// given the folder of builds needs no compiler.
func Library(t testing.TB) string {
	t.Helper()
	return testenv.Built(t, "fakeverbs/"+soname, func(path string) *exec.Cmd {
		gcc := testenv.Program(t, "gcc", "gcc")
		if _, err := os.Stat("/usr/include/infiniband/verbs.h"); err != nil {
			testenv.Missing(t, "infiniband/verbs.h (package libibverbs-dev)")
		}
		sources, err := filepath.Glob(filepath.Join(testenv.Root(), "internal/testing/fakeverbs/testdata/*.c"))
		testenv.Must(t, err)
		return exec.Command(gcc, append([]string{"-shared", "-fPIC", "-O2", "-g", "-Wall", "-pthread", "-Wl,-soname," + soname, "-o", path}, sources...)...)
	})
}

// A NIC is the emulated hardware of one host. Reliable QPs reach those of any other NIC.
type NIC struct {
	t            testing.TB
	folder       string
	env          []string
	attached     []*exec.Cmd
	leaksAllowed bool
}

// New makes a NIC. When the test ends, it fails if a process broke a rule of
// verbs or left an object open.
func New(t testing.TB, options Options) *NIC {
	t.Helper()
	builds := filepath.Dir(Library(t))
	fabric := filepath.Join(builds, "fabric")
	if os.Mkdir(fabric, 0o777) == nil { // where it cannot be made, only reliable QPs fail
		testenv.Must(t, os.Chmod(fabric, 0o777))
	}
	n := &NIC{t: t, folder: openFolder(t, "report", "violations")}
	n.env = []string{"LD_LIBRARY_PATH=" + builds, "FAKEVERBS=" + options.settings(), "FAKEVERBS_FOLDER=" + n.folder, "FAKEVERBS_FABRIC=" + fabric}
	t.Cleanup(func() {
		if err := n.verdict(); err != nil {
			t.Error(err)
		}
	})
	return n
}

// openFolder makes a temporary folder of empty files that any user can write.
func openFolder(t testing.TB, files ...string) string {
	t.Helper()
	folder, err := os.MkdirTemp("", "fakeverbs-")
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

// Env returns the variables that make a process use the NIC.
func (n *NIC) Env() []string { return slices.Clone(n.env) }

// Attach makes cmd use the NIC, and returns it. If a signal kills it, what it
// left open is no failure.
func (n *NIC) Attach(cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = append(cmd.Environ(), n.env...)
	n.attached = append(n.attached, cmd)
	return cmd
}

// Load makes package ibv use the NIC in this process, for the rest of the test,
// which cannot be a parallel one. A violation then ends the process.
func (n *NIC) Load() *NIC {
	n.t.Helper()
	for _, variable := range n.env {
		name, value, _ := strings.Cut(variable, "=")
		n.t.Setenv(name, value)
	}
	// The loader answers a request by name with a library that it has loaded under that name.
	_, err := purego.Dlopen(Library(n.t), purego.RTLD_NOW)
	testenv.Must(n.t, err)
	library, err := purego.Dlopen(soname, purego.RTLD_NOW)
	testenv.Must(n.t, err)
	reset, err := purego.Dlsym(library, "fakeverbs_reset")
	if err != nil {
		n.t.Fatal("this process has already loaded the real libibverbs")
	}
	purego.SyscallN(reset)
	return n
}

// AllowLeaks accepts objects left open, for a process that is made to exit at once.
func (n *NIC) AllowLeaks() { n.leaksAllowed = true }

func (n *NIC) verdict() error {
	violations, err := os.ReadFile(filepath.Join(n.folder, "violations"))
	if len(violations) > 0 {
		return fmt.Errorf("verbs violation: %s", violations)
	}
	killed := slices.ContainsFunc(n.attached, func(cmd *exec.Cmd) bool { return cmd.ProcessState != nil && !cmd.ProcessState.Exited() })
	if open := n.Report().Open; open != 0 && !killed && !n.leaksAllowed {
		return fmt.Errorf("verbs objects left open: %d", open)
	}
	return err
}

// NoLibrary returns the variable with which a process cannot load libibverbs,
// and so opens no real device. It needs no compiler.
func NoLibrary(t testing.TB) string {
	t.Helper()
	return "LD_LIBRARY_PATH=" + openFolder(t, soname) // the loader stops at the empty file
}

// NewLink is testenv.NewLink for tests that receive through a NIC. A veth passes
// the buffers of UDP GSO on whole; this one cuts them into frames, as a wire does.
func NewLink(t testing.TB, n, mtu int) *testenv.Link {
	t.Helper()
	link := testenv.NewLink(t, n, mtu)
	segment := func(end testenv.End) {
		veth, err := netlink.LinkByName(end.Name)
		testenv.Must(t, err)
		testenv.Must(t, netlink.LinkSetGSOMaxSegs(veth, 1))
	}
	segment(link.Near)
	link.AtFar(func() { segment(link.Far) })
	return link
}
