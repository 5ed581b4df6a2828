package rxetest

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/internal/testenv"
)

// rxeInterface returns the name of the interface that the rxe device sits on.
func rxeInterface(t testing.TB) string {
	t.Helper()
	device := os.Getenv(deviceVariable)
	name, err := os.ReadFile(filepath.Join("/sys/class/infiniband", device, "parent")) // only rxe has this file
	if err != nil {
		t.Fatalf("%s=%s names no rxe device: %v", deviceVariable, device, err)
	}
	return strings.TrimSpace(string(name))
}

// rxeAddress returns this host's IPv4 address on the rxe device.
func rxeAddress(t testing.TB) string {
	t.Helper()
	link, err := netlink.LinkByName(rxeInterface(t))
	testenv.Must(t, err)
	addrs, err := netlink.AddrList(link, netlink.FAMILY_V4)
	testenv.Must(t, err)
	if len(addrs) == 0 {
		t.Fatalf("%s has no IPv4 address", link.Attrs().Name)
	}
	return addrs[0].IP.String()
}

func TestCommandRuns(t *testing.T) {
	help := testenv.Run(t, testenv.Udpreplay(t, "--help")).Expect(0)
	if !strings.Contains(help.Stdout, "Usage:") {
		t.Errorf("help is %q", help.Stdout)
	}
}

func TestIsolatedLinkTakesVLAN(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	near, err := net.InterfaceByName(testenv.NewLink(t, 0, 1500).Near.Name)
	testenv.Must(t, err)
	vlan := &netlink.Vlan{LinkAttrs: netlink.NewLinkAttrs(), VlanId: 7}
	vlan.Name, vlan.ParentIndex = "vlan7", near.Index
	if err := netlink.LinkAdd(vlan); err != nil {
		testenv.Missing(t, "VLAN interfaces (module 8021q)")
	}
	_, err = net.InterfaceByName(vlan.Name)
	testenv.Must(t, err)
}
