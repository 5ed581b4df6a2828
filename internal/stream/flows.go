package stream

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/udpreplay/udpreplay/pcap"
)

// maxFlows bounds memory, whatever arrives.
const maxFlows = 1 << 14

var errTooManyFlows = fmt.Errorf("the capture has more than %d sources; pick some with --match", maxFlows)

type flowKey struct {
	src, dst netip.AddrPort
	id       identity
	lane     uint16
}

func keyOf(d *pcap.Datagram, h *header) flowKey { return flowKey{d.Src, d.Dst, h.id, h.lane} }

// A flow is the packets of one identity from one socket to another.
type flow struct {
	sequence
	key      flowKey
	index    int // flows are numbered as they appear
	family   *family
	packets  uint64
	size     int // of the first payload
	start    int
	rate     frameRate // as stated
	topFrame uint64

	// A count far from the others is held back until the next one bears it out.
	held    uint64
	holding bool
}

// A family is the flows of one identity from one host. They may each have a
// count, or have one dealt among them. Both readings are kept up, and the one
// that makes sense is picked at the end.
type family struct {
	flows  []*flow
	joined sequence // unused while there is one flow
}

type familyKey struct {
	host netip.Addr
	id   identity
}

// A flowTable follows the counts of one format.
type flowTable struct {
	numbering
	flows     []*flow
	families  []*family
	byKey     map[flowKey]*flow
	byFamily  map[familyKey]*family
	latest    *flow
	overflown uint64 // packets beyond maxFlows
}

func newFlowTable(n numbering) *flowTable {
	return &flowTable{numbering: n, byKey: map[flowKey]*flow{}, byFamily: map[familyKey]*family{}}
}

// observe takes a packet. It returns nil if there is no room for its flow.
func (t *flowTable) observe(d *pcap.Datagram, h *header) *flow {
	f := t.find(keyOf(d, h), h.bits)
	if f == nil {
		return nil
	}
	if f.packets == 0 {
		f.size, f.start, f.rate = len(d.Payload), h.start, h.rate
	}
	t.add(f, h.count)
	return f
}

func (t *flowTable) find(key flowKey, bits uint8) *flow {
	if t.latest != nil && t.latest.key == key {
		return t.latest
	}
	f := t.byKey[key]
	if f == nil {
		if len(t.flows) == maxFlows {
			t.overflown++
			return nil
		}
		f = &flow{sequence: sequence{bits: bits, stride: t.step}, key: key, index: len(t.flows)}
		t.byKey[key], t.flows = f, append(t.flows, f)
		t.adopt(f)
	}
	t.latest = f
	return f
}

func (t *flowTable) adopt(f *flow) {
	key := familyKey{f.key.src.Addr(), f.key.id}
	kin := t.byFamily[key]
	if kin == nil {
		kin = &family{}
		t.byFamily[key], t.families = kin, append(t.families, kin)
	}
	if len(kin.flows) == 1 {
		kin.joined = kin.flows[0].sequence
		kin.joined.holes = slices.Clone(kin.joined.holes)
	}
	kin.flows, f.family = append(kin.flows, f), kin
}

func (t *flowTable) add(f *flow, count uint64) {
	f.packets++
	wasHolding := f.holding
	f.holding = false
	if f.distinct >= 8 && t.far(f, count, f.count(f.high)) {
		if !wasHolding || t.far(f, count, f.held) {
			f.held, f.holding = count, true
			return
		}
		t.accept(f, f.held)
	}
	t.accept(f, count)
}

// far reports whether two counts are a million strides, or 256 s, apart.
func (t *flowTable) far(f *flow, a, b uint64) bool {
	return magnitude(difference(a, b, f.bits))>>max(20, t.frameBits+8) > f.stride
}

func (t *flowTable) accept(f *flow, count uint64) {
	if f.distinct > 0 && magnitude(f.position(count)) > maxPosition {
		return
	}
	f.add(count)
	f.topFrame = max(f.topFrame, lowBits(count, t.frameBits))
	if kin := f.family; len(kin.flows) > 1 && magnitude(kin.joined.position(count)) <= maxPosition {
		kin.joined.add(count)
	}
}

// wild is how many of the flow's counts belong nowhere near the others.
func (f *flow) wild() uint64 { return f.packets - f.distinct - f.duplicated }
