// Package fakeverbs gives tests what package card cannot be: reliable queue
// pairs, and the devices of other vendors. It is a strict libibverbs.so.1, built
// from the C files in testdata, which the unchanged program loads in place of
// the real one. See docs/contributing/verbs-testing.md.
//
// A package that uses it calls testenv.Main from its TestMain.
package fakeverbs

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/ebitengine/purego"

	"github.com/udpreplay/udpreplay/internal/testing/emulation"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

const soname = "libibverbs.so.1"

// Library returns the path of the library.
func Library(t testing.TB) string {
	t.Helper()
	return emulation.Compile(t, "fakeverbs", soname, "-Wl,-soname,"+soname)
}

// New makes a host. Its reliable QPs reach those of any other.
func New(t testing.TB, options Options) *emulation.Host {
	t.Helper()
	builds := filepath.Dir(Library(t))
	fabric := filepath.Join(builds, "fabric")
	if os.Mkdir(fabric, 0o777) == nil { // where it cannot be made, only reliable QPs fail
		testenv.Must(t, os.Chmod(fabric, 0o777))
	}
	host := emulation.NewHost(t)
	host.AddEnv("LD_LIBRARY_PATH="+builds, "FAKEVERBS="+options.settings(), "FAKEVERBS_FABRIC="+fabric)
	return host
}

// Load is like New, but package ibv uses the host in this process, for the rest
// of the test, which cannot be a parallel one. A violation then ends the process.
func Load(t testing.TB, options Options) *emulation.Host {
	t.Helper()
	host := New(t, options)
	host.Setenv()
	// The loader answers a request by name with a library that it has loaded under that name.
	_, err := purego.Dlopen(Library(t), purego.RTLD_NOW)
	testenv.Must(t, err)
	library, err := purego.Dlopen(soname, purego.RTLD_NOW)
	testenv.Must(t, err)
	reset, err := purego.Dlsym(library, "fakeverbs_reset")
	if err != nil {
		t.Fatal("this process has already loaded the real libibverbs")
	}
	purego.SyscallN(reset)
	return host
}

// NoLibrary returns the variable with which a process cannot load libibverbs,
// and so opens no real device. It needs no compiler.
func NoLibrary(t testing.TB) string {
	t.Helper()
	return "LD_LIBRARY_PATH=" + emulation.OpenFolder(t, soname) // the loader stops at the empty file
}
