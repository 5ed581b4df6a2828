package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/tx/send"
)

const (
	// neighbourPatience covers the kernel's three attempts, a second apart.
	neighbourPatience = 3 * time.Second
	unicastTTL        = 64
)

// A framer finds the headers of frames, for a raw-packet QP or AF_XDP.
type framer struct {
	*network
	ports []route.RDMAPort // those with raw-packet QPs; none for AF_XDP

	// All frames leave as the first does.
	via  *route.Interface
	port *route.RDMAPort

	sourcePort  int
	reservation io.Closer // keeps other programs off that port
	local       bool      // some path leads to this host, and so needs sockets
}

// newFramer returns nil if the decision is for sockets after all.
func newFramer(n *network) (*framer, Decision, error) {
	o := n.options
	if o.Mode == XDP {
		if o.noDestination() {
			return nil, Decision{}, errors.New("AF_XDP cannot reach the default destination, which is loopback: " +
				"pass --host or --use-destination")
		}
		return &framer{network: n}, Decision{Mode: XDP}, n.ProbeXDP()
	}
	ports, err := n.RawPorts(n.chosen)
	if err == nil {
		return &framer{network: n, ports: ports}, Decision{Mode: Verbs}, nil
	}
	if o.Destination.Addr().IsLoopback() {
		err = fmt.Errorf("%w; and a loopback destination always needs sockets", err)
	}
	decision, err := o.FallBack(err)
	return nil, decision, err
}

// path gives a flow its headers, unless it leads to this host. The flow's source is
// invalid unless it is kept.
func (f *framer) path(ctx context.Context, flow frame.Flow) (send.Path, error) {
	o, dst, path := f.options, flow.Dst.Addr(), send.Path{Flow: flow}
	found, err := f.routeTo(dst, f.pinsFrames(dst))
	if err == nil && found.Kind == route.Local {
		if o.Mode != PreferVerbs || o.UseSource {
			return path, Obstacle{fmt.Errorf("%s: %w", flow.Dst, errLoopback)}
		}
		f.local, path.Hop, path.Kind = true, found.Hop, route.Local
		return path, nil
	}
	if o.Mode != XDP {
		found, err = f.routeByPort(dst, found, err)
	}
	if err != nil {
		return path, err
	}
	via, err := f.interfaceAt(found.Hop.Interface)
	if err != nil {
		return path, err
	}
	if err := f.leaveBy(via, dst); err != nil {
		return path, err
	}
	headers, err := f.headers(ctx, flow, found, via)
	path.Hop, path.MTU, path.Template = found.Hop, min(via.MTU, cmp.Or(found.MTU, via.MTU)), frame.NewTemplate(headers)
	return path, err
}

// portOf is the raw-packet port by which an interface's frames leave, or nil.
func (f *framer) portOf(via *route.Interface) *route.RDMAPort {
	if i := slices.IndexFunc(f.ports, func(p route.RDMAPort) bool { return f.Carries(&p, via) }); i >= 0 {
		return &f.ports[i]
	}
	return nil
}

// routeByPort keeps the kernel's route if that leaves by a raw-packet port. If there is
// no route, or the user named no destination, the host's only such port is used.
func (f *framer) routeByPort(dst netip.Addr, usual route.Route, noRoute error) (route.Route, error) {
	if noRoute == nil {
		via, err := f.interfaceAt(usual.Hop.Interface)
		if err != nil || f.portOf(via) != nil {
			return usual, err
		}
		if !f.options.noDestination() {
			return usual, Obstacle{fmt.Errorf("the route to %s leaves by %s, which has no raw-packet QPs: pass --interface for one of %s",
				dst, via.Name, route.PortNames(f.ports))}
		}
	}
	if len(f.ports) > 1 {
		return usual, fmt.Errorf("no route selects a port for %s: pass --interface for one of %s", dst, route.PortNames(f.ports))
	}
	via, err := f.ByName(f.ports[0].Interfaces[0])
	if err != nil {
		return usual, err
	}
	return f.Lookup(dst, via, f.options.Bind)
}

// leaveBy holds all frames to one port, or for AF_XDP to one interface and its VLANs.
func (f *framer) leaveBy(via *route.Interface, dst netip.Addr) error {
	if f.via == nil {
		f.via, f.port = via, f.portOf(via)
	}
	switch xdp := f.options.Mode == XDP; {
	case !via.Up:
		return checkUp(via)
	case via.MAC == frame.MAC{}:
		return Obstacle{fmt.Errorf("the route to %s leaves by %s, which is not Ethernet", dst, via.Name)}
	case !xdp && f.portOf(via) == f.port, xdp && via.Base == f.via.Base:
		return nil
	}
	err := fmt.Errorf("the routes leave by both %s and %s: choose one with --interface, or some flows with --match", f.via.Name, via.Name)
	if f.options.noDestination() { // sockets would send nothing to either
		return err
	}
	return Obstacle{err}
}

func (f *framer) headers(ctx context.Context, flow frame.Flow, found route.Route, via *route.Interface) (h frame.Headers, err error) {
	o, dst := f.options, flow.Dst.Addr()
	h = frame.Headers{SrcMAC: via.MAC, Tags: via.Tags, Flow: flow, TTL: unicastTTL, TOS: uint8(o.TOS)}
	if !flow.Src.IsValid() {
		if h.Src, err = f.source(dst, found, via); err != nil {
			return h, err
		}
	}
	if found.Kind == route.Multicast {
		h.TTL = uint8(cmp.Or(o.TTL, 1))
	}
	switch {
	case len(o.DestinationMAC) > 0:
		h.DstMAC = frame.MAC(o.DestinationMAC)
	case found.Kind == route.Multicast:
		h.DstMAC = frame.MulticastMAC(dst)
	case found.Kind == route.Broadcast:
		h.DstMAC = frame.BroadcastMAC
	default:
		known, err := f.Neighbours(ctx, neighbourPatience, found.Hop)
		if err != nil {
			return h, err
		}
		var answered bool
		h.DstMAC, answered = known[found.Hop]
		if !answered {
			return h, fmt.Errorf("find the MAC address for %s: %s does not answer on %s (pass --dst-mac, "+
				"or another destination with --host or --map)", dst, found.Hop.Addr, via.Name)
		}
	}
	return h, nil
}

func (f *framer) source(dst netip.Addr, found route.Route, via *route.Interface) (_ netip.AddrPort, err error) {
	if err = f.checkBind(dst); err == nil && f.reservation == nil {
		f.sourcePort, f.reservation, err = f.ReservePort(f.options.SourcePort)
	}
	if err != nil {
		return netip.AddrPort{}, err
	}
	addr := f.options.Bind
	if !addr.IsValid() || addr.IsUnspecified() {
		addr = found.Src
	}
	if !addr.IsValid() {
		addr, err = via.Address(dst)
	}
	return netip.AddrPortFrom(addr, uint16(f.sourcePort)), err
}

// releasePort is safe twice, and on a nil framer.
func (f *framer) releasePort() error {
	if f == nil || f.reservation == nil {
		return nil
	}
	reservation := f.reservation
	f.reservation = nil
	return reservation.Close()
}
