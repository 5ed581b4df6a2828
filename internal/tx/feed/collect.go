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
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/pcap"
)

// errGrown ends a reading at the length that the source had at first.
var errGrown = errors.New("the source has grown")

// A collector copies datagrams into slabs, with their headers. Only one
// goroutine uses it at a time.
type collector struct {
	source      Source
	flows       flowTable
	counters    *Counters     // nil unless they advance
	clock       *stream.Clock // nil unless they show time
	timing      Timing
	maxGap      time.Duration
	noSeam      bool
	notify      func(string)
	newMarker   func() Marker // nil unless packets are marked
	marksOffset int           // in a packet's opaque bytes

	// length is the number of datagrams in the first whole reading. Later ones stop
	// there, so that a capture that is still being written gives the same each time.
	length uint64
	grown  bool

	// These are gathered while loading.
	loading    bool
	merged     *stream.MergeDetector
	gaps       gapHistogram // if there is a clock
	ticks      tickIndex
	boundaries boundaryIndex
	lastOfFlow []uint64 // for each flow number, the index in the pass of its last packet
}

func newCollector(source Source, options *Options) collector {
	return collector{source: source, flows: newFlowTable(options.Router), timing: asCaptured, maxGap: options.MaxGap, noSeam: options.NoSeam, notify: options.Notify, newMarker: options.NewMarker,
		length: math.MaxUint64, loading: true, merged: stream.NewMergeDetector(format.All())}
}

// planCounters reads the source once to infer the steps. An empty source gives no plan.
func (c *collector) planCounters(ctx context.Context, rules []stream.Rule, t *tally) (_ *stream.Plan, err error) {
	planner, collisions := stream.NewPlanner(rules), newCollisionFinder(rules)
	var (
		times  timeline
		origin = time.Unix(0, 0)
		placed pcap.Datagram // with a time that never goes back
	)
	t.report, err = c.source.Read(ctx, func(d *pcap.Datagram) error {
		if t.seen == 0 && !d.Time.IsZero() {
			origin = d.Time
		}
		placed = *d
		placed.Time = origin.Add(time.Duration(times.place(d.Time)))
		planner.Observe(&placed)
		t.seen++
		f, err := c.flows.find(ctx, d)
		if err == nil {
			collisions.observe(d, f)
		}
		return err
	})
	if c.length = t.seen; err != nil || t.seen == 0 {
		return nil, err
	}
	plan, err := planner.Plan()
	if err != nil {
		return nil, err
	}
	if err := collisions.refusal(); err != nil {
		return nil, err
	}
	switch c.clock = plan.Clock(); {
	case !c.clock.Live():
	case c.maxGap > 0 || c.noSeam:
		return nil, errors.New("live timestamps cannot be combined with --max-gap or --loop-gap")
	case nanosecondsOf(c.clock.Seconds(c.clock.Ticks)) > longestPeriod:
		return nil, errors.New("at that rate one pass would last for years: check the rule")
	default:
		c.timing = liveTiming(c.clock, times.Span)
	}
	return plan, nil
}

func (c *collector) finishLoading(first *tally, stillReading bool) {
	if c.loading = false; !stillReading {
		c.length = first.seen
	}
}

// collect reads the source once, and counts it in t. Packets before the index from
// are not stored. The others go into *current, which nextSlab replaces when it is nil or
// full; once that leaves it nil, no more are stored.
func (c *collector) collect(ctx context.Context, t *tally, from uint64, current **slab.Slab, nextSlab func() error) (err error) {
	*t = tally{timeline: timeline{maxGap: c.maxGap}}
	t.Smallest = math.MaxUint16
	storing, marker := true, Marker(nil)
	if c.newMarker != nil {
		marker = c.newMarker()
	}
	t.report, err = c.source.Read(ctx, func(d *pcap.Datagram) error {
		f, recipe, err := c.admit(ctx, t, d)
		if f == nil {
			return err
		}
		if err := c.noteFlow(f.number, t.Packets); err != nil {
			return err
		}
		var marks Marks
		if marker != nil {
			marks = marker(t.Packets, d)
			t.countTargets(marks.Targets)
		}
		at := c.place(t, d, marks)
		if storing && t.Packets >= from {
			packet := c.store(*current, f, d.Payload, recipe, uint16(t.Packets))
			if packet == nil {
				if err = nextSlab(); err != nil {
					return err
				}
				packet = c.store(*current, f, d.Payload, recipe, uint16(t.Packets))
			}
			if storing = packet != nil; storing {
				if packet.Time, packet.Bytes = at, t.Bytes; marker != nil {
					*c.marksOf(packet) = marks
				}
			}
		}
		t.count(&f.Route, len(d.Payload))
		return nil
	})
	if !errors.Is(err, errGrown) {
		return err
	}
	if !c.grown {
		c.grown = true
		c.notify(fmt.Sprintf("the capture is still growing: only the %s that it had when it was first read are played", units.Count(c.length, "datagram")))
	}
	return nil
}

