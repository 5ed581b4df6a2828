package nictest

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// A card is an emulated NIC under its real driver.
type card struct {
	name   string // of the interface
	number int
	device string // as QEMU takes it
}

// Without iommu_platform, virtio_net has no DMA device and refuses zero-copy.
const virtioDevice = "virtio-net-pci,disable-legacy=on,iommu_platform=on"

var (
	virtio = card{"virtio", 1, virtioDevice} // it has zero-copy, and no offloads
	e1000e = card{"e1000e", 2, "e1000e"}     // it has scatter-gather and checksum offload
	// slow sends a frame a millisecond at most, and its ring fills as on a slow link.
	slow  = card{"slow", 3, virtioDevice + ",tx=timer,x-txtimer=1000000,x-txburst=1"}
	cards = []card{virtio, e1000e, slow}
)

// The hosts at the far end of the cable in use. They exist only in the neighbour table.
const farIPv4, farIPv6 = "198.51.100.2", "2001:db8::2"

func (c card) mac() string { return fmt.Sprintf("02:00:00:00:00:%02x", c.number) }

// qemuOptions put the card on a hub of its own, whose other port discards everything.
func (c card) qemuOptions() string {
	return fmt.Sprintf("-netdev hubport,id=%[1]s-cable,hubid=%[2]d -netdev hubport,id=%[1]s-end,hubid=%[2]d "+
		"-device %[3]s,id=%[1]s,netdev=%[1]s-cable,mac=%[4]s,romfile= "+
		"-object filter-dump,id=%[1]s-dump,netdev=%[1]s-cable,queue=rx,file=%[1]s.pcap", c.name, c.number, c.device, c.mac())
}

// runf runs commands that semicolons separate.
func runf(t *testing.T, format string, args ...any) {
	t.Helper()
	for command := range strings.SplitSeq(fmt.Sprintf(format, args...), ";") {
		words := strings.Fields(command)
		testenv.Run(t, exec.Command(words[0], words[1:]...)).Expect(0)
	}
}

func (c card) link(t *testing.T) netlink.Link {
	links, err := netlink.LinkList()
	testenv.Must(t, err)
	at := slices.IndexFunc(links, func(link netlink.Link) bool { return link.Attrs().HardwareAddr.String() == c.mac() })
	if at < 0 {
		t.Fatalf("no driver has taken the card %s", c.name)
	}
	return links[at]
}

// plugIn makes this card the way to the far hosts, with an MTU of 1500, until the test ends.
func (c card) plugIn(t *testing.T) {
	if link := c.link(t); link.Attrs().Name != c.name {
		testenv.Must(t, netlink.LinkSetName(link, c.name))
	}
	c.configure(t, "link set %s mtu 1500 up")
}

// configure runs a command of ip on the card, and then gives it the addresses that this may have cost it.
func (c card) configure(t *testing.T, command string) {
	ip := exec.Command("ip", "-batch", "-")
	var script strings.Builder
	for _, other := range cards {
		if name := other.link(t).Attrs().Name; other != c {
			fmt.Fprintf(&script, "link set %s down\naddress flush dev %[1]s\n", name)
		}
	}
	fmt.Fprintf(&script, command+`
		address replace 198.51.100.1/24 dev %[1]s
		address replace 2001:db8::1/64 dev %[1]s nodad
		neighbour replace %[2]s lladdr 02:00:00:00:01:00 dev %[1]s
		neighbour replace %[3]s lladdr 02:00:00:00:01:00 dev %[1]s
`, c.name, farIPv4, farIPv6)
	ip.Stdin = strings.NewReader(script.String())
	testenv.Run(t, ip).Expect(0)
	c.awaitCarrier(t, true)
}

func (c card) awaitCarrier(t *testing.T, want bool) {
	eventually(t, fmt.Sprint("the carrier of ", c.name, " to be ", want), func() bool {
		attrs := c.link(t).Attrs()
		return (attrs.RawFlags&unix.IFF_LOWER_UP != 0) == want && (attrs.RawFlags&unix.IFF_RUNNING != 0) == want
	})
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// setCable pulls the cable or puts it back, and waits until the driver has noticed.
func (c card) setCable(t *testing.T, connected bool) {
	request := fmt.Sprintf("set_link %s %s\n", c.name, map[bool]string{true: "on", false: "off"}[connected])
	serial, err := os.OpenFile("/dev/ttyS3", os.O_WRONLY|unix.O_NOCTTY, 0)
	testenv.Must(t, err)
	_, err = serial.WriteString(request)
	testenv.Must(t, err)
	testenv.Must(t, serial.Close())
	c.awaitCarrier(t, connected)
}

// setQueue gives the card a queueing discipline, until the test ends.
func (c card) setQueue(t *testing.T, discipline string) {
	runf(t, "tc qdisc replace dev %s root %s", c.name, discipline)
	t.Cleanup(func() { runf(t, "tc qdisc del dev %s root", c.name) })
}

// attachXDP has the driver run a program that passes everything, until the test ends.
func (c card) attachXDP(t *testing.T) {
	const pass = 2 // XDP_PASS
	code := []uint64{unix.BPF_ALU64 | unix.BPF_MOV | unix.BPF_K | pass<<32, unix.BPF_JMP | unix.BPF_EXIT}
	license := []byte{0}
	load := struct { // the start of union bpf_attr
		kind, instructions uint32
		code, license      unsafe.Pointer
	}{unix.BPF_PROG_TYPE_XDP, uint32(len(code)), unsafe.Pointer(&code[0]), unsafe.Pointer(&license[0])}
	program, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_LOAD, uintptr(unsafe.Pointer(&load)), unsafe.Sizeof(load))
	runtime.KeepAlive(load)
	if errno != 0 {
		t.Fatalf("load an XDP program: %v", errno)
	}
	defer unix.Close(int(program))
	testenv.Must(t, netlink.LinkSetXdpFdWithFlags(c.link(t), int(program), nl.XDP_FLAGS_DRV_MODE))
	t.Cleanup(func() { testenv.Must(t, netlink.LinkSetXdpFdWithFlags(c.link(t), -1, nl.XDP_FLAGS_DRV_MODE)) })
}
