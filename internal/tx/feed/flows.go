package feed

import (
	"context"
	"math"
	"net/netip"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/pcap"
)

// MaxFlows is how many flow numbers there are. Further flows share them.
const MaxFlows = math.MaxUint16 + 1

// A Router decides where captured flows go.
type Router interface {
	Route(ctx context.Context, captured frame.Flow) (Route, error)
	// CheckMTU returns an error if frames that are too long would be sent as they are.
	CheckMTU(Oversize) error
}

// A Route is where one flow goes, as far as storing its packets depends on that.
type Route struct {
	Reason   SkipReason // why the flow is not sent; if there is one, the rest is not set
	Path     uint32     // for slab.Packet.Path
	Dst      netip.Addr
	Template *frame.Template // nil unless the packets are stored as frames
	MTU      int             // limits those frames' IP packets, unless it is 0
}

// A flow is all that the datagrams of one source and destination have in common.
type flow struct {
	Route
	number     uint16 // in order of appearance
	maxPayload int
}

// A flowTable asks the router once for each flow.
type flowTable struct {
	router Router
	flows  map[frame.Flow]*flow
	recent [256]struct { // a map lookup would cost more than copying a small payload
		key  frame.Flow
		flow *flow
	}
	latest   uint8 // index in recent
	repeated bool  // it was found twice in a row, so it is worth trying first
}

func newFlowTable(router Router) flowTable {
	return flowTable{router: router, flows: map[frame.Flow]*flow{}}
}

// count is how many flow numbers are in use.
func (t *flowTable) count() int { return len(t.flows) }

// again returns the flow that was found last if it is the datagram's, or nil. Unlike find, it is inlined.
func (t *flowTable) again(d *pcap.Datagram) *flow {
	if slot := &t.recent[t.latest]; t.repeated && slot.key.Dst == d.Dst && slot.key.Src == d.Src {
		return slot.flow
	}
	return nil
}

func (t *flowTable) find(ctx context.Context, d *pcap.Datagram) (_ *flow, err error) {
	src, dst := d.Src.Addr().As16(), d.Dst.Addr().As16()
	index := uint8(d.Src.Port()*5+d.Dst.Port()*3) + src[15]*16 + dst[15]
	t.latest, t.repeated = index, index == t.latest
	slot := &t.recent[index]
	if slot.key.Dst == d.Dst && slot.key.Src == d.Src && slot.flow != nil {
		return slot.flow, nil
	}
	slot.key = frame.Flow{Src: d.Src, Dst: d.Dst}
	slot.flow = t.flows[slot.key]
	if slot.flow == nil {
		slot.flow, err = t.add(ctx, slot.key)
	}
	return slot.flow, err
}

func (t *flowTable) add(ctx context.Context, key frame.Flow) (*flow, error) {
	route, err := t.router.Route(ctx, key)
	if err != nil {
		return nil, err
	}
	f := &flow{Route: route, maxPayload: frame.MaxPayload(route.Dst)}
	switch {
	case route.Reason != NotSkipped: // not remembered, so that it takes no number
	case len(t.flows) < MaxFlows:
		f.number, t.flows[key] = uint16(len(t.flows)), f
	default:
		f.number = key.Src.Port()*31 + key.Dst.Port()
	}
	return f, nil
}

func (t *flowTable) reroute(ctx context.Context) (err error) {
	for key, f := range t.flows {
		if f.Route, err = t.router.Route(ctx, key); err != nil {
			return err
		}
	}
	return nil
}
