package pcap

import (
	"maps"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

// A decoder finds the datagrams in records, and passes those that its selector chooses to its outlet.
type decoder struct {
	decap, pad bool
	tally      *tally
	selector   selector
	outlet     outlet

	datagram Datagram
	packet   ipPacket
	now      time.Time // of the latest record with a time on the general path
	// fragments has one for each depth of tunnels. They last from file to file: a rotation can part fragments.
	fragments [maxTunnels + 1]reassembler
	padding   []byte
	padded    uint64
	unopened  map[string]uint64 // datagrams that are tunnels, by name
}

// An origin is how a frame reached the decoder.
type origin struct {
	record  *record
	packets uint64 // the records that it came in: several if its tunnel was fragmented
	tunnels int    // around it
	short   reason // why it would hold less than it should
	// zeroFilled is as in ipPacket, for a frame inside a tunnel's padded fragments.
	zeroFilled bool
}

func newDecoder(options *Options, tally *tally, yield func(*Datagram) error) *decoder {
	c := &decoder{decap: options.Decap, pad: options.Pad, tally: tally, unopened: map[string]uint64{}}
	c.selector, c.outlet = newSelector(options), newOutlet(options, tally, yield)
	lose := c.lose
	for i := range c.fragments {
		c.fragments[i].lose, c.fragments[i].pad = lose, options.Pad
	}
	return c
}

// take is the direct path for the plainest records. It leaves any other to takeAny.
func (c *decoder) take(r *record) error {
	d, s := &c.datagram, &c.selector
	header := plainHeaderSize(r.link, r.frame)
	if header == 0 || s.window.applies || !decodePlain(r.frame[header:], d) {
		return c.takeAny(r)
	}
	d.Time = r.at
	switch {
	case len(s.filter) > 0 && !s.filter.Passes(d.Src, d.Dst, true):
		c.tally.skipped[notMatched]++
	case s.copies.seeksIn(r) && s.copies.leavesOutPlain(d, r, header):
		c.tally.skipped[duplicate]++
	case c.outlet.mayBeMerged(d):
		return c.outlet.cut(d)
	default:
		return c.outlet.emit(d)
	}
	return nil
}

// takeAny is the general path.
func (c *decoder) takeAny(r *record) error {
	if r.isRaw {
		return c.takeRaw(r)
	}
	o := origin{record: r, packets: 1, short: malformed}
	if r.snapped || r.link == linkERF && erfIsSnapped(r.frame) {
		o.short = cutBySnaplen
	}
	if !r.at.IsZero() {
		c.now = r.at
		if c.selector.window.applies {
			c.selector.window.observe(r.at)
		}
	}
	return c.decodeFrame(r.link, r.frame, &o)
}

// decodeFrame delivers the datagrams in a frame, holds it as a fragment, or counts it.
func (c *decoder) decodeFrame(link linkType, frame []byte, o *origin) error {
	data, why := unwrap(link, frame)
	if why == aggregate {
		return c.decodeAggregate(data, o)
	}
	p := &c.packet
	*p = ipPacket{zeroFilled: o.zeroFilled}
	if why == accepted {
		why = p.decode(data)
	}
	if why == accepted && p.isFragment() {
		o.packets = c.fragments[o.tunnels].add(p, c.now, o.short, o.packets)
		if o.packets == 0 {
			return nil
		}
		o.short, o.zeroFilled = malformed, p.zeroFilled
		if p.zeroFilled {
			o.short = cutBySnaplen
		}
		why = p.skipExtensions()
		if p.isFragment() {
			why = malformed
		}
	}
	if why != accepted {
		return c.reject(why, o)
	} else if !isTunnel(p.protocol) {
		return c.decodeUDP(link, frame[:len(frame)-len(data)], o)
	}
	inner, why := openTunnel(p.protocol, p.data)
	if why != accepted {
		return c.reject(why, o)
	}
	return c.decodeInner(inner, o)
}

func (c *decoder) decodeAggregate(data []byte, o *origin) error {
	var cutBefore uint64
	for data != nil {
		var frame []byte
		cutBefore = c.tally.skipped[cutBySnaplen]
		frame, data = nextSubframe(data)
		each := *o
		if err := c.decodeFrame(linkSNAP, frame, &each); err != nil {
			return err
		}
	}
	if o.short == cutBySnaplen && c.tally.skipped[cutBySnaplen] == cutBefore { // more may have followed
		c.packet = ipPacket{}
		return c.reject(tooShort, o)
	}
	return nil
}

func (c *decoder) decodeInner(inner innerFrame, o *origin) error {
	o.tunnels++
	if o.tunnels > maxTunnels {
		return c.reject(tooManyTunnels, o)
	} else if inner.truncated {
		o.short = cutBySnaplen
	}
	return c.decodeFrame(inner.link, inner.frame, o)
}

// decodeUDP goes on with c.packet, which had that link header.
func (c *decoder) decodeUDP(link linkType, header []byte, o *origin) error {
	p, d := &c.packet, &c.datagram
	payload, size, why := p.udpPayload()
	if why != accepted {
		return c.reject(why, o)
	}
	d.Time = o.record.at
	d.Src, d.Dst, _ = p.endpoints()
	if name, inner := openUDPTunnel(d.Dst.Port(), payload); name != "" && c.decap {
		return c.decodeInner(inner, o)
	} else if name != "" {
		c.unopened[name]++
	}
	isCut := len(payload) < size
	switch {
	case isCut && (!c.pad || o.short != cutBySnaplen):
		return c.reject(tooShort, o)
	case isCut && (!p.zeroFilled || cap(payload) < size):
		c.padding = append(append(c.padding[:0], payload...), make([]byte, size-len(payload))...)
		payload = c.padding
	}
	d.Payload = payload[:size:size]

	s := &c.selector
	why = s.excludes(d, c.now)
	if why == accepted && s.copies.seeksIn(o.record) {
		e := envelope{link: link, header: header, id: p.id, ttl: p.ttl, isCut: isCut, checksum: be.Uint16(p.data[6:])}
		if s.copies.leavesOut(d, o.record, &e) {
			why = duplicate
		}
	}
	if why != accepted {
		c.tally.skipped[why] += o.packets
		return nil
	}
	if isCut && c.outlet.toSkip == 0 {
		c.padded++
	}
	if c.outlet.mayBeMerged(d) {
		return c.outlet.cut(d)
	}
	return c.outlet.emit(d)
}

// reject counts c.packet, as far as it was decoded. It returns nil, as reading goes on.
func (c *decoder) reject(why reason, o *origin) error {
	switch why {
	case unknownLink:
		c.tally.skipUnknown(o.record.link, o.packets)
	case tooShort:
		c.lose(&c.packet, c.now, o.short, o.packets)
	default:
		c.lose(&c.packet, c.now, why, o.packets)
	}
	return nil
}

// lose counts packets that cannot be delivered.
func (c *decoder) lose(p *ipPacket, at time.Time, why reason, packets uint64) {
	c.tally.skipped[c.selector.explain(p, at, why)] += packets
}

// finish is for the end of the capture.
func (c *decoder) finish() error {
	for i := range c.fragments {
		c.fragments[i].dropAll()
	}
	return c.selector.window.check()
}

// remark tells what the reading has met, and calls the capture by that name.
func (c *decoder) remark(name string) {
	c.selector.copies.remark(c.tally, name)
	c.outlet.remark()
	for _, tunnel := range slices.Sorted(maps.Keys(c.unopened)) {
		c.tally.noticef("found %s, taken whole; --decap takes the datagrams inside", units.Count(c.unopened[tunnel], tunnel+" packet"))
	}
	if c.padded > 0 {
		c.tally.noticef("filled %s with zeros where the snaplen cut", units.Count(c.padded, "datagram"))
	}
}
