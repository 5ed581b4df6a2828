package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/packet/record"
	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/rdma/rc"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/send/file"
	"github.com/udpreplay/udpreplay/internal/tx/send/socket"
	"github.com/udpreplay/udpreplay/internal/tx/send/verbs"
	"github.com/udpreplay/udpreplay/internal/tx/send/xdp"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// An Output is an open back end, with what only some back ends can do.
type Output struct {
	send.Backend
	Decision
	Paths *send.Paths
	// Limiter is nil unless a raw-packet QP carries every packet.
	Limiter send.RateLimiter
	// Shaped says that a queue on the sockets' way limits the rate.
	Shaped bool
	// File is nil unless the packets are written to one.
	File *file.Backend

	// Link is kept up to date while there is a Watch.
	Link LinkState

	queues  *verbs.Backend
	sockets *socket.Backend
	network *network
	ways    *ways
	growing bool   // paths may be added during a run
	watch   *Watch // nil between runs
}

// Abandon keeps a connected receiver from taking a failed run for a finished one.
func (o *Output) Abandon() {
	if o.queues != nil {
		o.queues.Abandon()
	}
}

// Open makes the final decision, and opens its back end with every slab of the feed
// attached. After a fallback, Route gives routes for sockets.
func (r *Router) Open(ctx context.Context, f *feed.Feed) (*Output, error) {
	out := r.newOutput(f)
	r.output = out
	switch r.decision.Mode {
	case File:
		if warning := record.NameWarning(r.options.File); warning != "" {
			r.options.Notify(warning)
		}
		out.File = file.New(r.options.File, r.options.Overwrite, r.paths)
		out.Backend = out.File
		return out, nil
	case RDMA:
		return out, r.openFrames(ctx, out, f)
	case Verbs, XDP:
		if r.obstacle == nil {
			r.obstacle = r.openFrames(ctx, out, f)
		}
		if r.obstacle == nil {
			return out, nil
		}
		if err := r.turnToSockets(); err != nil {
			return nil, err
		}
		out = r.newOutput(f)
		r.output = out
	}
	if err := cmp.Or(r.checkInterfaceIsUsed(f), out.addWays()); err != nil {
		return nil, err
	}
	out.silent(ctx, time.Second, out.ways.allHops()) // the kernel keeps only a few packets while it asks for them
	err := r.openSockets(out, f, r.options.SourcePort)
	out.Backend = out.sockets
	return out, err
}

func (r *Router) newOutput(f *feed.Feed) *Output {
	return &Output{Decision: r.decision, Paths: r.paths, network: &r.network, ways: &r.ways, growing: !f.Kind.KnowsTotals()}
}

func (o *Output) addWays() error {
	for path := range o.Paths.All() {
		if err := o.addWay(path); err != nil {
			return err
		}
	}
	return nil
}

// checkInterfaceIsUsed refuses to send everything to loopback, where the user has named a way out of this host.
func (r *Router) checkInterfaceIsUsed(f *feed.Feed) error {
	via := r.network.chosen
	named := r.options.Interface != "" || r.decision.ToDefault && via != nil
	if !named || via.Index == route.LoopbackIndex || !f.Kind.KnowsTotals() && r.captured && !r.decision.ToDefault {
		return nil
	}
	for path := range r.paths.All() {
		if !path.Dst.Addr().IsLoopback() {
			return nil
		}
	}
	return fmt.Errorf("no packet would leave by %s, since they go to %s: choose a destination with --host or --use-destination",
		via.Name, r.paths.At(0).Dst)
}

// turnToSockets finds a socket's route for each path. What is stored stays as it is.
func (r *Router) turnToSockets() (err error) {
	if r.decision, err = r.options.FallBack(r.obstacle); err != nil {
		return err
	}
	r.options.Notify(r.decision.Notice())
	for path := range r.paths.All() {
		source := path.Source
		if *path, err = r.socketPath(path.Flow); err != nil {
			return err
		}
		path.Source = source
	}
	return r.framer.releasePort()
}

