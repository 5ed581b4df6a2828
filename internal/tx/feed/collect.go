package feed

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/identify"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/internal/tx/timing"
	"github.com/udpreplay/udpreplay/pcap"
)

// errGrown ends a reading at the length that the source had at first.
var errGrown = errors.New("the source has grown")

// A collector copies datagrams into slabs, with their headers. Only one
// goroutine uses it at a time.
type collector struct {
	source source.Reader
	flows  flowTable
	fitter *timing.Fitter
	notify func(string)

	layout       slab.Layout
	sharesBodies bool
	formats      format.Catalogue // by which headers are found

	counters *Counters   // nil unless they advance
	clock    *loop.Clock // nil unless they show time

	marks       bool          // packets get Marks
	marksOffset int           // in a packet's opaque bytes
	rules       []stream.Rule // by which marks tell sources apart
	newSampler  func() func(*pcap.Datagram) uint32
	newTargets  func() func(*pcap.Datagram) uint32

	// length is the number of datagrams in the first whole reading. Later ones stop
	// there, so that a capture that is still being written gives the same each time.
	length uint64
	grown  bool

	// These are gathered while loading.
	loading    bool
	merged     *identify.MergeDetector
	steps      stepIndex
	lastOfFlow []uint64 // for each flow number, the index in the pass of its last packet
}

func newCollector(from source.Reader, options *Options) collector {
	layout := options.Layout
	if options.Copies && !options.ShareBodies {
		layout.MinBody = 0
	}
	return collector{
		source: from, flows: newFlowTable(options.Router), fitter: timing.NewFitter(options.MaxGap, options.NoSeam),
		notify: options.Notify, marks: options.Mark || options.NewSampler != nil || options.NewTargets != nil,
		rules: options.Advance, newSampler: options.NewSampler, newTargets: options.NewTargets,
		layout: layout, sharesBodies: options.ShareBodies, formats: format.Known(options.Advance),
		length: math.MaxUint64, loading: true, merged: identify.NewMergeDetector(format.All()),
	}
}

// planCounters reads the source once to infer the steps. An empty source gives no plan.
func (c *collector) planCounters(ctx context.Context, rules []stream.Rule, t *tally) (_ *loop.Plan, err error) {
	planner, collisions := loop.NewPlanner(rules), newCollisionFinder(rules, true)
	var (
		times  timing.Captured
		origin = time.Unix(0, 0)
		placed pcap.Datagram // with a time that never goes back
	)
	t.report, err = c.source.Read(ctx, func(d *pcap.Datagram) error {
		if t.seen == 0 && !d.Time.IsZero() {
			origin = d.Time
		}
		placed = *d
		placed.Time = origin.Add(time.Duration(times.Place(d.Time)))
		planner.Observe(&placed)
		t.seen++
		f, err := c.flows.find(ctx, d)
		if err == nil {
			collisions.observe(d, f)
		}
		return err
	})
	c.length = t.seen
	if err != nil || t.seen == 0 {
		return nil, err
	}
	plan, err := planner.Plan()
	if err != nil {
		return nil, err
	}
	if err := c.refuseCollisions(ctx, collisions); err != nil {
		return nil, err
	}
	c.clock = plan.Clock()
	c.marks = c.marks || c.clock.Live() // it is stamped anew after a pause, which must cut no heap
	return plan, c.fitter.UseClock(c.clock, times.Span)
}

// collect reads the source once, and counts it in t. Packets before the index from
// are not stored. The others go into *current, which nextSlab replaces when it is nil or
// full; once that leaves it nil, no more are stored.
func (c *collector) collect(ctx context.Context, t *tally, from uint64, current **slab.Slab, nextSlab func() error) (err error) {
	*t = tally{times: c.fitter.NewReading()}
	t.Smallest = math.MaxUint16
	t.marker = marker{rules: c.rules, formats: c.formats, sources: map[sourceKey]*markedSource{}}
	if c.newSampler != nil {
		t.marker.sampler = c.newSampler()
	}
	if c.newTargets != nil {
		t.marker.targets = c.newTargets()
	}
	storing := true
	t.report, err = c.source.Read(ctx, func(d *pcap.Datagram) error {
		f, recipe, err := c.admit(ctx, t, d)
		if f == nil {
			return err
		}
		if err := c.noteFlow(f.number, t.Packets); err != nil {
			return err
		}
		var (
			at    int64
			marks Marks
		)
		if c.marks || c.clock != nil {
			at, marks = c.place(t, f, d)
		} else {
			at = t.times.PlaceAsCaptured(d.Time)
		}
		if storing && t.Packets >= from {
			packet := c.store(*current, f, d.Payload, recipe, uint16(t.Packets))
			if packet == nil {
				if err = nextSlab(); err != nil {
					return err
				}
				packet = c.store(*current, f, d.Payload, recipe, uint16(t.Packets))
			}
			storing = packet != nil
			if storing {
				packet.Time, packet.Bytes = at, t.Bytes
			}
			if storing && c.marks {
				*c.marksOf(packet) = marks
			}
		}
		t.count(&f.Route, len(d.Payload))
		return nil
	})
	t.marker.openHeaps = source.HeapMemory[heapPlace]{}
	if !errors.Is(err, errGrown) {
		return err
	}
	if !c.grown {
		c.grown = true
		const growing = "the capture is still growing: only the %s that it had when it was first read are played"
		c.notify(fmt.Sprintf(growing, units.Count(c.length, "datagram")))
	}
	return nil
}

