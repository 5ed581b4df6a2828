package pcap

import (
	"net/netip"
	"slices"
	"time"

	"github.com/google/gopacket/layers"
)

const (
	// fragmentTimeout is Linux's for IPv4, here in capture time.
	fragmentTimeout = 30 * time.Second
	// maxOpen is how many later datagrams may begin before one is given up.
	maxOpen = 1 << 14
	// maxHeld bounds the bytes of incomplete datagrams.
	maxHeld = 64 << 20
	// maxSpare bounds the buffers that wait to be used again.
	maxSpare = 64
	// maxDoubled bounds the whole datagrams that are kept to recognise late copies of their fragments.
	maxDoubled = 256
)

type fragmentKey struct {
	src, dst netip.Addr
	id       uint32
	protocol layers.IPProtocol // IPv4 only
}

// A reassembler joins fragments, in any order.
type reassembler struct {
	// lose is told of fragments that will not be delivered.
	lose func(p *ipPacket, at time.Time, why reason, packets uint64)
	pad  bool // deliver datagrams that the snaplen cut

	senders      map[senderKey]*sender
	open         map[fragmentKey]*assembly
	latest       *assembly   // of those, or nil: most fragments need no lookup
	order        []*assembly // by serial modulo maxOpen; nil once gone
	oldest, next uint64      // serials
	held         int         // bytes
	spare        []*assembly
	doubled      []*assembly // whole ones, the latest last
	lost         ipPacket    // what lose is shown, kept here so that it is not allocated
}

// add takes a fragment, which came in that many captured packets. If that completes a
// datagram, it makes p the whole, valid until the next call, and returns the packets of
// all its fragments. short is the reason to give if the fragment holds less than it should.
func (r *reassembler) add(p *ipPacket, at time.Time, short reason, packets uint64) uint64 {
	if p.offset+p.length > maxIPLength || p.more && (p.length == 0 || p.length%8 != 0) {
		r.lose(p, at, malformed, packets)
		return 0
	}
	key := fragmentKey{src: p.src, dst: p.dst, id: p.id}
	if p.src.Is4() {
		key.protocol = p.protocol
	}
	a := r.latest
	if a == nil || a.key != key {
		a = r.open[key]
	}
	if a != nil && (a.expired(at) || a.conflicts(p) || a.sender.reusesID(a, p)) { // the ID is in use again
		r.drop(a)
		a = nil
	}
	switch {
	case a == nil && r.isLateCopy(key, p, at):
		r.lose(p, at, duplicateFragment, packets)
		return 0
	case a == nil:
		a = r.begin(key, at, p.protocol)
		a.openedWithLast = !p.more
	case a.holds(p):
		a.doubled = true
		r.lose(p, at, duplicateFragment, packets)
		return 0
	}
	r.latest = a
	r.held -= cap(a.data)
	a.insert(p, short)
	a.packets += packets
	r.held += cap(a.data)

	switch {
	case !a.isWhole():
		for r.held > maxHeld {
			r.dropOldest()
		}
		return 0
	case r.isSpoilt(a):
		r.drop(a)
		return 0
	case !a.sender.accepts(a): // p is the part that may still find its own datagram
		a.packets, a.doubled = a.packets-packets, false
		r.drop(a)
		return r.add(p, at, short, packets)
	}
	ttl := p.ttl
	*p = a.packet(len(a.data))
	p.ttl = ttl
	if a.fault != accepted {
		p.data, p.zeroFilled = p.data[:a.head], true
	}
	r.remove(a)
	return a.packets
}

func (r *reassembler) isSpoilt(a *assembly) bool {
	return a.fault != accepted && (a.fault != cutBySnaplen || !r.pad)
}

// isLateCopy reports whether p repeats a part of a datagram that has just been completed,
// and whose other fragments were captured twice too.
func (r *reassembler) isLateCopy(key fragmentKey, p *ipPacket, at time.Time) bool {
	for _, a := range slices.Backward(r.doubled) {
		if a.key.id == key.id && a.key == key {
			return at.Sub(a.began).Abs() <= 2*copyWindow && !a.conflicts(p)
		}
	}
	return false
}

func (r *reassembler) begin(key fragmentKey, at time.Time, protocol layers.IPProtocol) *assembly {
	if r.open == nil {
		r.open, r.order, r.senders = map[fragmentKey]*assembly{}, make([]*assembly, maxOpen), map[senderKey]*sender{}
	}
	if r.next-r.oldest == maxOpen {
		r.dropOldest()
	}
	var a *assembly
	if last := len(r.spare) - 1; last >= 0 {
		a, r.spare = r.spare[last], r.spare[:last]
	} else {
		a = new(assembly)
	}
	*a = assembly{key: key, serial: r.next, began: at, protocol: protocol, data: a.data[:0], spans: a.spans[:0]}
	a.sender = r.senderOf(key)
	a.sender.begun++
	a.ordinal = a.sender.begun
	r.open[key], r.order[r.next%maxOpen] = a, a
	r.next++
	r.held += cap(a.data)
	return a
}

func (r *reassembler) senderOf(key fragmentKey) *sender {
	pair := senderKey{key.src, key.dst}
	s := r.senders[pair]
	if s == nil {
		if len(r.senders) == maxOpen {
			clear(r.senders)
		}
		s = new(sender)
		r.senders[pair] = s
	}
	return s
}

func (r *reassembler) remove(a *assembly) {
	r.latest = nil
	delete(r.open, a.key)
	r.order[a.serial%maxOpen] = nil
	r.held -= cap(a.data)
	if a.doubled && a.isWhole() {
		r.doubled = append(r.doubled, a)
		if len(r.doubled) <= maxDoubled {
			return
		}
		a = r.doubled[0]
		r.doubled = slices.Delete(r.doubled, 0, 1)
	}
	if len(r.spare) < maxSpare {
		r.spare = append(r.spare, a)
	}
}

func (r *reassembler) drop(a *assembly) {
	why := incompleteFragments
	if !mayLeadToUDP(a.protocol) {
		why = notUDP
	} else if r.isSpoilt(a) {
		why = a.fault
	}
	r.remove(a)
	r.lost = a.packet(a.head)
	r.lose(&r.lost, a.began, why, a.packets)
}

func (r *reassembler) dropOldest() {
	if a := r.order[r.oldest%maxOpen]; a != nil {
		r.drop(a)
	}
	r.oldest++
}

func (r *reassembler) dropAll() {
	for r.oldest < r.next {
		r.dropOldest()
	}
}