func (r *Router) openFrames(ctx context.Context, out *Output, f *feed.Feed) (err error) {
	o := &r.options
	options := verbs.Options{Depth: o.Depth, Batch: o.Batch, Threads: o.Threads,
		NoDirect: o.NoDirect, KeepGoing: o.KeepGoing, Notify: o.Notify, TOS: uint8(o.TOS), Bodies: f.HasBodies()}
	switch {
	case o.Mode == RDMA && !f.Kind.KnowsTotals():
		out.queues, err = verbs.OpenReliable(ctx, o.Peer, rc.LargestFrame, options)
	case o.Mode == RDMA:
		out.queues, err = verbs.OpenReliable(ctx, o.Peer, f.LargestFrame, options)
	case r.framer.via == nil:
		return errLoopback
	case o.Mode == XDP:
		out.Backend, err = r.openXDP(f)
	default:
		if out.queues, err = openPort(r.framer.port, options); err == nil {
			out.Limiter = out.queues
		}
	}
	if err != nil {
		return err
	}
	if out.queues != nil {
		out.Backend = out.queues
	}
	for _, s := range f.Slabs() {
		if err == nil {
			err = out.Attach(s)
		}
	}
	if err == nil && o.Mode == PreferVerbs && (r.framer.local || !f.Kind.KnowsTotals() && r.captured) {
		if err = r.openSockets(out, f, 0); err == nil { // the frames hold the source port
			out.Backend, out.Limiter = send.Mixed{Frames: out.Backend, Sockets: out.sockets}, nil
		}
	}
	if err == nil {
		err = out.addWays()
	}
	if err != nil {
		out.Abandon()
		return errors.Join(err, out.Close())
	}
	return nil
}

func openPort(port *route.RDMAPort, options verbs.Options) (*verbs.Backend, error) {
	if port.State != ibv.PortActive {
		return nil, fmt.Errorf("%s is %v: check its cable and `ip link`", port, port.State)
	}
	return verbs.OpenRaw(port, options)
}

// TryPort takes a replay's steps to send by an interface of a raw-packet port, but
// sends nothing. It says how the queues would be driven. If the error is an Obstacle,
// PreferVerbs would fall back; after any other it would fail.
func TryPort(port *route.RDMAPort, via *route.Interface) (pathName string, err error) {
	if err := checkUp(via); err != nil {
		return "", err
	}
	backend, err := openPort(port, verbs.Options{Threads: 1, Notify: func(string) {}})
	if err == nil {
		err = backend.Close()
	}
	if err != nil {
		return "", Obstacle{err}
	}
	return backend.PathName(), nil
}

func (r *Router) openXDP(f *feed.Feed) (send.Backend, error) {
	via := r.framer.via
	base, err := r.network.interfaceAt(via.Base) // frames carry their own VLAN tags
	if err != nil {
		return nil, err
	}
	options := xdp.Options{Interface: base, Memory: f.Store.Memory(), Empty: len(f.Store.Slabs()[0].Memory()),
		LargestFrame: f.LargestFrame, Threads: r.options.Threads}
	if last := f.Slabs()[len(f.Slabs())-1]; !last.Refilled {
		options.Memory = options.Memory[:len(options.Memory)-len(last.Memory())+len(last.Frames())]
	}
	if !f.Kind.KnowsTotals() {
		options.LargestFrame = base.MTU + frame.EthernetHeader + len(via.Tags)*frame.TagHeader
	}
	return xdp.Open(options)
}

func (r *Router) openSockets(out *Output, f *feed.Feed, sourcePort int) (err error) {
	o := &r.options
	var constant []byte
	if !o.NoSplice {
		constant = f.Constant()
	}
	var inOrder []*slab.Slab
	if !f.Kind.Refills() && !o.Regroup {
		inOrder = f.Slabs()
	}
	out.sockets, err = socket.Open(socket.Options{
		Paths: r.paths, Growing: !f.Kind.KnowsTotals(), Threads: o.Threads,
		Interface: r.network.chosen, Bind: o.Bind, SourcePort: sourcePort, TTL: o.TTL, TOS: o.TOS,
		BufferSize: o.BufferSize, NoGSO: o.NoGSO, Constant: constant, HeadsChange: f.Counters != nil, InOrder: inOrder,
		Shaped: out.Shaped, Unreachable: out.unreachable, Notify: o.Notify,
	})
	return err
}
