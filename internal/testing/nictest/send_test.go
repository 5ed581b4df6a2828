package nictest

import (
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/doctor"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

var (
	small = slices.Concat(runs(70, 64, 1400), runs(5, 1025, 1471, 9, 17, 1))
	jumbo = runs(20, 8264, 4097, 8951, 64)
)

// calls counts the system calls of that name which any process makes during do.
func calls(t *testing.T, name string, do func()) int {
	tracing := t.TempDir()
	testenv.Must(t, unix.Mount("tracefs", tracing, "tracefs", 0, ""))
	defer func() { testenv.Must(t, unix.Unmount(tracing, 0)) }()
	testenv.Must(t, os.WriteFile(tracing+"/trace", nil, 0))
	testenv.Must(t, os.WriteFile(tracing+"/set_event", []byte("syscalls:sys_enter_"+name), 0))
	do()
	testenv.Must(t, os.WriteFile(tracing+"/set_event", nil, 0))
	trace, err := os.ReadFile(tracing + "/trace")
	testenv.Must(t, err)
	return strings.Count(string(trace), " sys_"+name+"(")
}

func TestSocketsWithAndWithoutOffloads(t *testing.T) {
	for _, c := range []struct {
		name     string
		card     card
		offloads string // for ethtool -K
	}{
		{"virtio", virtio, ""},
		{"no offloads", e1000e, "sg off tx off"},
		{"no checksums", e1000e, "sg on tx off"},
		{"offloads", e1000e, "sg on tx on"},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.card.plugIn(t)
			if c.offloads != "" {
				runf(t, "ethtool -K %s %s", c.card.name, c.offloads)
			}
			c.card.expectExact(t, slices.Concat(small, jumbo[:3])) // the last are sent as fragments

			c.card.configure(t, "link set %s mtu 9000")
			if calls(t, "vmsplice", func() { c.card.expectExact(t, jumbo) }) == 0 {
				t.Error("nothing was spliced")
			}
			c.card.expectExact(t, slices.Concat(small, jumbo), "--host", farIPv6)
			c.card.expectExact(t, jumbo, "--no-gso", "--host", "239.1.1.1", "-i", c.card.name)
		})
	}
}

func expectCheck(t *testing.T, c card, name string, status doctor.Status, detail string) {
	t.Helper()
	var report doctor.Report
	testenv.Run(t, testenv.Udpreplay(t, "doctor", "--json")).Expect(0).Summary(&report)
	if !slices.ContainsFunc(report.Checks, func(check doctor.Check) bool {
		return check.Section == "Interface "+c.name && check.Name == name && check.Status == status &&
			strings.Contains(check.Detail, detail)
	}) {
		t.Errorf("doctor does not say %s, %s, %q of %s: %+v", name, status, detail, c.name, report.Checks)
	}
}

func TestXDPCopiesWhereDoctorSaysSo(t *testing.T) {
	e1000e.plugIn(t)
	expectCheck(t, e1000e, "AF_XDP zero-copy", doctor.Note, "does not offer it")
	e1000e.expectExact(t, small, "--mode", "xdp").Expect(0, "in copy mode")

	virtio.plugIn(t)
	expectCheck(t, virtio, "AF_XDP zero-copy", doctor.Note, "until the driver runs an XDP program")
	virtio.expectExact(t, small, "--mode", "xdp").Expect(0, "in copy mode")
}

func TestZeroCopyXDP(t *testing.T) {
	virtio.plugIn(t)
	virtio.attachXDP(t)
	expectCheck(t, virtio, "AF_XDP zero-copy", doctor.OK, "offers it")
	for _, host := range []string{farIPv4, farIPv6, "239.1.1.1"} {
		virtio.expectExact(t, runs(150, 64, 1400, 17), "--mode", "xdp", "--host", host, "-i", virtio.name).Expect(0, "in zero-copy mode")
	}
}
