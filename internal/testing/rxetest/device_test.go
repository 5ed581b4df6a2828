package rxetest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/internal/testing/guest"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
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

func ibvTests(t testing.TB) string { return guest.TestsOf(t, "ibv") }

// These are the tests that otherwise run on the emulated card, so they check that too.
func TestIbvOnRealQueuePairs(t *testing.T) {
	cmd := exec.Command(ibvTests(t), "-test.run=Reliable", "-test.v")
	cmd.Env = append(os.Environ(), "IBV_TEST_DEVICE="+os.Getenv(deviceVariable))
	if result := testenv.Run(t, cmd).Expect(0); !strings.Contains(result.Stdout, "--- PASS: TestReliable") {
		t.Errorf("no test ran:\n%s", result.Stdout)
	}
}
