// Package route asks the kernel how a destination is reached: by which
// interface and RDMA port, from which address, and through which next hop.
package route

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
)

// xdpAttachedMulti is XDP_ATTACHED_MULTI: programs in the driver and on the card.
const xdpAttachedMulti = 4

// An Interface is a network interface of this host.
type Interface struct {
	Name  string
	Index int
	MTU   int
	MAC   frame.MAC // zero unless it is Ethernet
	Up    bool      // switched on, and not known to lack a carrier
	// NativeXDP says that its driver runs an XDP program.
	NativeXDP bool
	// Tags are the VLAN tags of its frames, outermost first.
	Tags []frame.Tag
	// Base is the index of the interface below all VLANs: its own, if it is none.
	Base int
}

// ByName finds an interface.
func ByName(name string) (*Interface, error) {
	link, err := netlink.LinkByName(name)
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		return nil, fmt.Errorf("there is no interface %q (`ip link` lists them)", name)
	} else if err != nil {
		return nil, fmt.Errorf("find interface %q: %w", name, err)
	}
	return describe(link)
}

// ByIndex finds an interface.
func ByIndex(index int) (*Interface, error) {
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return nil, fmt.Errorf("find interface %d: %w", index, err)
	}
	return describe(link)
}

// ByAddress finds the interface that has a local address.
func ByAddress(local netip.Addr) (*Interface, error) {
	if local.Zone() != "" {
		return ByZone(local.Zone())
	}
	addrs, err := addresses(local)
	if err != nil {
		return nil, err
	}
	for _, addr := range addrs {
		if toAddr(addr.IP) == local || local.IsLoopback() && addr.IP.IsLoopback() {
			return ByIndex(addr.LinkIndex)
		}
	}
	return nil, fmt.Errorf("no interface has the address %s (`ip address` lists them)", local)
}

// ByZone finds the interface that an address's zone names or numbers.
func ByZone(zone string) (*Interface, error) {
	var index int
	if _, err := fmt.Sscanf(zone+"\n", "%d\n", &index); err == nil {
		return ByIndex(index)
	}
	return ByName(zone)
}

// Chosen is the interface that a user chose by its name or its address, if either.
func Chosen(name string, local netip.Addr) (*Interface, error) {
	var chosen *Interface
	var err error
	if local.IsValid() && !local.IsUnspecified() {
		chosen, err = ByAddress(local)
	}
	if err == nil && name != "" {
		return ByName(name)
	}
	return chosen, err
}

func describe(link netlink.Link) (*Interface, error) {
	attrs := link.Attrs()
	i := &Interface{Name: attrs.Name, Index: attrs.Index, MTU: attrs.MTU, Base: attrs.Index,
		Up: attrs.RawFlags&(unix.IFF_UP|unix.IFF_LOWER_UP) == unix.IFF_UP|unix.IFF_LOWER_UP}
	i.NativeXDP = attrs.Xdp != nil && (attrs.Xdp.AttachMode == nl.XDP_ATTACHED_DRV || attrs.Xdp.AttachMode == xdpAttachedMulti)
	if len(attrs.HardwareAddr) == len(i.MAC) {
		i.MAC = frame.MAC(attrs.HardwareAddr)
	}
	vlan, ok := link.(*netlink.Vlan)
	if !ok {
		return i, nil
	}
	tag := frame.Tag{Protocol: uint16(vlan.VlanProtocol), ID: uint16(vlan.VlanId)}
	if attrs.NetNsID >= 0 { // its parent is in another namespace
		i.Tags = []frame.Tag{tag}
		return i, nil
	}
	parent, err := ByIndex(attrs.ParentIndex)
	if err != nil {
		return nil, err
	}
	i.Tags, i.Base = append(parent.Tags, tag), parent.Base
	return i, nil
}

// Address is the interface's best address for talking to peer.
func (i *Interface) Address(peer netip.Addr) (netip.Addr, error) {
	addrs, err := addresses(peer)
	if err != nil {
		return netip.Addr{}, err
	}
	addrs = slices.DeleteFunc(addrs, func(a netlink.Addr) bool { return a.LinkIndex != i.Index })
	if len(addrs) == 0 {
		return netip.Addr{}, fmt.Errorf("%s has no address from which to send to %s: give it one, or pass --bind", i.Name, peer)
	}
	wantLinkLocal := peer.IsLinkLocalUnicast() || peer.Is6() && peer.IsLinkLocalMulticast()
	best := slices.IndexFunc(addrs, func(a netlink.Addr) bool { return a.IP.IsLinkLocalUnicast() == wantLinkLocal })
	return toAddr(addrs[max(best, 0)].IP), nil
}

// addresses lists the host's addresses of like's family.
func addresses(like netip.Addr) ([]netlink.Addr, error) {
	addrs, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, family(like)) })
	if err != nil {
		return nil, fmt.Errorf("list this host's addresses: %w", err)
	}
	return addrs, nil
}

// dump repeats a listing that a change in the kernel's table interrupted.
func dump[T any](list func() ([]T, error)) (items []T, err error) {
	for range 10 {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

func family(addr netip.Addr) int {
	if addr.Is4() {
		return netlink.FAMILY_V4
	}
	return netlink.FAMILY_V6
}

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}
