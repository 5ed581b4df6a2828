package source

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A cloner yields all copies of one datagram before any of the next, as senders that run
// side by side do.
type cloner struct {
	Source
	// The last of the clones changes fastest. One that redirects comes first, so that
	// neighbouring packets share a destination, and engines come last.
	clones   []Clone
	recorded *recorded // nil until the first reading
}

func newCloner(input Source, clones []Clone) *cloner {
	rank := func(c Clone) int {
		switch {
		case c.Redirects():
			return 0
		case c.field.NamesEngine():
			return 2
		}
		return 1
	}
	return &cloner{Source: input, clones: slices.SortedStableFunc(slices.Values(clones), func(a, b Clone) int { return rank(a) - rank(b) })}
}

func (c *cloner) Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error) {
	if c.recorded == nil {
		recorded, report, err := c.learn(ctx)
		if err != nil {
			return report, err
		}
		c.recorded = recorded
	}
	r := &copier{cloner: c, ctx: ctx, yield: yield, gapBefore: noGap, ordinals: map[uint64]uint64{}, latest: map[frame.Flow]origin{}}
	report, err := c.Source.Read(ctx, r.take)
	if r.holding { // also what came before any damage
		err = cmp.Or(r.copyHeld(r.gapBefore), err)
	}
	skip(&report, pcap.Skipped{Reason: "not_cloned", Text: "without the field by which --clone gives destinations", Packets: r.uncloned})
	return report, err
}

const noGap = time.Duration(1<<63 - 1)

// A copier is one reading of a cloner. It holds each datagram until the next has come,
// and spreads its copies over the shorter of the gaps beside it. So a burst stays a burst.
type copier struct {
	*cloner
	ctx   context.Context
	yield func(*pcap.Datagram) error

	held      pcap.Datagram // the payload is the copier's own
	holding   bool
	gapBefore time.Duration
	out       pcap.Datagram

	heaps    HeapMemory[origin]
	ordinals map[uint64]uint64     // heaps so far, by recorded engine or residue
	latest   map[frame.Flow]origin // of each flow's latest heap that showed one
	uncloned uint64
}

// An origin says which source a heap or a datagram is from.
type origin struct {
	has     [mostClones]bool
	offset  [mostClones]uint64 // of its value from the field's lowest
	ordinal uint64             // of a heap
}

func (r *copier) take(d *pcap.Datagram) error {
	if r.holding {
		gap := time.Duration(0)
		if !d.Time.IsZero() && !r.held.Time.IsZero() {
			gap = max(d.Time.Sub(r.held.Time), 0)
		}
		r.holding = false
		if err := r.copyHeld(min(gap, r.gapBefore)); err != nil {
			return err
		}
		r.gapBefore = gap
	}
	r.held, r.holding = pcap.Datagram{Time: d.Time, Src: d.Src, Dst: d.Dst, Payload: append(r.held.Payload[:0], d.Payload...)}, true
	return nil
}

// An original is the held datagram, and where it has the fields that its copies change.
type original struct {
	origin
	fields [mostClones]stream.Field // of width 0 where this packet lacks one
	// A field that its source lacks has only the first value, or one for each destination.
	turns, strides [mostClones]int

	isHeap, hasSerial bool
	counter, serial   stream.Field
	residue, number   uint64 // the recorded counter's residue, and the recorded serial number
}

func (r *copier) examine() (o original) {
	payload := r.held.Payload
	for i := range r.clones {
		if field, has := r.clones[i].field.Find(payload); has {
			o.fields[i], o.has[i], o.offset[i] = field, true, field.Get(payload)-r.recorded.lowest[i]
			r.clones[i].field.MakeRoomBelow(payload, r.recorded.fall[i])
		}
	}
	heap, isHeap := format.HeapOf(payload)
	o.isHeap = isHeap
	if isHeap {
		o.counter, o.residue = heap.Counter, heap.Counter.Get(payload)%r.recorded.modulus
		o.origin = r.originOf(&heap, &o)
	} else {
		o.serial, o.hasSerial = format.SerialField(payload)
	}
	if o.hasSerial {
		o.number = o.serial.Get(payload)
	}
	for i := range r.clones {
		switch c := &r.clones[i]; {
		case o.has[i]:
			o.turns[i], o.strides[i] = len(c.values), 1
		case !c.Redirects():
			o.turns[i] = 1
		case o.isHeap:
			o.turns[i], o.strides[i] = len(c.to), c.valuesPerDestination()
		}
	}
	return o
}

