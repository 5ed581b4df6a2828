package replay

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/frame"
	"github.com/udpreplay/udpreplay/internal/route"
	"github.com/udpreplay/udpreplay/internal/send"
)

const (
	// neighbourPatience covers the kernel's three attempts, a second apart.
	neighbourPatience = 3 * time.Second
	unicastTTL        = 64
)

// addPath finds the way to a new destination. src is invalid unless it is kept.
func (w *wire) addPath(ctx context.Context, src, dst netip.AddrPort) (_ uint32, err error) {
	path := send.Path{Src: src, Dst: dst}
	if w.keepsSource() {
		path.Src = frame.Unrouted(src, dst).Src
	}
	switch w.mode {
	case ModeRDMA:
		path.Template = frame.NewTemplate(frame.Unrouted(src, dst))
	case ModeVerbs, ModeXDP:
		if w.config.UseSource && path.Src != src {
			return 0, fmt.Errorf("the captured source %s cannot be kept on the way to %s, which is of another address family", src.Addr(), dst.Addr())
		}
		err = w.framePath(ctx, &path)
	}
	if err == nil && w.mode == ModeSocket { // perhaps since just now
		err = w.socketPath(&path)
	}
	if err != nil {
		return 0, err
	}
	return w.paths.Add(path)
}

// routeTo asks the kernel once for each address.
func (w *wire) routeTo(dst netip.Addr) (_ route.Route, err error) {
	found, known := w.routes[dst]
	if !known {
		var via *route.Interface
		if w.pins(dst) {
			via = w.chosen
		}
		if found, err = route.Lookup(dst, via, w.config.Bind); err != nil {
			return found, err
		}
		w.routes[dst] = found
	}
	return found, nil
}

func (w *wire) interfaceAt(index int) (_ *route.Interface, err error) {
	found := w.interfaces[index]
	if found == nil {
		if found, err = route.ByIndex(index); err == nil {
			w.interfaces[index] = found
		}
	}
	return found, err
}

func (w *wire) socketPath(path *send.Path) error {
	if w.unasked && !w.capturedDestinations {
		path.Dst = defaultDestination
	}
	found, err := w.routeTo(path.Dst.Addr())
	if err != nil {
		return err
	}
	if w.unasked && found.Kind != route.Local {
		return fmt.Errorf("the capture goes on to %s after sockets were chosen for its loopback start: pass --use-destination to let it out", path.Dst)
	}
	path.Interface, path.Pinned = found.Hop.Interface, w.pins(path.Dst.Addr())
	if found.Kind == route.Local {
		return w.checkBind(path.Dst.Addr())
	}
	via, err := w.interfaceAt(path.Interface)
	if err != nil {
		return err
	}
	return cmp.Or(checkUp(via), w.checkBind(path.Dst.Addr()))
}

// checkUp refuses an interface that would take packets and drop them.
func checkUp(via *route.Interface) error {
	if !via.Up {
		return fmt.Errorf("%s is down or has no carrier: check its cable, and run `ip link set %[1]s up`", via.Name)
	}
	return nil
}

func (w *wire) checkBind(dst netip.Addr) error {
	if bind := w.config.Bind; bind.IsValid() && !bind.IsUnspecified() && bind.Is4() != dst.Is4() && !dst.IsLoopback() {
		return fmt.Errorf("cannot send from %s to %s, which is of another address family: pass --interface in place of --bind", bind, dst)
	}
	return nil
}

// framePath gives the path its headers, unless it leads to this host or makes
// the wire fall back.
func (w *wire) framePath(ctx context.Context, path *send.Path) error {
	dst := path.Dst.Addr()
	found, err := w.routeTo(dst)
	if err == nil && found.Kind == route.Local {
		if w.config.Mode != ModePreferVerbs || w.config.UseSource {
			return w.fallBack(fmt.Errorf("%s: %w", path.Dst, errLoopback))
		}
		w.local, path.Interface = true, found.Hop.Interface
		return nil
	}
	if w.mode == ModeVerbs {
		found, err = w.routeByPort(dst, found, err)
	}
	if err != nil || w.mode == ModeSocket {
		return err
	}
	via, err := w.interfaceAt(found.Hop.Interface)
	if err != nil {
		return err
	}
	if err := w.leaveBy(via, dst); err != nil || w.mode == ModeSocket {
		return err
	}
	headers, err := w.headers(ctx, path, found, via)
	path.Interface, path.MTU, path.Template = via.Index, min(via.MTU, cmp.Or(found.MTU, via.MTU)), frame.NewTemplate(headers)
	return err
}

