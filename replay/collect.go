package replay

import (
	"context"
	"fmt"
	"slices"

	"github.com/udpreplay/udpreplay/internal/frame"
	"github.com/udpreplay/udpreplay/internal/send"
	"github.com/udpreplay/udpreplay/internal/slab"
	"github.com/udpreplay/udpreplay/internal/stream"
	"github.com/udpreplay/udpreplay/internal/units"
	"github.com/udpreplay/udpreplay/pcap"
)

// A skipReason says why a datagram that the source gave is not sent.
type skipReason int

const (
	notSkipped skipReason = iota
	skippedUnmapped
	skippedUnaddressable
	skippedTooLong
	skippedTrimmed
	skipReasons
)

var skipTexts = [skipReasons]pcap.Skipped{
	skippedUnmapped:      {Reason: "unmapped", Text: "no --map rule matches (--use-destination would send them as captured)"},
	skippedUnaddressable: {Reason: "bad_destination", Text: "addressed to port 0 or to no host", UDP: true},
	skippedTooLong:       {Reason: "too_long", Text: "longer than a datagram to the destination can be", UDP: true},
	skippedTrimmed:       {Reason: "trimmed", Text: "trimmed by --advance, so that the passes join"},
}

// A pass is what one reading of the source came to.
type pass struct {
	send.Totals
	timeline   timeline
	frameBytes uint64 // with headers and padding, also where the kernel adds them
	// Of payloads, and of frames.
	smallest, largest, largestFrame int
	// The frame that exceeds its path's MTU by the most, if any does.
	oversize oversize

	seen    uint64 // datagrams from the source, sent or not
	skipped [skipReasons]uint64
	report  pcap.Report
}

// period is the time from the start of one pass to that of the next, in ns.
func (p *pass) period() int64 { return p.timeline.now + p.timeline.typicalGap() }

// input is the source's report, with what the collector itself left out.
func (p *pass) input() pcap.Report {
	report := p.report
	report.Skipped = slices.Clone(report.Skipped)
	for reason, packets := range p.skipped {
		if skipped := skipTexts[reason]; packets > 0 {
			skipped.Packets = packets
			report.Skipped = append(report.Skipped, skipped)
		}
	}
	return report
}

type oversize struct {
	packets uint64
	needs   int // the MTU
	path    *send.Path
}

// A destination takes a pass's packets.
type destination interface {
	// room returns the slab to fill now that full is full (nil at first), or nil
	// if the remaining packets are only to be measured.
	room(ctx context.Context, full *slab.Slab) (*slab.Slab, error)
}

// A collector copies datagrams into slabs, with their headers. Only one
// goroutine uses it at a time.
type collector struct {
	source   Source
	wire     *wire
	flows    *flowTable
	advancer *advancer // nil unless counters advance
	// watch sees each datagram of the first reading.
	watch func(*pcap.Datagram)
}

// collect reads the source once into p and into the slabs that to gives. It
// stores nothing of the first from packets.
func (c *collector) collect(ctx context.Context, p *pass, to destination, from uint64) error {
	*p = pass{timeline: timeline{maxGap: c.wire.config.MaxGap}, smallest: 1 << 16}
	current, err := to.room(ctx, nil)
	if err != nil {
		return err
	}
	p.report, err = c.source.Read(ctx, func(d *pcap.Datagram) error {
		f, recipe, err := c.admit(ctx, p, d)
		if f == nil {
			return err
		}
		at := p.timeline.place(d.Time)
		for current != nil && p.Packets >= from {
			if packet := c.store(current, f, d.Payload, recipe, uint16(p.Packets)); packet != nil {
				packet.Time, packet.Bytes = at, p.Bytes
				break
			}
			if current, err = to.room(ctx, current); err != nil {
				return err
			}
		}
		p.count(f.path, len(d.Payload))
		return nil
	})
	return err
}

// admit returns the flow of a datagram that belongs in every pass, and else nil.
func (c *collector) admit(ctx context.Context, p *pass, d *pcap.Datagram) (*flow, stream.Recipe, error) {
	if c.watch != nil {
		c.watch(d)
	}
	role, recipe := stream.Body, stream.Recipe(0)
	if c.advancer != nil {
		role, recipe = c.advancer.plan.Place(p.seen, d)
	}
	p.seen++
	f, err := c.flows.find(ctx, d)
	switch {
	case err != nil:
		return nil, 0, err
	case f.skip != notSkipped:
		p.skipped[f.skip]++
	case len(d.Payload) > f.largest:
		p.skipped[skippedTooLong]++
	case role == stream.Trimmed:
		p.skipped[skippedTrimmed]++
	default:
		if needs := len(d.Payload) + frame.IPOverhead(f.path.Dst.Addr()); f.path.MTU != 0 && needs > f.path.MTU {
			p.oversize.add(f.path, needs)
		}
		if role == stream.Body {
			return f, recipe, nil
		}
		return nil, 0, c.advancer.keep(c, role, f, d.Payload, recipe)
	}
	return nil, 0, nil
}

// store appends a packet, and returns nil if the slab is full.
func (c *collector) store(s *slab.Slab, f *flow, payload []byte, recipe stream.Recipe, id uint16) *slab.Packet {
	template, headroom := f.path.Template, 0
	if template != nil {
		headroom = template.Len()
	}
	packet := s.Append(headroom, payload)
	if packet == nil {
		return nil
	}
	packet.Path, packet.Flow = f.index, f.number
	if template != nil {
		template.Fill(packet.Frame()[:headroom+len(payload)], id)
	}
	if c.advancer != nil {
		*c.advancer.state(packet) = advanceState{recipe: recipe}
	}
	return packet
}

func (p *pass) count(path *send.Path, size int) {
	headers := frame.EthernetHeader + frame.IPOverhead(path.Dst.Addr())
	if path.Template != nil {
		headers = path.Template.Len()
	}
	length := max(headers+size, frame.MinLength)
	p.Packets++
	p.Bytes += uint64(size)
	p.frameBytes += uint64(length)
	p.smallest, p.largest, p.largestFrame = min(p.smallest, size), max(p.largest, size), max(p.largestFrame, length)
}

func (o *oversize) add(path *send.Path, needs int) {
	o.packets++
	if needs > o.needs {
		o.needs, o.path = needs, path
	}
}

// err refuses frames that the NIC would drop or the switch would never pass on.
// Sockets, also after a fallback, fragment them instead.
func (o *oversize) err(w *wire) error {
	if o.packets == 0 || o.path.Template == nil {
		return nil
	}
	name := w.interfaces[o.path.Interface].Name
	return fmt.Errorf("packets to %s need an MTU of %d, but %s has %d (%s too long): run `ip link set %[3]s mtu %[2]d`, or use sockets, which fragment them",
		o.path.Dst, o.needs, name, o.path.MTU, units.Count(o.packets, "packet"))
}
