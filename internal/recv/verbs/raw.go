package verbs

import (
	"cmp"
	"errors"
	"io"
	"net/netip"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/frame"
	"github.com/udpreplay/udpreplay/internal/recv"
	"github.com/udpreplay/udpreplay/internal/recv/socket"
	"github.com/udpreplay/udpreplay/internal/route"
)

const (
	// DefaultDepth is the number of receive slots of a raw-packet QP.
	DefaultDepth = 4096
	// Beyond the MTU, a port lets in a header, one tag and the FCS.
	beyondMTU = frame.EthernetHeader + frame.TagHeader + 4
)

// A RawConfig says which frames to take.
type RawConfig struct {
	Endpoints []netip.AddrPort // from recv.ParseEndpoints
	Interface *route.Interface // nil: the endpoints or the devices decide
	Depth     int              // clamped to the device
}

// A Raw takes frames from the wire, past the kernel.
type Raw struct {
	ring
	pd      *ibv.PD
	mr      *ibv.MR
	sockets *socket.Source // never read: they hold the ports and the memberships
	drops   *dropWatch     // nil if the port counts none
	port    string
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
	r := &Raw{port: port.String()}
	defer func() {
		if err != nil {
			_ = r.Close()
		}
	}()
	depth := min(cmp.Or(config.Depth, DefaultDepth), port.MaxQueueDepth, port.MaxCQDepth)
	if err := r.makeQP(port, depth); err != nil {
		return nil, err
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
	if r.sockets, err = socket.Open(socket.Config{Endpoints: config.Endpoints, Interface: via.Index, BufferSize: 1}); err != nil {
		return nil, err
	}
	for _, endpoint := range r.Endpoints() {
		for _, flow := range flowsFor(endpoint, via) {
			if err := r.qp.AddFlow(flow); err != nil {
				return nil, err
			}
		}
	}
	r.drops = watchDrops(r.device, port.Number)
	if err := r.clearStale(); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *Raw) makeQP(port *route.RDMAPort, depth int) (err error) {
	if r.device, err = ibv.Open(port.Device); err != nil {
		return err
	}
	if r.pd, err = r.device.NewPD(); err != nil {
		return err
	}
	// A card may refuse timestamps as late as when the QP is made.
	for _, r.clock.nic = range []ibv.Clock{port.Clock, {}} {
		_ = r.cq.Close()
		r.cq, err = r.device.NewCQ(ibv.CQConfig{Depth: depth, Batch: pollBatch, Waitable: true, Timestamps: r.clock.nic.KHz != 0})
		if err == nil {
			r.qp, err = r.pd.NewRawQP(ibv.QPConfig{Port: port.Number, RecvCQ: r.cq, RecvDepth: depth})
		}
		if err == nil {
			break
		}
	}
	return err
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

// String names the RDMA port.
func (r *Raw) String() string { return r.port }

// Depth is the number of receive slots.
func (r *Raw) Depth() int { return len(r.requests) }

// Traits implements recv.Source.
func (r *Raw) Traits() recv.Traits {
	return recv.Traits{Backend: "ibv", Clock: r.clock.name(), DropsUnknown: r.drops == nil}
}

// Receive implements recv.Source.
func (r *Raw) Receive() ([]recv.Packet, error) {
	batch, err := r.receive()
	if err == nil && r.draining && len(r.lent) == 0 {
		err = io.EOF
	}
	return batch, err
}

// Stop implements recv.Source.
func (r *Raw) Stop() error {
	r.draining = true
	err := r.qp.RemoveFlows()
	if r.drops != nil {
		r.drops.stop()
	}
	return err
}

// Counters implements recv.Source.
func (r *Raw) Counters() recv.Counters {
	if r.drops != nil {
		r.counters.Dropped = r.drops.total.Load()
	}
	return r.counters
}

// Close implements recv.Source.
func (r *Raw) Close() error {
	if r.drops != nil {
		r.drops.stop()
	}
	if r.sockets != nil {
		_ = r.sockets.Close()
	}
	if err := r.qp.Close(); err != nil {
		return err // the card may still write to the slots
	}
	return errors.Join(r.mr.Close(), r.cq.Close(), r.pd.Close(), r.device.Close(), r.unmap())
}
