package route

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
)

const (
	// The states in which the kernel itself would use an entry's address.
	usable = netlink.NUD_PERMANENT | netlink.NUD_NOARP | netlink.NUD_REACHABLE |
		netlink.NUD_PROBE | netlink.NUD_STALE | netlink.NUD_DELAY
	discardPort = 9
)

// Neighbours returns the MAC addresses of the hops, and asks on the link for
// those that the kernel does not know. Hops that stay silent for as long as
// patience are left out.
func Neighbours(ctx context.Context, patience time.Duration, hops ...Hop) (map[Hop]frame.MAC, error) {
	deadline := time.Now().Add(patience)
	for asked := false; ; asked = true {
		known, err := neighbourTable()
		if err != nil {
			return nil, err
		}
		waiting := false
		for _, hop := range hops {
			if _, ok := known[hop]; ok {
				continue
			}
			waiting = true
			if !asked {
				if err := solicit(hop); err != nil {
					return nil, fmt.Errorf("ask for the MAC address of %s: %w", hop.Addr, err)
				}
			}
		}
		if !waiting || time.Now().After(deadline) {
			return known, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// Unanswered picks the hops for whose MAC addresses the kernel has asked, and has had no answer.
func Unanswered(hops []Hop) []Hop {
	if len(hops) == 0 {
		return nil
	}
	entries, _ := listNeighbours() // with no list, nothing is known against them
	unanswered := map[Hop]bool{}
	for _, entry := range entries {
		unanswered[Hop{entry.LinkIndex, toAddr(entry.IP)}] = entry.State&(netlink.NUD_INCOMPLETE|netlink.NUD_FAILED) != 0
	}
	return slices.DeleteFunc(slices.Clone(hops), func(hop Hop) bool { return !unanswered[hop] })
}

// FailedHops gives each neighbour on which the kernel gives up from now on. The channel closes
// after the context has ended, and must be read until then.
func FailedHops(ctx context.Context) (<-chan Hop, error) {
	updates, failed := make(chan netlink.NeighUpdate), make(chan Hop, 1024)
	if err := netlink.NeighSubscribe(updates, ctx.Done()); err != nil {
		return nil, fmt.Errorf("watch the next hops: %w", err)
	}
	go func() {
		defer close(failed)
		for update := range updates {
			if update.Type == unix.RTM_NEWNEIGH && update.State&netlink.NUD_FAILED != 0 {
				failed <- Hop{update.LinkIndex, toAddr(update.IP)}
			}
		}
	}()
	return failed, nil
}

func listNeighbours() ([]netlink.Neigh, error) {
	return dump(func() ([]netlink.Neigh, error) { return netlink.NeighList(0, netlink.FAMILY_ALL) })
}

func neighbourTable() (map[Hop]frame.MAC, error) {
	entries, err := listNeighbours()
	if err != nil {
		return nil, fmt.Errorf("list neighbours: %w", err)
	}
	known := make(map[Hop]frame.MAC, len(entries))
	for _, entry := range entries {
		if entry.State&usable != 0 {
			var mac frame.MAC
			copy(mac[:], entry.HardwareAddr)
			known[Hop{entry.LinkIndex, toAddr(entry.IP)}] = mac
		}
	}
	return known, nil
}

// solicit starts ARP or neighbour discovery, as `ip neighbour add ... use` does.
// That takes CAP_NET_ADMIN; without it, an empty datagram to the hop's discard
// port has the same effect.
func solicit(hop Hop) error {
	request := nl.NewNetlinkRequest(unix.RTM_NEWNEIGH, unix.NLM_F_CREATE|unix.NLM_F_ACK)
	request.AddData(&netlink.Ndmsg{Family: uint8(family(hop.Addr)), Index: uint32(hop.Interface), Flags: netlink.NTF_USE})
	request.AddData(nl.NewRtAttr(netlink.NDA_DST, hop.Addr.AsSlice()))
	if _, err := request.Execute(unix.NETLINK_ROUTE, 0); !errors.Is(err, unix.EPERM) {
		return err
	}
	fd, err := unix.Socket(family(hop.Addr), unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// Refused only to the unprivileged before Linux 5.7, where the route then decides.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, hop.Interface)
	var to unix.Sockaddr = &unix.SockaddrInet6{Addr: hop.Addr.As16(), Port: discardPort, ZoneId: uint32(hop.Interface)}
	if hop.Addr.Is4() {
		to = &unix.SockaddrInet4{Addr: hop.Addr.As4(), Port: discardPort}
	}
	return unix.Sendto(fd, nil, 0, to)
}