// portOf is the raw-packet port by which an interface's frames leave, or nil.
func (w *wire) portOf(via *route.Interface) *route.RDMAPort {
	if i := slices.IndexFunc(w.ports, func(p route.RDMAPort) bool { return p.Carries(via) }); i >= 0 {
		return &w.ports[i]
	}
	return nil
}

// routeByPort keeps the kernel's route if that leaves by a raw-packet port. Where
// there is none, or the destination was not asked for, the only such port is used.
func (w *wire) routeByPort(dst netip.Addr, usual route.Route, unroutable error) (route.Route, error) {
	if unroutable == nil {
		via, err := w.interfaceAt(usual.Hop.Interface)
		if err != nil || w.portOf(via) != nil {
			return usual, err
		}
		if !w.unasked {
			return usual, w.fallBack(fmt.Errorf("the route to %s leaves by %s, which has no raw-packet QPs: pass --interface for one of %s", dst, via.Name, route.PortNames(w.ports)))
		}
	}
	if len(w.ports) > 1 {
		return usual, fmt.Errorf("no route decides by which port to send to %s: pass --interface for one of %s", dst, route.PortNames(w.ports))
	}
	via, err := route.ByName(w.ports[0].Interfaces[0])
	if err != nil {
		return usual, err
	}
	return route.Lookup(dst, via, w.config.Bind)
}

// leaveBy holds all frames to one port, or for AF_XDP to one interface and its VLANs.
func (w *wire) leaveBy(via *route.Interface, dst netip.Addr) error {
	if w.egress == nil {
		w.egress, w.port = via, w.portOf(via)
	}
	switch {
	case !via.Up:
		return checkUp(via)
	case via.MAC == frame.MAC{}:
		return w.fallBack(fmt.Errorf("the route to %s leaves by %s, which is not Ethernet", dst, via.Name))
	case w.mode == ModeVerbs && w.portOf(via) == w.port, w.mode == ModeXDP && via.Base == w.egress.Base:
		return nil
	}
	reason := fmt.Errorf("the routes leave by both %s and %s: choose one with --interface, or some flows with --match", w.egress.Name, via.Name)
	if w.unasked {
		return reason
	}
	return w.fallBack(reason)
}

func (w *wire) headers(ctx context.Context, path *send.Path, found route.Route, via *route.Interface) (h frame.Headers, err error) {
	config, dst := w.config, path.Dst.Addr()
	h = frame.Headers{SrcMAC: via.MAC, Tags: via.Tags, Src: path.Src, Dst: path.Dst, TTL: unicastTTL, TOS: uint8(config.TOS)}
	if !config.UseSource {
		if h.Src, err = w.source(dst, found, via); err != nil {
			return h, err
		}
	}
	if found.Kind == route.Multicast {
		h.TTL = uint8(cmp.Or(config.TTL, 1))
	}
	switch {
	case len(config.DestinationMAC) > 0:
		h.DstMAC = frame.MAC(config.DestinationMAC)
	case found.Kind == route.Multicast:
		h.DstMAC = frame.MulticastMAC(dst)
	case found.Kind == route.Broadcast:
		h.DstMAC = frame.BroadcastMAC
	default:
		known, err := route.Neighbours(ctx, neighbourPatience, found.Hop)
		if err != nil {
			return h, err
		}
		var answered bool
		if h.DstMAC, answered = known[found.Hop]; !answered {
			return h, fmt.Errorf("find the MAC address for %s: %s does not answer on %s (pass --dst-mac, or another destination with --host or --map)", dst, found.Hop.Addr, via.Name)
		}
	}
	return h, nil
}

func (w *wire) source(dst netip.Addr, found route.Route, via *route.Interface) (_ netip.AddrPort, err error) {
	if err := cmp.Or(w.checkBind(dst), w.reserveSourcePort()); err != nil {
		return netip.AddrPort{}, err
	}
	addr := w.config.Bind
	if !addr.IsValid() || addr.IsUnspecified() {
		addr = found.Src
	}
	if !addr.IsValid() {
		addr, err = via.Address(dst)
	}
	return netip.AddrPortFrom(addr, uint16(w.sourcePort)), err
}