// place gives the marks of the next packet of a pass, and the time at which it is played.
// While loading, it also enters the packet in the index of steps.
func (c *collector) place(t *tally, f *flow, d *pcap.Datagram) (at int64, marks Marks) {
	var (
		heap    heapPlace
		tick    uint64
		hasTick bool
	)
	if c.marks {
		marks, heap = t.marker.mark(t.Packets, f.number, d)
	}
	indexes := c.loading && (c.marks || c.clock != nil && c.clock.Bits != 0)
	if c.clock != nil && c.clock.TickOf != nil && (indexes || c.clock.Live()) {
		tick, hasTick = c.clock.TickOf(d)
	}
	if indexes {
		c.steps.add(heap, tick, hasTick)
	}
	return c.fitter.Place(&t.times, d.Time, tick, hasTick), marks
}

// noteFlow keeps lastOfFlow while loading. Later readings of a file may have no other flows.
func (c *collector) noteFlow(flow uint16, index uint64) error {
	switch {
	case c.loading:
		for int(flow) >= len(c.lastOfFlow) {
			c.lastOfFlow = append(c.lastOfFlow, 0)
		}
		c.lastOfFlow[flow] = index
	case int(flow) >= len(c.lastOfFlow) && c.length != math.MaxUint64:
		return errors.New("the capture changed while it was streamed: it has a new flow")
	}
	return nil
}

// admit returns the flow of a datagram that belongs in every pass, and else nil.
func (c *collector) admit(ctx context.Context, t *tally, d *pcap.Datagram) (*flow, loop.Recipe, error) {
	if t.seen == c.length {
		return nil, 0, errGrown
	}
	if c.loading {
		c.merged.Observe(d)
	}
	role, recipe := loop.Body, loop.Recipe(0)
	if c.counters != nil {
		role, recipe = c.counters.Plan.Place(t.seen, d)
	}
	t.seen++
	var err error
	f := c.flows.again(d)
	if f == nil {
		f, err = c.flows.find(ctx, d)
	}
	switch {
	case err != nil:
		return nil, 0, err
	case f.Reason != NotSkipped:
		t.skipped[f.Reason]++
	case len(d.Payload) > f.maxPayload:
		t.skipped[tooLong]++
	case role == loop.Trimmed:
		t.skipped[trimmed]++
	default:
		if f.MTU != 0 && len(d.Payload)+frame.IPOverhead(f.Dst) > f.MTU {
			t.oversize.add(f.Path, len(d.Payload)+frame.IPOverhead(f.Dst))
		}
		if role == loop.Body {
			return f, recipe, nil
		}
		if c.loading {
			err = c.counters.keep(role, c.store(c.counters.slab, f, d.Payload, recipe, 0))
		}
	}
	return nil, 0, err
}

// store appends a packet with that IP id. It returns nil if the slab is full or nil.
func (c *collector) store(s *slab.Slab, f *flow, payload []byte, recipe loop.Recipe, id uint16) *slab.Packet {
	if s == nil {
		return nil
	}
	headroom := 0
	if f.Template != nil {
		headroom = f.Template.Len()
	}
	var packet *slab.Packet
	head := len(payload)
	if c.counters != nil || c.sharesBodies {
		head = c.headSize(payload, recipe)
	}
	if head < len(payload) {
		packet = s.AppendApart(headroom, payload[:head], payload[head:], c.sharesBodies)
	} else {
		packet = s.Append(headroom, payload)
	}
	if packet == nil {
		return nil
	}
	packet.Path, packet.Flow = f.Path, f.number
	if f.Template != nil {
		f.Template.FillApart(packet.Front()[:headroom+len(packet.Head())], packet.Body(), id)
	}
	if c.counters != nil {
		*c.counters.State(packet) = PacketState{recipe: recipe}
	}
	return packet
}

// headSize is for a payload that advances or may share its body. Any other stays in one piece.
func (c *collector) headSize(payload []byte, recipe loop.Recipe) int {
	if len(payload) < c.layout.MinBody {
		return len(payload)
	}
	changing := 0
	if c.sharesBodies {
		changing = c.formats.HeaderSize(payload)
	}
	if c.counters != nil {
		changing = max(changing, c.counters.Plan.Reach(recipe))
	}
	return c.layout.HeadSize(len(payload), changing)
}
