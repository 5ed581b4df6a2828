package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/udpreplay/udpreplay/internal/slab"
)

// A ring is the tape of a source that is larger than memory. A reader refills
// its slabs ahead of the lanes, each only after every lane has released it.
type ring struct {
	collector *collector
	attach    func(*slab.Slab) error
	slots     []ringSlot
	// scanned is what a whole pass holds. It is nil for a pipe, whose one reading
	// is that of the loader, suspended.
	scanned *pass
	loader  *loader

	lanes    int32
	filled   atomic.Uint64 // segments published
	ended    atomic.Bool
	released chan struct{} // wakes the reader

	// These belong to the reader.
	reading pass
	next    segment // what the slab being filled will be published as
	primed  chan struct{}
	end     uint64
}

type ringSlot struct {
	slab    *slab.Slab
	segment segment
	holders atomic.Int32 // lanes that have not released it
}

// errEnough ends a reading when the run needs no more.
var errEnough = errors.New("the run needs no more packets")

func newRing(c *collector, slabs []*slab.Slab, attach func(*slab.Slab) error, scanned *pass, pipe *loader) *ring {
	r := &ring{collector: c, attach: attach, scanned: scanned, loader: pipe,
		slots: make([]ringSlot, len(slabs)), released: make(chan struct{}, 1)}
	for i, s := range slabs {
		r.slots[i].slab = s
	}
	return r
}

// cue starts the reader, and waits until it has filled the ring.
func (r *ring) cue(ctx context.Context, start, end uint64, lanes int) (func() error, error) {
	r.lanes, r.end, r.primed = int32(lanes), end, make(chan struct{})
	r.filled.Store(0)
	r.ended.Store(false)
	for i := range r.slots {
		r.slots[i].holders.Store(0)
	}
	ctx, cancel := context.WithCancel(ctx)
	primed, done := r.primed, make(chan struct{})
	var err error
	go func() {
		defer close(done)
		defer r.ended.Store(true)
		if r.scanned == nil {
			err = r.readPipe(ctx)
		} else {
			err = r.readPasses(ctx, start)
		}
	}()
	stop := func() error {
		cancel()
		if <-done; errors.Is(err, errEnough) || errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	}
	select {
	case <-primed:
	case <-done:
		if r.filled.Load() == 0 {
			return nil, errors.Join(ctx.Err(), stop())
		}
	}
	return stop, nil
}

func (r *ring) readPasses(ctx context.Context, start uint64) error {
	whole := r.scanned
	period, seam := uint64(whole.period()), uint64(whole.timeline.typicalGap())
	for n, from := start/whole.Packets, start%whole.Packets; ; n, from = n+1, 0 {
		r.next = segment{base: position{n*whole.Packets + from, n * whole.Bytes, n * period}, passes: n}
		if err := r.collector.collect(ctx, &r.reading, r, from); err != nil {
			return err
		}
		if r.reading.Totals != whole.Totals {
			return fmt.Errorf("the capture changed while it was streamed: it had %d packets of %d bytes, and now has %d of %d",
				whole.Packets, whole.Bytes, r.reading.Packets, r.reading.Bytes)
		}
		r.next.seam = seam
		if err := r.publish(&r.reading); err != nil {
			return err
		}
	}
}

// readPipe publishes the slabs that loading filled, and lets the loader go on.
func (r *ring) readPipe(ctx context.Context) error {
	whole := &r.loader.pass
	for range len(r.slots) - 1 { // the loader hands over the last one itself
		r.next.slab = r.slots[r.filled.Load()].slab
		if err := r.publish(whole); err != nil {
			return err
		}
	}
	r.next.slab = r.slots[len(r.slots)-1].slab
	err := r.loader.resume(ctx, pipeRing{r})
	if r.next.slab == nil || r.next.slab.Len() == 0 {
		return err
	}
	// What came before any damage is played, like the slabs before it.
	r.next.seam = uint64(whole.timeline.typicalGap())
	return cmp.Or(err, r.publish(whole))
}

// room implements destination.
func (r *ring) room(ctx context.Context, full *slab.Slab) (*slab.Slab, error) {
	return r.turn(ctx, full, &r.reading)
}

// A pipeRing is a ring as the destination of the loader's reading.
type pipeRing struct{ *ring }

func (r pipeRing) room(ctx context.Context, full *slab.Slab) (*slab.Slab, error) {
	return r.turn(ctx, full, &r.loader.pass)
}

// turn publishes a full slab, and waits for the next one to be free.
func (r *ring) turn(ctx context.Context, full *slab.Slab, p *pass) (*slab.Slab, error) {
	if full != nil {
		if err := r.publish(p); err != nil {
			return nil, err
		}
	}
	slot := &r.slots[r.filled.Load()%uint64(len(r.slots))]
	for slot.holders.Load() > 0 {
		if r.primed != nil {
			close(r.primed)
			r.primed = nil
		}
		select {
		case <-r.released:
		case <-ctx.Done():
			return nil, context.Canceled
		}
	}
	slot.slab.Reset()
	r.next.slab = slot.slab
	return slot.slab, nil
}

// publish hands the slab being filled, which is never empty, to the lanes.
func (r *ring) publish(p *pass) error {
	full := r.next
	r.next.slab = nil
	if err := p.oversize.err(r.collector.wire); err != nil {
		return err
	}
	if err := r.attach(full.slab); err != nil {
		return err
	}
	slot := &r.slots[r.filled.Load()%uint64(len(r.slots))]
	slot.segment = full
	slot.holders.Store(r.lanes)
	r.filled.Add(1)
	if r.next.base.packets += uint64(full.slab.Len()); r.next.base.packets >= r.end {
		return errEnough
	}
	return nil
}

func (r *ring) segment(n uint64, into *segment) segmentState {
	ended := r.ended.Load() // first, so that a segment published before the end is seen
	switch {
	case n < r.filled.Load():
		*into = r.slots[n%uint64(len(r.slots))].segment
		return segmentReady
	case ended:
		return tapeEnded
	}
	return segmentPending
}

func (r *ring) recycled() int { return len(r.slots) }

func (r *ring) release(n uint64) {
	if r.slots[n%uint64(len(r.slots))].holders.Add(-1) == 0 {
		select {
		case r.released <- struct{}{}:
		default:
		}
	}
}
