package replay

import (
	"context"
	"fmt"
	"math"
	"net/netip"

	"github.com/udpreplay/udpreplay/internal/frame"
	"github.com/udpreplay/udpreplay/internal/send"
	"github.com/udpreplay/udpreplay/pcap"
)

var defaultDestination = netip.MustParseAddrPort("127.0.0.1:8888")

// A flowKey is a captured source and destination.
type flowKey struct{ src, dst netip.AddrPort }

// A flow is all that the datagrams of one flowKey have in common.
type flow struct {
	number  uint16 // in order of appearance; flows beyond 65,535 share numbers
	skip    skipReason
	index   uint32 // of path
	path    *send.Path
	largest int // the longest payload that the path's family can carry
}

// A flowTable decides once for each flow where it goes.
type flowTable struct {
	wire    *wire
	flows   map[flowKey]flow
	paths   map[flowKey]uint32 // by what is sent: the source only if it is kept
	matched []bool             // for each of Config.Map
	recent  [256]struct {      // a map lookup would cost more than copying a small payload
		key  flowKey
		flow flow
	}
}

func newFlowTable(w *wire) *flowTable {
	return &flowTable{wire: w, flows: map[flowKey]flow{}, paths: map[flowKey]uint32{}, matched: make([]bool, len(w.config.Map))}
}

// count is how many flow numbers are in use.
func (t *flowTable) count() int { return len(t.flows) }

// find returns the datagram's flow, which is valid until the next call.
func (t *flowTable) find(ctx context.Context, d *pcap.Datagram) (*flow, error) {
	src, dst := d.Src.Addr().As16(), d.Dst.Addr().As16()
	slot := &t.recent[uint8(d.Src.Port()*5+d.Dst.Port()*3)+src[15]*16+dst[15]]
	if slot.key.dst == d.Dst && slot.key.src == d.Src && slot.flow.largest != 0 {
		return &slot.flow, nil
	}
	key := flowKey{d.Src, d.Dst}
	f, known := t.flows[key]
	if !known {
		var err error
		if f, err = t.add(ctx, key); err != nil {
			return nil, err
		}
	}
	slot.key, slot.flow = key, f
	return &slot.flow, nil
}

func (t *flowTable) add(ctx context.Context, key flowKey) (flow, error) {
	dst, skip := t.destination(key.dst)
	f := flow{skip: skip, largest: frame.MaxPayload(dst.Addr())}
	if skip != notSkipped {
		return f, nil // not remembered, so that it takes no number
	}
	sent := flowKey{dst: dst}
	if t.wire.keepsSource() {
		sent.src = key.src
	}
	index, known := t.paths[sent]
	if !known {
		var err error
		if index, err = t.wire.addPath(ctx, sent.src, dst); err != nil {
			return f, err
		}
		t.paths[sent] = index
	}
	f.index, f.path = index, t.wire.paths.At(index)
	if len(t.flows) <= math.MaxUint16 {
		f.number = uint16(len(t.flows))
		t.flows[key] = f
	} else {
		f.number = key.src.Port()*31 + key.dst.Port()
	}
	return f, nil
}

// destination says where a datagram that was captured on its way to dst goes.
func (t *flowTable) destination(dst netip.AddrPort) (netip.AddrPort, skipReason) {
	config := t.wire.config
	if config.Destination.IsValid() {
		return config.Destination, notSkipped
	}
	if !t.wire.capturedDestinations {
		return defaultDestination, notSkipped
	}
	mapped := false
	for i := 0; i < len(config.Map) && !mapped; i++ {
		dst, mapped = config.Map[i].apply(dst)
		t.matched[i] = t.matched[i] || mapped
	}
	switch {
	case len(config.Map) > 0 && !mapped && !config.UseDestination:
		return dst, skippedUnmapped
	case !dst.IsValid() || dst.Port() == 0 || dst.Addr().IsUnspecified() || dst.Addr().Is4In6():
		return dst, skippedUnaddressable
	}
	return dst, notSkipped
}

// checkMap refuses a rule that has moved nothing, which is surely a mistake.
func (t *flowTable) checkMap() error {
	for i, matched := range t.matched {
		if !matched {
			return fmt.Errorf("the rule %s maps no datagram: `udpreplay info` lists the destinations, and the first rule that matches wins", t.wire.config.Map[i])
		}
	}
	return nil
}
