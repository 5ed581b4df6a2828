package verbs

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/rdma/mlx5"
	"github.com/udpreplay/udpreplay/internal/rx/recv"
	"github.com/udpreplay/udpreplay/internal/rx/recv/socket"
)

const (
	// DefaultDepth is the number of receive slots of a raw-packet QP.
	DefaultDepth = 4096
	// Beyond the MTU, a port lets in a header, one tag and the FCS.
	beyondMTU = frame.EthernetHeader + frame.TagHeader + 4
)

// A RawConfig says which frames to take.
type RawConfig struct {
	Endpoints    []netip.AddrPort                // as endpoint.ParseList gives them
	Sources      map[netip.AddrPort][]netip.Addr // as in socket.Config
	Interface    *route.Interface                // nil: the endpoints or the devices decide
	Depth        int                             // clamped to the device
	NoDirect     bool                            // post and poll through libibverbs, whatever the card
	NoTimestamps bool                            // stamp packets with the time of their poll
	Notify       func(string)
}

// A Raw takes frames from the wire, past the kernel.
type Raw struct {
	ring
	pd          *ibv.PD
	verbsCQ     *ibv.CQ
	mr          *ibv.MR
	sockets     *socket.Backend                 // never read: they hold the ports and the memberships
	sources     map[netip.AddrPort][]netip.Addr // by the bound endpoint
	drops       *dropWatch
	description string
}

// OpenRaw makes the QP, steers the endpoints to it and joins their groups.
func OpenRaw(config RawConfig) (_ *Raw, err error) {
	port, via, err := choosePort(config.Endpoints, config.Interface)
	if err != nil {
		return nil, err
	}
	base, err := route.ByIndex(via.Base)
	if err != nil {
		return nil, err
	}
	var format *mlx5.Format
	var notices []string // for when all else has worked
	if !config.NoDirect {
		var notice string
		format, notice = mlx5.Choose(port.Device, port.Number)
		if notice != "" {
			notices = append(notices, notice)
		}
	}
	r := &Raw{ring: ring{raw: true}, sources: map[netip.AddrPort][]netip.Addr{},
		description: port.String() + " with " + mlx5.PathName(format)}
	defer func() {
		if err != nil {
			_ = r.Close()
		}
	}()
	depth := min(cmp.Or(config.Depth, DefaultDepth), port.MaxQueueDepth, port.MaxCQDepth)
	if err := r.makeQP(port, depth, !config.NoTimestamps); err != nil {
		return nil, err
	}
	r.cq = r.verbsCQ
	if format != nil {
		if r.direct, err = mlx5.Take(r.qp, *format, pollBatch); err != nil {
			return nil, err
		}
		r.cq = r.direct
	}
	// A longer frame than its slot would ruin the QP, so a VLAN's MTU will not do.
	err = r.fill(depth, base.MTU+beyondMTU, func(slots []byte) (_ uint32, err error) {
		if r.mr, err = r.pd.Register(slots, ibv.LocalWrite); err != nil {
			return 0, err
		}
		return r.mr.Key(), nil
	})
	if err != nil {
		return nil, err
	}
	r.sockets, err = socket.Open(socket.Config{Endpoints: config.Endpoints, Sources: config.Sources, Interface: via.Index, BufferSize: 1})
	if err != nil {
		return nil, err
	}
	for i, bound := range r.Endpoints() {
		if sources := config.Sources[config.Endpoints[i]]; len(sources) > 0 {
			r.sources[bound] = sources
		}
	}
	withoutIPv6, err := r.steer(via)
	if err != nil {
		return nil, err
	}
	if withoutIPv6 {
		notices = append(notices, port.String()+" has no flow rules for IPv6, so only IPv4 is received; IPv6 packets count as dropped")
	}
	if r.drops, err = watchDrops(r.device, port.Number, r.sockets); err != nil {
		return nil, err
	}
	if err := r.clearStale(); err != nil {
		return nil, err
	}
	for _, notice := range notices {
		config.Notify(notice)
	}
	return r, nil
}

