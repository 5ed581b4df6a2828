package rc

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/ibv"
)

// A source is a GID of an active port, from which a queue pair can send.
type source struct {
	device string
	port   ibv.Port
	gid    ibv.GID
	pkey   uint16 // the InfiniBand partition; 0 for the port's first
}

func (s source) addressing() addressing {
	switch {
	case !s.port.Ethernet:
		return infiniBand
	case s.gid.Type == ibv.GIDRoCEv2:
		return roceV2
	}
	return roceV1
}

func (s source) String() string {
	return fmt.Sprintf("%s port %d (%v)", s.device, s.port.Number, s.addressing())
}

// findSource picks the source that goes with a TCP connection's local address.
func findSource(local netip.Addr) (source, error) {
	names, err := ibv.Devices()
	if err != nil {
		return source{}, err
	}
	var sources []source
	var broken error // matters only if no other device will do
	for _, name := range names {
		found, err := sourcesOf(name)
		sources, broken = append(sources, found...), cmp.Or(broken, err)
	}
	guid, pkey := ipoibPort(local)
	if best, ok := bestSource(sources, local, guid); ok {
		if best.addressing() == infiniBand && bytes.Equal(best.gid.Addr.AsSlice()[8:], guid) {
			best.pkey = pkey
		}
		return best, nil
	}
	if local.IsLoopback() {
		return source{}, cmp.Or(broken, errors.New("no RDMA port is active (see rdma link)"))
	}
	return source{}, cmp.Or(broken, fmt.Errorf("no active RDMA port has the address %v (connect through an RDMA interface)", local))
}

func sourcesOf(name string) (sources []source, err error) {
	device, err := ibv.Open(name)
	if err != nil {
		return nil, err
	}
	defer device.Close()
	for number := 1; number <= device.Attributes().Ports; number++ {
		port, err := device.Port(number)
		if err != nil {
			return sources, err
		}
		if !port.Connectable {
			return nil, fmt.Errorf("%s is neither InfiniBand nor RoCE, and iWARP and EFA cannot make these connections", name)
		}
		if port.State == ibv.PortActive {
			for _, gid := range port.GIDs {
				sources = append(sources, source{device: name, port: port, gid: gid})
			}
		}
	}
	return sources, nil
}

// bestSource ranks the sources, and takes the first of the best. Over loopback
// any will do, since both ends are on this host and make the same choice.
func bestSource(sources []source, local netip.Addr, guid []byte) (best source, ok bool) {
	bestRank := 0
	for _, s := range sources {
		kind, address := s.addressing(), s.gid.Addr.Unmap()
		own := kind != infiniBand && address == local.WithZone("")
		if own && local.Zone() != "" { // the same link-local address may be on several interfaces
			own = slices.Contains(s.port.Interfaces, local.Zone())
		}
		rank := 1 + slices.Index([]bool{
			own && kind == roceV2,
			own,
			kind == infiniBand && bytes.Equal(s.gid.Addr.AsSlice()[8:], guid),
			kind == infiniBand, // a LID does not depend on the way that TCP took
			local.IsLoopback() && kind == roceV2 && address.Is4(),
			local.IsLoopback() && kind == roceV2 && !address.IsLinkLocalUnicast(),
			local.IsLoopback(),
		}, true)
		if rank != 0 && (!ok || rank < bestRank) {
			best, bestRank, ok = s, rank, true
		}
	}
	return best, ok
}

// ipoibPort returns the port's GUID and the partition key of the IPoIB interface
// with this address, or nil and 0.
func ipoibPort(local netip.Addr) (guid []byte, pkey uint16) {
	links, _ := netlink.LinkList() // without them, the first port is taken
	for _, link := range links {
		guid, pkey = ipoibIdentity(link)
		if guid == nil {
			continue
		}
		addresses, _ := netlink.AddrList(link, netlink.FAMILY_ALL)
		if slices.ContainsFunc(addresses, func(a netlink.Addr) bool { return a.IP.Equal(local.AsSlice()) }) {
			return guid, pkey
		}
	}
	return nil, 0
}

// ipoibIdentity reads an IPoIB interface, whose hardware address ends in its port's GUID.
func ipoibIdentity(link netlink.Link) (guid []byte, pkey uint16) {
	const addressSize = 20
	address := link.Attrs().HardwareAddr
	if len(address) != addressSize {
		return nil, 0
	}
	if ipoib, ok := link.(*netlink.IPoIB); ok {
		pkey = ipoib.Pkey
	}
	return address[addressSize-8:], pkey
}
