package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/send/file"
	"github.com/udpreplay/udpreplay/internal/tx/send/socket"
	"github.com/udpreplay/udpreplay/internal/tx/send/verbs"
	"github.com/udpreplay/udpreplay/internal/tx/send/xdp"
)

// A Router resolves captured flows to destinations, routes and headers. It
// implements feed.Router. Only one goroutine uses it at a time.
type Router struct {
	options  Options
	network  network
	decision Decision
	framer   *framer // nil unless the first decision was for a raw-packet QP or AF_XDP
	// obstacle is the first reason against frames that Route met. Open acts on it.
	obstacle error
	output   *Output // nil before Open
	ways     ways
	// captured says that flows go to their captured destinations, or where Map moves those.
	captured bool

	paths   *send.Paths
	indices map[frame.Flow]uint32  // of paths, by the destination, and the captured source if that is kept
	sources map[netip.AddrPort]int // for Path.Source
	// These have a flag for each rule of Map and of SourceMap.
	matched, matchedSources []bool
}

// NewRouter makes the first decision.
func NewRouter(options Options, host Host) (_ *Router, err error) {
	r := &Router{options: options, decision: Decision{Mode: options.Mode},
		paths: new(send.Paths), indices: map[frame.Flow]uint32{}, sources: map[netip.AddrPort]int{},
		matched: make([]bool, len(options.Map)), matchedSources: make([]bool, len(options.SourceMap))}
	r.network = network{Host: host, options: &r.options, interfaces: map[int]*route.Interface{}, routes: map[routeKey]route.Route{}}
	r.ways.hops, r.ways.countersBefore = map[route.Hop]bool{}, map[int]route.Counters{}
	if options.Mode != RDMA && options.Mode != File {
		if r.network.chosen, err = host.Chosen(options.Interface, options.Bind); err != nil {
			return nil, err
		}
	}
	if options.Mode == PreferVerbs || options.Mode == Verbs || options.Mode == XDP {
		if r.framer, r.decision, err = newFramer(&r.network); err != nil {
			return nil, err
		}
	}
	if r.decision.Fallback != nil {
		options.Notify(r.decision.Notice())
	}
	r.captured = !options.Destination.IsValid() && (!options.noDestination() || r.decision.Mode == Verbs || r.decision.Mode == RDMA)
	return r, nil
}

// Storage is what the back end of the first decision needs. Sockets can send from any.
func (r *Router) Storage() feed.Storage {
	storage := feed.Storage{Depth: cmp.Or(r.options.Depth, verbs.DefaultDepth)}
	switch r.decision.Mode {
	case Sockets:
		storage.Layout, storage.Copies = socket.Layout, r.options.NoSplice || r.options.NoGSO || !socket.HaveSplice()
	case File:
		storage.Layout = file.Layout
	case Verbs:
		storage.Layout = verbs.RawLayout
	case RDMA:
		storage.Layout = verbs.ReliableLayout
	case XDP:
		storage.Layout, storage.Reserved, storage.PinsAll = xdp.Layout, xdp.SpareBytes(r.options.Threads), true
	}
	return storage
}

// Route implements feed.Router.
func (r *Router) Route(ctx context.Context, captured frame.Flow) (feed.Route, error) {
	dst, skip := r.destination(captured.Dst)
	if skip != feed.NotSkipped {
		return feed.Route{Reason: skip}, nil
	}
	key, src := frame.Flow{Dst: dst}, r.source(captured.Src)
	if src.IsValid() {
		key.Src = captured.Src
	}
	index, known := r.indices[key]
	if !known {
		path, err := r.newPath(ctx, frame.Flow{Src: src, Dst: dst})
		path.Source = r.numberSource(key.Src)
		if err == nil && r.output != nil {
			err = r.output.addWay(&path)
		}
		if err == nil {
			index, err = r.paths.Add(path)
		}
		if err != nil {
			return feed.Route{}, err
		}
		r.indices[key] = index
	}
	path := r.paths.At(index)
	found := feed.Route{Path: index, Dst: dst.Addr(), Template: path.Template}
	if path.Template != nil {
		found.MTU = path.MTU
	}
	return found, nil
}

// destination says where a datagram that was captured on its way to dst goes.
func (r *Router) destination(dst netip.AddrPort) (netip.AddrPort, feed.SkipReason) {
	o := &r.options
	if !r.captured {
		return cmp.Or(o.Destination, DefaultDestination), feed.NotSkipped
	}
	dst, mapped := applyFirst(o.Map, r.matched, dst)
	switch {
	case len(o.Map) > 0 && !mapped && !o.UseDestination:
		return dst, feed.Unmapped
	case !dst.IsValid() || dst.Port() == 0 || dst.Addr().IsUnspecified() || dst.Addr().Is4In6():
		return dst, feed.Unaddressable
	}
	return dst, feed.NotSkipped
}

// source says from where a datagram that was captured from src is sent. It is invalid where the host chooses.
func (r *Router) source(src netip.AddrPort) netip.AddrPort {
	src, mapped := applyFirst(r.options.SourceMap, r.matchedSources, src)
	if mapped || r.options.UseSource || r.decision.Mode == RDMA || r.decision.Mode == File {
		return src
	}
	return netip.AddrPort{}
}

func (r *Router) numberSource(captured netip.AddrPort) int {
	if captured.IsValid() && r.sources[captured] == 0 {
		r.sources[captured] = len(r.sources) + 1
	}
	return r.sources[captured]
}

