package rc

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/udpreplay/udpreplay/ibv"
)

// A source is a GID of an active port, from which a queue pair can send.
type source struct {
	device string
	port   ibv.Port
	gid    ibv.GID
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
	if best, ok := bestSource(sources, local, ipoibGUID(local)); ok {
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
		if port.State == ibv.PortActive {
			for _, gid := range port.GIDs {
				sources = append(sources, source{name, port, gid})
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

// ipoibGUID returns the GUID of the port below the IPoIB interface with this
// address, or nil. Such an interface's hardware address ends in it.
func ipoibGUID(local netip.Addr) []byte {
	const ipoibAddressSize = 20
	interfaces, _ := net.Interfaces() // without them, the first port is taken
	for _, link := range interfaces {
		if len(link.HardwareAddr) != ipoibAddressSize {
			continue
		}
		addresses, _ := link.Addrs()
		for _, address := range addresses {
			if prefix, ok := address.(*net.IPNet); ok && prefix.IP.Equal(local.AsSlice()) {
				return link.HardwareAddr[ipoibAddressSize-8:]
			}
		}
	}
	return nil
}
