package route

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A Kind says who receives what is sent to a destination.
type Kind int

// The kinds of destination.
const (
	Unicast Kind = iota
	Multicast
	Broadcast
	Local // this host
)

// LoopbackIndex is that of the loopback interface, in every namespace.
const LoopbackIndex = 1

// LimitedBroadcast reaches every host on a link.
var LimitedBroadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})

// A Route is the kernel's answer for one destination.
type Route struct {
	Kind Kind
	Hop  Hop        // the gateway, or else the destination itself
	Src  netip.Addr // invalid if the kernel prefers none
	MTU  int        // 0 unless the route lowers the interface's
}

// A Hop is a neighbour on a link.
type Hop struct {
	Interface int
	Addr      netip.Addr
}

// Lookup finds the route to dst. Where via and src are given, the route leaves
// by that interface and from that local address.
func Lookup(dst netip.Addr, via *Interface, src netip.Addr) (Route, error) {
	if dst.IsLoopback() {
		return Route{Kind: Local, Hop: Hop{LoopbackIndex, dst}}, nil
	}
	if via == nil && dst.Zone() != "" {
		var err error
		if via, err = ByZone(dst.Zone()); err != nil {
			return Route{}, err
		}
	}
	route := Route{Hop: Hop{Addr: dst.WithZone("")}}
	if dst.IsMulticast() {
		route.Kind = Multicast
	} else if dst == LimitedBroadcast {
		route.Kind = Broadcast
	}
	var options netlink.RouteGetOptions
	if src.IsValid() && !src.IsUnspecified() && src.Is4() == dst.Is4() {
		options.SrcAddr = src.AsSlice()
	}
	if via != nil {
		options.OifIndex, route.Hop.Interface = via.Index, via.Index
	}
	found, err := netlink.RouteGetWithOptions(dst.AsSlice(), &options)
	if err != nil || len(found) == 0 {
		if via != nil {
			return route, nil // the user says that it is on this link
		}
		return Route{}, fmt.Errorf("find the route to %s: %w (add one, or pass --interface)", dst, err)
	}
	best := found[0]
	route.Hop.Interface, route.Src, route.MTU = best.LinkIndex, toAddr(best.Src), best.MTU
	switch gateway, other := best.Via.(*netlink.Via); {
	case route.Kind != Unicast:
	case best.Type == unix.RTN_LOCAL:
		route.Kind = Local
	case best.Type == unix.RTN_BROADCAST:
		route.Kind = Broadcast
	case best.Gw != nil:
		route.Hop.Addr = toAddr(best.Gw)
	case other: // an IPv4 route through an IPv6 gateway
		route.Hop.Addr = toAddr(gateway.Addr)
	}
	return route, nil
}

// IsListenedOn reports whether a UDP socket on this host has that port. If the kernel does
// not list its sockets, one may.
func IsListenedOn(port uint16) bool {
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		sockets, err := dump(func() ([]*netlink.Socket, error) { return netlink.SocketDiagUDP(family) })
		if err != nil && family == unix.AF_INET {
			return true
		}
		if slices.ContainsFunc(sockets, func(s *netlink.Socket) bool { return s.ID.SourcePort == port }) {
			return true
		}
	}
	return false
}
