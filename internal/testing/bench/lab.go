package main

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// These are those of testenv's link 0, whose MACs are the ones that capgen writes.
var (
	sender   = netip.MustParseAddrPort("192.0.2.1:5000")
	receiver = netip.MustParseAddrPort("192.0.2.2:8888")
)

const (
	quickWarning    = "A quick trial of the harness: these figures mean nothing"
	jumboMTU        = 9000
	senderInterface = "near0"
	destinations    = 8           // of a spread job
	groups          = 16          // of an array; the receiving host has so many addresses, from receiver on
	patience        = time.Minute // for any one process
)

// A rig is what all parts share.
type rig struct {
	settings
	ours, tcpreplay        contender
	peers                  []contender // tcpreplay first
	senderCPU, receiverCPU int
	hugePagePool           bool // udpreplay would use it, and its pages do not count as resident
	report                 report
}

// A lab is the two hosts on which one part runs.
type lab struct {
	*rig
	t    *testing.T
	link *testenv.Link
}

func newRig(t *testing.T, s settings) *rig {
	testenv.Program(t, "taskset", "util-linux")
	if s.tcpreplayPath == "" {
		s.tcpreplayPath = testenv.Program(t, "tcpreplay", "tcpreplay")
	}
	r := &rig{settings: s, ours: udpreplayAt(s.udpreplay), tcpreplay: tcpreplayAt(s.tcpreplayPath)}
	r.peers = []contender{r.tcpreplay}
	if s.ska != "" {
		r.peers = append(r.peers, skaAt(s.ska)...)
	}
	r.peers = append(r.peers, s.peers...)
	names := map[string]bool{}
	for _, c := range append([]contender{r.ours}, r.peers...) {
		if names[c.name] {
			t.Fatalf("two contenders are called %s: put NAME= before the peer's path", c.name)
		}
		names[c.name] = true
		_, err := exec.LookPath(c.program)
		testenv.Must(t, err)
	}

	var allowed unix.CPUSet
	testenv.Must(t, unix.SchedGetaffinity(0, &allowed))
	if allowed.Count() < 2 {
		t.Fatal("needs two CPUs")
	}
	for !allowed.IsSet(r.senderCPU) {
		r.senderCPU++
	}
	for r.receiverCPU = r.senderCPU + 1; !allowed.IsSet(r.receiverCPU); {
		r.receiverCPU++
	}
	// This process wakes during runs, and must not do so on the sender's CPU.
	testenv.Run(t, exec.Command("taskset", "-apc", strconv.Itoa(r.receiverCPU), strconv.Itoa(os.Getpid()))).Expect(0)
	pool, _ := os.ReadFile("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages") // there may be none
	r.hugePagePool = len(pool) > 0 && pool[0] != '0'
	r.describe()
	return r
}

func (r *rig) describe() {
	if r.quick {
		r.report.note("**%s.**", quickWarning)
	}
	if r.hugePagePool {
		r.report.note("Peak memory is not measured: this host has reserved huge pages, which would hide it.")
	}
	var host unix.Utsname
	_ = unix.Uname(&host) // it fails only for a bad pointer
	processor := unix.ByteSliceToString(host.Machine[:])
	info, _ := os.ReadFile("/proc/cpuinfo") // not every machine names its model
	if _, rest, found := strings.Cut(string(info), "model name\t: "); found {
		processor = firstLine(rest)
	}
	version := func(c contender) string {
		text, _ := exec.Command(c.program, "--version").CombinedOutput()
		return firstLine(string(text))
	}
	r.report.note("%s, Linux %s; sender on CPU %d, receiver on CPU %d; rounds: %d. %s; %s.", processor,
		unix.ByteSliceToString(host.Release[:]), r.senderCPU, r.receiverCPU, r.rounds, version(r.ours), version(r.tcpreplay))
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return line
}

func newLab(t *testing.T, r *rig) *lab {
	l := &lab{rig: r, t: t, link: testenv.NewLink(t, 0, jumboMTU)}
	near, err := netlink.LinkByName(l.link.Near.Name)
	testenv.Must(t, err)
	// The far namespace takes the pair with it, but too late for the next part.
	t.Cleanup(func() { _ = netlink.LinkDel(near) })
	for n := range groups {
		address := net.IP(destination(n).Addr().AsSlice())
		l.link.AtFar(func() {
			far, err := netlink.LinkByName(l.link.Far.Name)
			testenv.Must(t, err)
			testenv.Must(t, netlink.AddrReplace(far, &netlink.Addr{IPNet: &net.IPNet{IP: address, Mask: net.CIDRMask(24, 32)}}))
		})
		testenv.Must(t, netlink.NeighSet(&netlink.Neigh{
			LinkIndex: near.Attrs().Index, State: netlink.NUD_PERMANENT, IP: address, HardwareAddr: l.link.Far.MAC,
		}))
	}
	return l
}

func (l *lab) setMTU(mtu int) {
	set := func(name string) {
		link, err := netlink.LinkByName(name)
		testenv.Must(l.t, err)
		testenv.Must(l.t, netlink.LinkSetMTU(link, mtu))
	}
	set(l.link.Near.Name)
	l.link.AtFar(func() { set(l.link.Far.Name) })
}

// fieldFor sets the link's MTU to the usual one for payloads of that size, and adds
// tcpreplay's AF_XDP mode if it has one. That sends no jumbo frames.
func (l *lab) fieldFor(kind string, size int) []contender {
	if size > 1472 {
		l.setMTU(jumboMTU)
		return l.field(kind)
	}
	l.setMTU(1500)
	if help, _ := exec.Command(l.tcpreplay.program, "--help").CombinedOutput(); strings.Contains(string(help), "--xdp") {
		return append(l.field(kind), l.tcpreplay.with("--xdp"))
	}
	return l.field(kind)
}

func destination(n int) netip.AddrPort {
	address := receiver.Addr().As4()
	address[3] += byte(n)
	return netip.AddrPortFrom(netip.AddrFrom4(address), receiver.Port())
}

// field is udpreplay, and then the peers that do this kind of job.
func (l *lab) field(kind string) []contender {
	return slices.DeleteFunc(append([]contender{l.ours}, l.peers...), func(c contender) bool { return !c.does(kind) })
}

// length shortens a run for a quick trial.
func (l *lab) length(full time.Duration) time.Duration {
	if l.quick {
		return full / 5
	}
	return full
}

// bounded returns a command that does not run for ever.
func (l *lab) bounded(program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(l.t.Context(), patience)
	l.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = time.Second
	return cmd
}

// pinned returns a bounded command that runs on one CPU.
func (l *lab) pinned(cpu int, words ...string) *exec.Cmd {
	return l.bounded("taskset", append([]string{"-c", strconv.Itoa(cpu)}, words...)...)
}

// compiled returns the path of a program of the folder c.
func (l *lab) compiled(name string, libraries ...string) string {
	return testenv.Built(l.t, name, func(path string) *exec.Cmd {
		source := filepath.Join(testenv.Root(), "internal/testing/bench/c", name+".c")
		return exec.Command(testenv.Program(l.t, "gcc", "gcc"), append([]string{"-O2", "-Wall", "-o", path, source}, libraries...)...)
	})
}

func save(folder, name string, content []byte) error {
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	path := filepath.Join(folder, name)
	fmt.Fprintln(os.Stderr, "writing", path)
	return os.WriteFile(path, content, 0o644)
}