// originOf gives a packet the source fields that other packets of its heap have shown.
func (r *copier) originOf(heap *stream.Heap, o *original) origin {
	known, isNew := r.heaps.Find(&r.held, heap)
	flow := frame.Flow{Src: r.held.Src, Dst: r.held.Dst}
	if isNew && o.has != known.has && len(r.latest) < check.MaxSubstreams {
		r.latest[flow] = o.origin
	} else if isNew && !heap.First { // the packet that named its source was lost
		*known = r.latest[flow]
	}
	class := o.residue
	for i := range r.clones {
		if o.has[i] {
			known.has[i], known.offset[i] = true, o.offset[i]
		}
		if r.clones[i].field.NamesEngine() {
			class = known.offset[i]
		}
	}
	if isNew {
		r.ordinals[class]++
		known.ordinal = r.ordinals[class]
	}
	return *known
}

func (r *copier) copyHeld(gap time.Duration) error {
	o, copies := r.examine(), 1
	for i := range r.clones {
		copies *= o.turns[i]
	}
	if copies == 0 {
		r.uncloned++
	}
	if gap > 24*time.Hour || r.held.Time.IsZero() { // there is none, or a clock was set
		gap = 0
	}
	var turn [mostClones]int
	for n := range copies {
		if err := r.ctx.Err(); err != nil {
			return err
		}
		r.out = r.held
		r.out.Time = r.held.Time.Add(time.Duration(float64(gap) * float64(n) / float64(copies)))
		if err := r.rewrite(&o, &turn); err != nil {
			return err
		}
		if err := r.yield(&r.out); err != nil {
			return err
		}
		for i := len(r.clones) - 1; i >= 0; i-- {
			turn[i]++
			if turn[i] < o.turns[i] {
				break
			}
			turn[i] = 0
		}
	}
	return nil
}

// A mixedNumber counts combinations of several fields' values.
type mixedNumber struct{ value, limit uint64 }

func (m *mixedNumber) add(digit, base int) {
	m.value, m.limit = m.value*uint64(base)+uint64(digit), m.limit*uint64(base)
}

// rewrite makes r.out the copy for one turn of each clone.
func (r *copier) rewrite(o *original, turn *[mostClones]int) error {
	d, residue := &r.out, o.residue
	host, onHost, inEngine := mixedNumber{limit: 1}, mixedNumber{limit: 1}, mixedNumber{limit: 1}
	for i := range r.clones {
		c, index := &r.clones[i], turn[i]*o.strides[i]
		value := c.values[index] + o.offset[i]
		if o.fields[i].Width > 0 {
			c.field.Set(d.Payload, o.fields[i], value)
		}
		if c.Redirects() {
			to := c.to[index/c.valuesPerDestination()]
			redirect(d, netip.AddrPortFrom(to.Addr(), cmp.Or(to.Port(), d.Dst.Port())))
		}
		if c.field.NamesHost() {
			host.add(index, len(c.values))
		} else {
			onHost.add(turn[i], o.turns[i])
		}
		if c.field.NamesEngine() {
			residue = r.recorded.residues[value]
		} else {
			inEngine.add(index, len(c.values))
		}
	}
	if host.value > 0 {
		d.Src = netip.AddrPortFrom(endpoint.Add(d.Src.Addr(), host.value*r.recorded.hostStride), d.Src.Port())
	}
	if o.hasSerial {
		o.serial.Set(d.Payload, o.number*onHost.limit+onHost.value)
	}
	if !o.isHeap {
		return nil
	}
	round := o.ordinal*inEngine.limit + inEngine.value
	if round >= o.counter.Most()/r.recorded.modulus {
		return errors.New("--clone: the heap counters of so many copies do not fit in their field: " +
			"take fewer clones, or less of the capture with --limit")
	}
	o.counter.Set(d.Payload, round*r.recorded.modulus+residue)
	return nil
}