// steer adds the endpoints' rules. A bare port does without IPv6 where the
// driver has no such rules, as mlx4 has none.
func (r *Raw) steer(via *route.Interface) (withoutIPv6 bool, err error) {
	for _, endpoint := range r.Endpoints() {
		for _, flow := range flowsFor(endpoint, via) {
			switch err := r.qp.AddFlow(flow); {
			case err == nil:
			case !flow.Destination.Addr().Is6() || !errors.Is(err, unix.EINVAL):
				return false, err
			case endpoint.Addr().IsValid():
				return false, fmt.Errorf("%w (some cards, such as the ConnectX-3, have no flow rules for IPv6)", err)
			default:
				withoutIPv6 = true
			}
		}
	}
	return withoutIPv6, nil
}

func (r *Raw) makeQP(port *route.RDMAPort, depth int, timestamps bool) (err error) {
	if r.device, err = ibv.Open(port.Device); err != nil {
		return err
	}
	if r.pd, err = r.device.NewPD(); err != nil {
		return err
	}
	create := func(timestamps bool) (err error) {
		_ = r.verbsCQ.Close()
		r.verbsCQ, err = r.device.NewCQ(ibv.CQConfig{Depth: depth, Batch: pollBatch, Waitable: true, Timestamps: timestamps})
		if err == nil {
			r.qp, err = r.pd.NewRawQP(ibv.QPConfig{Port: port.Number, RecvCQ: r.verbsCQ, RecvDepth: depth})
		}
		return err
	}
	if timestamps && create(true) == nil { // a card may refuse them as late as when the QP is made
		r.clock = newClock(r.device)
		return nil
	}
	return create(false)
}

// clearStale discards what came while only some of the rules stood.
func (r *Raw) clearStale() error {
	for cleared := 0; cleared < len(r.requests); {
		completions, err := r.cq.Poll()
		if len(completions) == 0 || err != nil {
			return err
		}
		for i := range completions {
			if err := completions[i].Err(); err != nil {
				return err
			}
			r.lent = append(r.lent, completions[i].ID)
		}
		cleared += len(completions)
		if err := r.takeBack(); err != nil {
			return err
		}
	}
	return nil
}

// Endpoints are the RawConfig's, with the ports that the kernel picked for port 0.
func (r *Raw) Endpoints() []netip.AddrPort { return r.sockets.Endpoints() }

// String names the RDMA port, and how its queues are driven.
func (r *Raw) String() string { return r.description }

// Depth is the number of receive slots.
func (r *Raw) Depth() int { return len(r.requests) }

// Clock implements recv.Backend.
func (r *Raw) Clock() string { return r.clock.name() }

// DropsUnknown reports whether the device does not count what its port drops.
func (r *Raw) DropsUnknown() bool { return !r.drops.portCounts }

// Receive implements recv.Backend.
func (r *Raw) Receive() ([]recv.Packet, error) {
	batch, err := r.receive()
	if len(r.sources) > 0 {
		batch = slices.DeleteFunc(batch, r.isUnwanted)
	}
	if err == nil && r.draining && len(r.lent) == 0 {
		err = io.EOF
	} else if err != nil && r.direct != nil {
		err = mlx5.Blame(err)
	}
	return batch, err
}

// isUnwanted does what a switch should have done: a flow rule takes a group's frames from every sender.
func (r *Raw) isUnwanted(p recv.Packet) bool {
	sources, limited := r.sources[p.Dst]
	return limited && !slices.Contains(sources, p.Src.Addr())
}

// Stop implements recv.Backend.
func (r *Raw) Stop() error {
	r.draining = true
	return r.drops.finish(r.qp.RemoveFlows)
}

// Counters implements recv.Backend.
func (r *Raw) Counters() recv.Counters {
	r.counters.Bypassed = r.drops.bypassed.Load()
	r.counters.Dropped = r.drops.overflown.Load() + r.counters.Bypassed
	return r.counters
}

// Close implements recv.Backend.
func (r *Raw) Close() error {
	if r.drops != nil {
		r.drops.pause()
	}
	if r.sockets != nil {
		_ = r.sockets.Close()
	}
	if err := r.qp.Close(); err != nil {
		return err // the card may still write to the slots
	}
	return errors.Join(r.mr.Close(), r.verbsCQ.Close(), r.pd.Close(), r.device.Close(), r.unmap())
}