// applyFirst rewrites an endpoint by the first rule that matches, and notes that in matched.
func applyFirst(rules []Rule, matched []bool, endpoint netip.AddrPort) (_ netip.AddrPort, mapped bool) {
	for i := 0; i < len(rules) && !mapped; i++ {
		endpoint, mapped = rules[i].Apply(endpoint)
		matched[i] = matched[i] || mapped
	}
	return endpoint, mapped
}

func (r *Router) newPath(ctx context.Context, flow frame.Flow) (send.Path, error) {
	switch {
	case r.decision.Mode == RDMA || r.decision.Mode == File:
		headers := frame.Unrouted(flow.Src, flow.Dst)
		path := send.Path{Flow: headers.Flow}
		if r.decision.Mode == RDMA {
			path.Template = frame.NewTemplate(headers)
		}
		return path, nil
	case flow.Src.IsValid() && flow.Src.Addr().Is4() != flow.Dst.Addr().Is4():
		return send.Path{}, fmt.Errorf("the source %s cannot be kept on the way to %s, which is of another address family: "+
			"give it another with --bind FROM=TO", flow.Src.Addr(), flow.Dst.Addr())
	case r.decision.Mode == Sockets:
		return r.socketPath(flow)
	case r.obstacle != nil:
		return send.Path{Flow: flow}, nil
	}
	path, err := r.framer.path(ctx, flow)
	var obstacle Obstacle
	switch {
	case !errors.As(err, &obstacle):
		return path, err
	case r.output != nil:
		return path, r.options.noFrames(obstacle.Reason)
	}
	r.obstacle = obstacle.Reason
	_, err = r.options.FallBack(r.obstacle) // if that will fail, it may as well fail now
	return send.Path{Flow: flow}, err
}

// socketPath checks that a socket can carry a flow.
func (r *Router) socketPath(flow frame.Flow) (send.Path, error) {
	dst, src := flow.Dst, flow.Src.Addr()
	if r.decision.ToDefault {
		dst = DefaultDestination
	}
	n, addr := &r.network, dst.Addr()
	path := send.Path{Flow: frame.Flow{Src: flow.Src, Dst: dst}, Pinned: n.pinsSocket(addr)}
	found, err := n.routeTo(addr, path.Pinned)
	if err != nil {
		return path, err
	}
	if err := r.checkSource(src); err != nil {
		return path, err
	}
	path.Hop, path.Kind = found.Hop, found.Kind
	if found.Kind == route.Local {
		return path, n.checkBind(addr)
	}
	if r.options.noDestination() {
		return path, fmt.Errorf("the capture starts with loopback packets, for which sockets were chosen, but later goes to %s: "+
			"pass --use-destination to allow that", dst)
	}
	via, err := n.interfaceAt(found.Hop.Interface)
	if err != nil {
		return path, err
	}
	switch {
	case src.IsLoopback():
		return path, fmt.Errorf("the source %s is a loopback address, which cannot send to %s: give it another with --bind FROM=TO",
			src, addr)
	// the kernel would choose by the source, or refuse
	case src.Is4() && !addr.IsGlobalUnicast() && !addr.IsLinkLocalUnicast() && !path.Pinned:
		return path, fmt.Errorf("a socket that sends from %s to %s needs an interface: pass --interface %s", src, addr, via.Name)
	}
	path.MTU, path.NeedsNeighbour = min(via.MTU, cmp.Or(found.MTU, via.MTU)), found.Kind == route.Unicast && via.MAC != frame.MAC{}
	return path, cmp.Or(checkUp(via), n.checkBind(addr))
}

// checkSource refuses a source to which a socket can bind, but from which it cannot send: the
// kernel would put in this host's own address. A rule that maps to 0.0.0.0 asks for just that.
func (r *Router) checkSource(src netip.Addr) error {
	possible := !src.IsMulticast()
	if src.IsUnspecified() {
		possible = slices.ContainsFunc(r.options.SourceMap, func(m Rule) bool { return m.to.Prefix.Addr() == src })
	} else if possible && src.Is4() {
		found, _ := r.network.routeTo(src, false) // an address without a route is no broadcast
		possible = found.Kind != route.Broadcast && src != route.LimitedBroadcast
	}
	if possible {
		return nil
	}
	return fmt.Errorf("a socket cannot send from %s: give that source another address with --bind %[1]s=ADDR, or use --mode xdp", src)
}

// CheckMTU implements feed.Router. A NIC or a switch would drop frames that are too
// long. Sockets, also after a fallback, fragment them instead.
func (r *Router) CheckMTU(o feed.Oversize) error {
	if o.Packets == 0 || r.obstacle != nil || r.decision.Mode == Sockets {
		return nil
	}
	path := r.paths.At(o.Path)
	return fmt.Errorf("packets to %s need an MTU of %d, but %s has %d (%s too long): "+
		"run `ip link set %[3]s mtu %[2]d`, or use sockets, which fragment them",
		path.Dst, o.Needs, r.network.interfaces[path.Hop.Interface].Name, path.MTU, units.Count(o.Packets, "packet"))
}

// CheckMap refuses a rule that has moved nothing, which is surely a mistake.
func (r *Router) CheckMap() error {
	for i, matched := range r.matched {
		if !matched {
			return fmt.Errorf("the rule %s maps no datagram: `udpreplay info` lists the destinations, and the first rule that matches wins",
				r.options.Map[i])
		}
	}
	if i := slices.Index(r.matchedSources, false); i >= 0 {
		return fmt.Errorf("the rule %s maps no source: `udpreplay info` lists them, and the first rule that matches wins",
			r.options.SourceMap[i])
	}
	return nil
}

// Close gives up the source port that frames use, and the means to watch the links. It is safe twice.
func (r *Router) Close() error {
	r.ways.close()
	return r.framer.releasePort()
}
