// Package card gives tests an emulated ConnectX card below the installed
// libibverbs and mlx5 provider, which run unchanged. A preloaded library, built
// from the C files in testdata, answers them as the kernel would, and one of its
// threads plays the card. See docs/contributing/verbs-testing.md.
//
// A package that uses it calls testenv.Main from its TestMain, and a test runs
// in a namespace, through testenv.Isolate or Isolate.
package card

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/internal/testing/emulation"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// Library returns the path of the library that is preloaded.
func Library(t testing.TB) string {
	t.Helper()
	if _, err := os.Stat("/etc/libibverbs.d/mlx5.driver"); err != nil {
		testenv.Missing(t, "the mlx5 provider (package ibverbs-providers)")
	}
	return emulation.Compile(t, "card", "libcard.so", "-std=gnu2x",
		"-U_FORTIFY_SOURCE", "-flto", "-fno-strict-aliasing", "-fvisibility=hidden")
}

// New makes a host with cards. Their GIDs are those of the interfaces as they are now.
func New(t testing.TB, options Options) *emulation.Host {
	t.Helper()
	library := Library(t)
	if options.Devices == nil {
		options.Devices = []Device{{}}
	}
	host := emulation.NewHost(t)
	sysfs := filepath.Join(host.Folder, "sys")
	for i, device := range options.Devices {
		describe(t, sysfs, i, device, !options.NoDropCounter)
	}
	host.AddEnv("LD_PRELOAD="+library, "SYSFS_PATH="+sysfs, "CARD="+options.settings())
	return host
}

// Isolate is testenv.Isolate for a test that calls Load.
func Isolate(t *testing.T) bool {
	t.Helper()
	return testenv.Isolate(t, "LD_PRELOAD="+Library(t))
}

// Load is like New, but the test's own process uses the cards. A test can call
// it once, after Isolate. A violation then ends the process.
func Load(t testing.TB, options Options) *emulation.Host {
	t.Helper()
	if os.Getenv("LD_PRELOAD") != Library(t) || os.Getenv("CARD") != "" {
		t.Fatal("card.Load needs card.Isolate, and works once in a process")
	}
	host := New(t, options)
	host.Setenv()
	return host
}

// NewLink is testenv.NewLink for tests that receive through a card. A veth passes
// the buffers of UDP GSO on whole; this one cuts them into frames, as a wire does.
func NewLink(t testing.TB, n, mtu int) *testenv.Link {
	t.Helper()
	link := testenv.NewLink(t, n, mtu)
	segment := func(end testenv.End) netlink.Link {
		veth, err := netlink.LinkByName(end.Name)
		testenv.Must(t, err)
		testenv.Must(t, netlink.LinkSetGSOMaxSegs(veth, 1))
		return veth
	}
	link.AtFar(func() { segment(link.Far) })
	ingress := &netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: segment(link.Near).Attrs().Index, Parent: netlink.HANDLE_INGRESS}}
	if err := netlink.QdiscAdd(ingress); err != nil { // flow rules take frames from the kernel there
		testenv.Missing(t, fmt.Sprintf("the ingress queueing discipline (%v)", err))
	}
	return link
}