// place gives the time at which the next packet of a pass is played. While loading, it
// also enters the packet in the indexes.
func (c *collector) place(t *tally, d *pcap.Datagram, marks Marks) int64 {
	before := int64(t.timeline.Span)
	captured := t.timeline.place(d.Time)
	if c.loading && c.clock != nil && t.Packets > 0 {
		c.gaps.add(captured - before)
	}
	var (
		tick    uint64
		hasTick bool
	)
	indexesBoundaries := c.loading && c.newMarker != nil
	if c.clock != nil && c.clock.TickOf != nil && (c.timing.live || indexesBoundaries || c.loading && c.clock.Bits != 0) {
		if tick, hasTick = c.clock.TickOf(d); hasTick && c.loading {
			c.ticks.add(t.Packets, tick, c.clock)
		}
	}
	if indexesBoundaries {
		c.boundaries.add(t.Packets, marks, tick, hasTick)
	}
	if !c.timing.live {
		t.latest = c.timing.place(&t.gaps, captured)
	} else if t.latest = max(t.latest, c.timing.placeLive(&t.step, t.Packets, captured, tick, hasTick)); t.Packets == 0 {
		t.earliest = t.latest
	}
	return t.latest
}

// seam is the time from the last packet of a reading to the next pass.
func (c *collector) seam(t *tally) uint64 {
	if c.noSeam {
		return 0
	} else if period := c.timing.passStart(1); period != 0 && c.counters != nil {
		return stream.Excess(period, uint64(t.latest))
	}
	return uint64(t.timeline.typicalGap())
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
func (c *collector) admit(ctx context.Context, t *tally, d *pcap.Datagram) (*flow, stream.Recipe, error) {
	if t.seen == c.length {
		return nil, 0, errGrown
	}
	if c.loading {
		c.merged.Observe(d)
	}
	role, recipe := stream.Body, stream.Recipe(0)
	if c.counters != nil {
		role, recipe = c.counters.Plan.Place(t.seen, d)
	}
	t.seen++
	f, err := c.flows.find(ctx, d)
	switch {
	case err != nil:
		return nil, 0, err
	case f.Reason != NotSkipped:
		t.skipped[f.Reason]++
	case len(d.Payload) > f.maxPayload:
		t.skipped[tooLong]++
	case role == stream.Trimmed:
		t.skipped[trimmed]++
	default:
		if needs := len(d.Payload) + frame.IPOverhead(f.Dst); f.MTU != 0 && needs > f.MTU {
			t.oversize.add(f.Path, needs)
		}
		if role == stream.Body {
			return f, recipe, nil
		}
		if c.loading {
			err = c.counters.keep(role, c.store(c.counters.slab, f, d.Payload, recipe, 0))
		}
	}
	return nil, 0, err
}

// store appends a packet with that IP id. It returns nil if the slab is full or nil.
func (c *collector) store(s *slab.Slab, f *flow, payload []byte, recipe stream.Recipe, id uint16) *slab.Packet {
	if s == nil {
		return nil
	}
	headroom := 0
	if f.Template != nil {
		headroom = f.Template.Len()
	}
	packet := s.Append(headroom, payload)
	if packet == nil {
		return nil
	}
	packet.Path, packet.Flow = f.Path, f.number
	if f.Template != nil {
		f.Template.Fill(packet.Frame()[:headroom+len(payload)], id)
	}
	if c.counters != nil {
		*c.counters.State(packet) = PacketState{recipe: recipe}
	}
	return packet
}
