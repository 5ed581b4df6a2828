package pcap

import (
	"bytes"
	"slices"
	"time"

	"github.com/google/gopacket/layers"
)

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

	sender         *sender
	ordinal        uint64 // among the sender's datagrams
	disordered     bool   // some fragment did not follow on from the one before
	openedWithLast bool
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
	a.disordered = a.disordered || p.offset != len(a.data)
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
