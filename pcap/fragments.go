package pcap

import (
	"bytes"
	"net/netip"
	"slices"
	"time"

	"github.com/google/gopacket/layers"
)

const (
	// fragmentTimeout is Linux's for IPv4, here in capture time.
	fragmentTimeout = 30 * time.Second
	// maxOpen is how many later datagrams may begin before one is given up. A
	// fast sender reuses its 16-bit IDs well within the timeout, and what is
	// left of an old datagram must be gone by then.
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

// A span is a range of bytes, without its end.
type span struct{ start, end int32 }

// An assembly is a datagram of which some fragments have come.
type assembly struct {
	key      fragmentKey
	serial   uint64 // its number, in the order of beginning
	began    time.Time
	protocol layers.IPProtocol
	data     []byte // as long as the last span
	spans    []span // what has come: in order, and not touching
	closed   bool   // the last fragment has come
	packets  uint64
	head     int    // the length of the data that came at offset 0
	fault    reason // why some fragment lacked its end
	doubled  bool   // some fragment came twice
}

// A reassembler joins fragments, in any order.
type reassembler struct {
	// lose is told of fragments that will not be delivered.
	lose func(p *ipPacket, at time.Time, why reason, packets uint64)
	pad  bool // deliver datagrams that the snaplen cut

	open         map[fragmentKey]*assembly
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
	a := r.open[key]
	if a != nil && (a.expired(at) || a.conflicts(p)) { // the ID is in use again
		r.drop(a)
		a = nil
	}
	switch {
	case a == nil && r.isLateCopy(key, p, at):
		r.lose(p, at, duplicateFragment, packets)
		return 0
	case a == nil:
		a = r.begin(key, at, p.protocol)
	case a.holds(p):
		a.doubled = true
		r.lose(p, at, duplicateFragment, packets)
		return 0
	}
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
	}
	ttl := p.ttl
	*p = a.packet(len(a.data))
	if p.ttl = ttl; a.fault != accepted {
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
		r.open, r.order = map[fragmentKey]*assembly{}, make([]*assembly, maxOpen)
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
	r.open[key], r.order[r.next%maxOpen] = a, a
	r.next++
	r.held += cap(a.data)
	return a
}

func (r *reassembler) remove(a *assembly) {
	delete(r.open, a.key)
	r.order[a.serial%maxOpen] = nil
	r.held -= cap(a.data)
	if a.doubled && a.isWhole() {
		if r.doubled = append(r.doubled, a); len(r.doubled) <= maxDoubled {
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

func (a *assembly) packet(length int) ipPacket {
	return ipPacket{src: a.key.src, dst: a.key.dst, protocol: a.protocol, id: a.key.id, data: a.data[:length], length: length}
}

func (a *assembly) isWhole() bool { return a.closed && a.spans[0] == span{0, int32(len(a.data))} }

func (a *assembly) expired(now time.Time) bool {
	return !now.IsZero() && !a.began.IsZero() && now.Sub(a.began).Abs() > fragmentTimeout
}

// conflicts reports whether p cannot be a part of the same datagram.
func (a *assembly) conflicts(p *ipPacket) bool {
	end := p.offset + p.length
	if a.closed && end > len(a.data) || !p.more && end < len(a.data) {
		return true
	}
	for _, s := range a.spans {
		from, to := max(int(s.start), p.offset), min(int(s.end), p.offset+len(p.data))
		if from < to && !bytes.Equal(a.data[from:to], p.data[from-p.offset:to-p.offset]) {
			return true
		}
	}
	return false
}

// holds reports whether p brings nothing new.
func (a *assembly) holds(p *ipPacket) bool {
	return (p.more || a.closed) && slices.ContainsFunc(a.spans, func(s span) bool {
		return int(s.start) <= p.offset && p.offset+p.length <= int(s.end)
	})
}

func (a *assembly) insert(p *ipPacket, short reason) {
	end := p.offset + p.length
	if end > len(a.data) {
		a.data = slices.Grow(a.data, end-len(a.data))[:end]
	}
	if copy(a.data[p.offset:], p.data) < p.length {
		clear(a.data[p.offset+len(p.data) : end])
		a.fault = short
	}
	if p.offset == 0 { // in IPv6, only this fragment's protocol counts
		a.protocol, a.head = p.protocol, len(p.data)
	}
	a.closed = a.closed || !p.more

	joined, first := span{int32(p.offset), int32(end)}, 0
	for first < len(a.spans) && a.spans[first].end < joined.start {
		first++
	}
	last := first
	for ; last < len(a.spans) && a.spans[last].start <= joined.end; last++ {
		joined = span{min(joined.start, a.spans[last].start), max(joined.end, a.spans[last].end)}
	}
	a.spans = slices.Replace(a.spans, first, last, joined)
}
