package testenv

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// A Link is a veth pair from an isolated test's host to a far host of its own.
// Link n joins near<n> (192.0.2.1, 2001:db8::1, MAC 02:00:00:00:0n:01) to far<n>
// (.2, ::2, :02). Links 1 and 2 use 198.51.100.0/24 and 203.0.113.0/24, and
// 2001:db8:n::/64.
type Link struct {
	Near, Far End

	t   testing.TB
	far netns.NsHandle
}

// An End is one interface of a Link.
type End struct {
	Name, IPv4, IPv6 string
	MAC              net.HardwareAddr
}

// NewLink makes link n, from 0 to 2, and returns once it carries packets.
func NewLink(t testing.TB, n, mtu int) *Link {
	t.Helper()
	if os.Getenv(isolatedVariable) == "" {
		t.Fatal("NewLink needs Isolate")
	}
	end := func(name string, host int) End {
		return End{
			Name: fmt.Sprint(name, n),
			IPv4: fmt.Sprintf("%s.%d", []string{"192.0.2", "198.51.100", "203.0.113"}[n], host),
			IPv6: net.ParseIP(fmt.Sprintf("2001:db8:%d::%d", n, host)).String(),
			MAC:  net.HardwareAddr{2, 0, 0, 0, byte(n), byte(host)},
		}
	}
	l := &Link{t: t, Near: end("near", 1), Far: end("far", 2)}
	l.visit(func() (err error) {
		l.far, err = netns.New()
		return err
	}, func() { Must(t, loopbackUp()) })
	t.Cleanup(func() { _ = l.far.Close() })

	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.MTU, veth.HardwareAddr = l.Near.Name, mtu, l.Near.MAC
	veth.NumTxQueues, veth.NumRxQueues = 2, 2 // for two AF_XDP threads
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = l.Far.Name, l.Far.MAC, netlink.NsFd(l.far)
	if err := netlink.LinkAdd(veth); err != nil {
		Missing(t, fmt.Sprintf("veth interfaces (%v)", err))
	}
	l.Near.raise(t)
	l.AtFar(func() { l.Far.raise(t); AwaitCarrier(t, l.Far.Name) })
	AwaitCarrier(t, l.Near.Name)
	return l
}

// AtFar calls do on the far host: sockets that it opens and processes that it
// starts stay there. Goroutines that it starts do not.
func (l *Link) AtFar(do func()) {
	l.t.Helper()
	l.visit(func() error { return netns.Set(l.far) }, do)
}

func (l *Link) visit(enter func() error, do func()) {
	l.t.Helper()
	runtime.LockOSThread()
	home, err := netns.Get()
	Must(l.t, err)
	defer func() {
		Must(l.t, netns.Set(home))
		_ = home.Close()
		runtime.UnlockOSThread()
	}()
	Must(l.t, enter())
	do()
}

func (e End) raise(t testing.TB) {
	link, err := netlink.LinkByName(e.Name)
	Must(t, err)
	// Duplicate address detection would hold back the link-local address for a second.
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/"+e.Name+"/accept_dad", []byte("0"), 0)
	for _, prefix := range []string{e.IPv4 + "/24", e.IPv6 + "/64"} {
		addr, err := netlink.ParseAddr(prefix)
		Must(t, err)
		addr.Flags = unix.IFA_F_NODAD
		if err := netlink.AddrAdd(link, addr); err != nil {
			Missing(t, fmt.Sprintf("IPv4 and IPv6 in a namespace (%v)", err))
		}
	}
	Must(t, netlink.LinkSetUp(link))
}

// AwaitCarrier waits for an interface's link-local address, which the kernel adds once it
// has noticed the carrier. Until then the link drops packets.
func AwaitCarrier(t testing.TB, name string) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		link, err := netlink.LinkByName(name)
		Must(t, err)
		addrs, _ := netlink.AddrList(link, netlink.FAMILY_V6) // an interrupted dump is tried again
		for _, addr := range addrs {
			if addr.IP.IsLinkLocalUnicast() && addr.Flags&unix.IFA_F_TENTATIVE == 0 {
				return
			}
		}
	}
	t.Fatalf("%s has no carrier", name)
}

// NeedXDP skips the test unless it may open AF_XDP sockets.
func NeedXDP(t testing.TB) {
	t.Helper()
	fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		Missing(t, fmt.Sprintf("AF_XDP (%v)", err))
	}
	_ = unix.Close(fd)
}
