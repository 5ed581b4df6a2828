package replay

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/tx/egress"
	"github.com/udpreplay/udpreplay/pcap"
)

// Zeros is a Source of payloads that are all zeros: one for each of Addresses
// consecutive destinations, from First on. Set Config.UseDestination to send
// them there.
type Zeros struct {
	Size      int            // payload bytes
	First     netip.AddrPort // 127.0.0.1:8888 by default
	Addresses int            // 1 by default
}

// Read implements Source.
func (z Zeros) Read(_ context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error) {
	dst := endpoint.Unmap(z.First)
	if !dst.IsValid() {
		dst = egress.DefaultDestination
	}
	if limit := frame.MaxPayload(dst.Addr()); !within(z.Size, limit) {
		return pcap.Report{}, fmt.Errorf("%w: a datagram to %s holds at most %d bytes", ErrInvalid, dst.Addr(), limit)
	}
	datagram := pcap.Datagram{Src: frame.Unrouted(netip.AddrPort{}, dst).Src, Payload: make([]byte, z.Size)}
	for range max(z.Addresses, 1) {
		if !dst.IsValid() {
			return pcap.Report{}, fmt.Errorf("%w: there are not %d addresses from %s on", ErrInvalid, z.Addresses, z.First.Addr())
		}
		datagram.Dst = dst
		if err := yield(&datagram); err != nil {
			return pcap.Report{}, err
		}
		dst = netip.AddrPortFrom(dst.Addr().Next(), dst.Port())
	}
	return pcap.Report{}, nil
}
