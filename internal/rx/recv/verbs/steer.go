package verbs

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/packet/route"
)

// choosePort finds the interface on which the endpoints' packets come, and its
// RDMA port. via is the user's choice, or nil.
func choosePort(endpoints []netip.AddrPort, via *route.Interface) (*route.RDMAPort, *route.Interface, error) {
	ports, err := route.RawPorts(via)
	if err != nil {
		return nil, nil, err
	}
	for _, endpoint := range endpoints {
		addr := endpoint.Addr()
		if addr.IsLoopback() {
			return nil, nil, fmt.Errorf("packets to %v never cross a network card", addr)
		}
		owner, err := route.ByAddress(addr)
		switch {
		case err != nil: // a group, a broadcast address or a wildcard
		case via == nil:
			via = owner
		case via.Index != owner.Index:
			return nil, nil, fmt.Errorf("%v belongs to %s, and one queue pair serves only %s", addr, owner.Name, via.Name)
		}
	}
	if via == nil && len(ports) > 1 && endpoints[0].Addr().IsMulticast() {
		if to, err := route.Lookup(endpoints[0].Addr(), nil, netip.Addr{}); err == nil {
			via, _ = route.ByIndex(to.Hop.Interface)
		}
	} else if via == nil && len(ports) == 1 {
		if via, err = route.ByName(ports[0].Interfaces[0]); err != nil {
			return nil, nil, err
		}
	}
	carriers := slices.DeleteFunc(slices.Clone(ports), func(p route.RDMAPort) bool { return via == nil || !p.Carries(via) })
	switch {
	case len(carriers) == 0:
		return nil, nil, fmt.Errorf("raw-packet QPs are on %s: choose with --interface or --bind", route.PortNames(ports))
	case len(carriers) > 1:
		return nil, nil, fmt.Errorf("packets to %s may come by any of %s, as on a bond, "+
			"and a queue pair receives from only one port: use sockets", via.Name, route.PortNames(carriers))
	case len(via.Tags) > 1:
		return nil, nil, errors.New("a flow rule cannot match the stacked VLANs of " + via.Name)
	case len(via.Tags) == 1 && via.Tags[0].Protocol != unix.ETH_P_8021Q: // the card would take the rule, and match nothing
		return nil, nil, errors.New("a flow rule cannot match the 802.1ad tag of " + via.Name)
	}
	return &carriers[0], via, nil
}

// flowsFor gives an endpoint's rules: one, or one for each family if it has no address.
func flowsFor(endpoint netip.AddrPort, via *route.Interface) []ibv.Flow {
	addr, mac := endpoint.Addr(), via.MAC
	if !addr.IsValid() {
		flows := flowsFor(netip.AddrPortFrom(netip.IPv4Unspecified(), endpoint.Port()), via)
		if _, err := via.Address(netip.IPv6Unspecified()); err == nil {
			flows = append(flows, flowsFor(netip.AddrPortFrom(netip.IPv6Unspecified(), endpoint.Port()), via)...)
		}
		return flows
	}
	if addr.IsMulticast() {
		mac = frame.MulticastMAC(addr)
	} else if to, err := route.Lookup(addr, nil, netip.Addr{}); err == nil && to.Kind == route.Broadcast {
		mac = frame.BroadcastMAC
	}
	flow := ibv.Flow{MAC: mac[:], Destination: endpoint}
	if len(via.Tags) > 0 {
		flow.VLAN = via.Tags[0].ID
	}
	return []ibv.Flow{flow}
}
