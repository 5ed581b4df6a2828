package pcap

import (
	"hash/maphash"
	"time"
)

// An origin is how a frame reached the decoder.
type origin struct {
	link    linkType  // of the record
	at      time.Time // of the record
	packets uint64    // the records that it came in: several if its tunnel was fragmented
	tunnels int       // around it
	short   reason    // why it would hold less than it should
	// zeroFilled is as in ipPacket, for a frame inside a tunnel's padded fragments.
	zeroFilled bool
}

// takeFrame is the general path for a record, whose time is in r.datagram.
func (r *reader) takeFrame(link linkType, frame []byte, snapped bool) error {
	o := origin{link: link, at: r.datagram.Time, packets: 1, short: malformed}
	if snapped || link == linkERF && erfIsSnapped(frame) {
		o.short = cutBySnaplen
	}
	if !o.at.IsZero() {
		if r.now = o.at; r.window.applies && !r.window.resolved {
			r.window.resolve(&r.options, r.now)
		}
	}
	if r.seeksCopies && !r.options.Dedup {
		r.frames++
		r.seeksCopies = r.frames <= sampleRecords && !r.copies.sampleIsFull()
	}
	return r.decodeFrame(link, frame, &o)
}

// decodeFrame delivers the datagrams in a frame, holds it as a fragment, or counts it.
func (r *reader) decodeFrame(link linkType, frame []byte, o *origin) error {
	data, why := unwrap(link, frame)
	if why == aggregate {
		return r.decodeAggregate(data, o)
	}
	p := &r.packet
	if *p = (ipPacket{zeroFilled: o.zeroFilled}); why == accepted {
		why = p.decode(data)
	}
	if why == accepted && p.isFragment() {
		if o.packets = r.fragments[o.tunnels].add(p, r.now, o.short, o.packets); o.packets == 0 {
			return nil
		}
		if o.short, o.zeroFilled = malformed, p.zeroFilled; p.zeroFilled {
			o.short = cutBySnaplen
		}
		if why = p.skipExtensions(); p.isFragment() {
			why = malformed
		}
	}
	if why != accepted {
		return r.reject(why, o)
	} else if !isTunnel(p.protocol) {
		return r.decodeUDP(link, frame[:len(frame)-len(data)], o)
	}
	inner, why := openTunnel(p.protocol, p.data)
	if why != accepted {
		return r.reject(why, o)
	}
	return r.decodeInner(inner, o)
}

func (r *reader) decodeAggregate(data []byte, o *origin) error {
	var cutBefore uint64
	for data != nil {
		var frame []byte
		cutBefore = r.skipped[cutBySnaplen]
		frame, data = nextSubframe(data)
		each := *o
		if err := r.decodeFrame(linkSNAP, frame, &each); err != nil {
			return err
		}
	}
	if o.short == cutBySnaplen && r.skipped[cutBySnaplen] == cutBefore { // more may have followed
		r.packet = ipPacket{}
		return r.reject(tooShort, o)
	}
	return nil
}

func (r *reader) decodeInner(inner innerFrame, o *origin) error {
	if o.tunnels++; o.tunnels > maxTunnels {
		return r.reject(tooManyTunnels, o)
	} else if inner.truncated {
		o.short = cutBySnaplen
	}
	return r.decodeFrame(inner.link, inner.frame, o)
}

// decodeUDP goes on with r.packet, which had that link header.
func (r *reader) decodeUDP(link linkType, header []byte, o *origin) error {
	p, d := &r.packet, &r.datagram
	payload, size, why := p.udpPayload()
	if why != accepted {
		return r.reject(why, o)
	}
	d.Time = o.at
	d.Src, d.Dst, _ = p.endpoints()
	if name, inner := openUDPTunnel(d.Dst.Port(), payload); name != "" && r.options.Decap {
		return r.decodeInner(inner, o)
	} else if name != "" {
		r.unopened[name]++
	}
	isCut := len(payload) < size
	switch {
	case isCut && (!r.options.Pad || o.short != cutBySnaplen):
		return r.reject(tooShort, o)
	case isCut && (!p.zeroFilled || cap(payload) < size):
		r.padding = append(append(r.padding[:0], payload...), make([]byte, size-len(payload))...)
		payload = r.padding
	}
	d.Payload = payload[:size:size]

	if why = r.windowExcludes(r.now); why == accepted && !r.filter.Passes(d.Src, d.Dst, true) {
		why = notMatched
	}
	if why == accepted && r.seeksCopies && r.isCopy(link, header, isCut) && r.options.Dedup {
		why = duplicate
	}
	if why != accepted {
		r.skipped[why] += o.packets
		return nil
	} else if isCut && r.skipped[beforeSkip] == r.options.Skip {
		r.padded++
	}
	return r.deliver()
}

// isCopy judges r.datagram, which had that link header.
func (r *reader) isCopy(link linkType, header []byte, isCut bool) bool {
	point := capturePoint{port: r.port, ttl: r.packet.ttl, ambiguous: link == linkSLL || link == linkNFLOG || link == linkPKTAP}
	if link == linkEthernet || link == linkSLL || link == linkSLL2 {
		point.header = maphash.Bytes(r.copies.seed, header)
	}
	var checksum uint16
	if isCut && r.packet.id == 0 { // then little else tells datagrams apart, and nothing proves a copy at the same point
		checksum, point.ambiguous = be.Uint16(r.packet.data[6:]), false
	}
	return r.copies.isCopy(&r.datagram, r.packet.id, checksum, point, r.now)
}

// reject counts r.packet, as far as it was decoded. It returns nil, as reading goes on.
func (r *reader) reject(why reason, o *origin) error {
	switch why {
	case unknownLink:
		r.unknownLinks[o.link] += o.packets
	case tooShort:
		r.lose(&r.packet, r.now, o.short, o.packets)
	default:
		r.lose(&r.packet, r.now, why, o.packets)
	}
	return nil
}

// lose counts packets that cannot be delivered. They are no loss if what is
// known of them shows that they were not asked for.
func (r *reader) lose(p *ipPacket, at time.Time, why reason, packets uint64) {
	src, dst, portsKnown := p.endpoints()
	mayBeTunnel := isTunnel(p.protocol) || r.options.Decap && (!portsKnown || isTunnelPort(dst.Port()))
	switch outside := r.windowExcludes(at); {
	case why == notUDP:
	case outside != accepted:
		why = outside
	case p.src.IsValid() && !mayBeTunnel && !r.filter.Passes(src, dst, portsKnown):
		why = notMatched
	}
	r.skipped[why] += packets
}
