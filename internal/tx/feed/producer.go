package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// errEnough ends a reading when the run needs no more.
var errEnough = errors.New("the run needs no more packets")

// A producer reads the source on a goroutine of its own, and publishes each slab
// that it fills as a segment. It takes new slabs from the store until there are no
// more, and then waits for the oldest to be released. It is the Playlist of a
// streamed source.
type producer struct {
	collector *collector
	store     *slab.Store
	slabSize  int

	// Segment n is segments[n%len(segments)]. holders counts, for each of them, the
	// threads that have not released it; it is nil until the slabs run out.
	segments  []Segment
	holders   []atomic.Int32
	published atomic.Uint64
	ended     atomic.Bool
	released  chan struct{} // wakes the goroutine

	// These belong to the goroutine, except while it waits for a slab before a run.
	demand
	outOfSlabs bool
	filling    Segment       // its Slab is nil between slabs
	waiting    chan struct{} // closed when it first has to wait for a slab

	unbuffered *unbufferedPipe // nil unless slabs are published before they are full

	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

// A demand is what a run wants of the producer. While loading it is zero.
type demand struct {
	end     uint64 // the first place that is not needed
	threads int32
	attach  func(*slab.Slab) error
}

func (p *producer) init(c *collector, store *slab.Store, slabSize int) {
	p.collector, p.store, p.slabSize, p.released = c, store, slabSize, make(chan struct{}, 1)
}

// load makes the first reading. If the slabs run out, it reads the rest of a file
// only to measure and check it. A pipe is left waiting for a slab.
func (p *producer) load(ctx context.Context, first *tally) error {
	return p.launch(ctx, func(ctx context.Context) error { return p.readPass(ctx, first, 0) })
}

// kind is known once load has returned.
func (p *producer) kind() Kind {
	switch {
	case p.unbuffered != nil:
		return UnbufferedPipe
	case !p.outOfSlabs:
		return Resident
	case source.IsPipe(p.collector.source):
		return StreamedPipe
	}
	return StreamedFile
}

// resume lets the first reading of a pipe go on, as the run releases slabs.
func (p *producer) resume(d demand) {
	p.demand = d
	if p.unbuffered != nil {
		close(p.unbuffered.resumed)
		return
	}
	for i := range p.holders {
		p.holders[i].Store(d.threads)
	}
}

// restart reads a file pass after pass, from the place start on. It returns when
// all slabs are full.
func (p *producer) restart(ctx context.Context, whole *Pass, start uint64, d demand) error {
	p.demand = d
	p.published.Store(0)
	clear(p.holders)
	return p.launch(ctx, func(ctx context.Context) error {
		for n, from := start/whole.Packets, start%whole.Packets; ; n, from = n+1, 0 {
			base := Position{n*whole.Packets + from, n * whole.Bytes, p.collector.fitter.PassStart(n)}
			p.filling = Segment{Base: base, Passes: n}
			var again tally
			if err := p.readPass(ctx, &again, from); err != nil {
				return err
			}
			if again.Totals != whole.Totals || again.times.Span != whole.Span {
				return fmt.Errorf("the capture changed while it was streamed: it had %d packets of %d bytes in %v, and now has %d of %d in %v",
					whole.Packets, whole.Bytes, whole.Span, again.Packets, again.Bytes, again.times.Span)
			}
			if p.filling.Base.Packets >= p.end {
				return nil
			}
		}
	})
}

// launch starts the goroutine, and waits until it has ended or needs a slab. The
// reading has a context of its own, since it outlives the call. Its error is
// returned now only if no run could play anything before meeting it.
func (p *producer) launch(ctx context.Context, read func(context.Context) error) error {
	reading, cancel := context.WithCancel(context.WithoutCancel(ctx))
	waiting := make(chan struct{})
	p.cancel, p.waiting, p.done = cancel, waiting, make(chan struct{})
	p.ended.Store(false)
	go func() {
		defer close(p.done)
		p.err = read(reading)
		if errors.Is(p.err, errEnough) || reading.Err() != nil {
			p.err = nil
		}
		if p.unbuffered != nil {
			p.err = cmp.Or(p.unbuffered.err, p.err)
		}
		p.ended.Store(true)
	}()
	select {
	case <-waiting:
	case <-p.done:
		if p.attach == nil || p.published.Load() == 0 {
			return p.Stop()
		}
	case <-ctx.Done():
		_ = p.Stop()
		return ctx.Err()
	}
	return nil
}

// readPass reads the source once. Packets before the index from are counted, not stored.
func (p *producer) readPass(ctx context.Context, t *tally, from uint64) error {
	err := p.collector.collect(ctx, t, from, &p.filling.Slab, func() error {
		if err := p.publish(t); err != nil {
			return err
		}
		if p.attach != nil && p.filling.Base.Packets >= p.end {
			return errEnough
		}
		return p.nextSlab(ctx)
	})
	// What came before any damage is played, like the slabs before it.
	p.filling.gapAfter = p.collector.fitter.Seam(&t.times)
	return cmp.Or(err, p.publish(t))
}

// nextSlab gives p.filling an empty slab, or none if the rest of the reading is only measured.
func (p *producer) nextSlab(ctx context.Context) (err error) {
	if !p.outOfSlabs {
		if p.filling.Slab, err = p.store.Grow(p.slabSize); !errors.Is(err, slab.ErrFull) {
			return err
		}
		p.beginRefilling(1) // until a run says how many threads it has
		if !source.IsPipe(p.collector.source) {
			return nil
		}
	}
	oldest := p.published.Load() % uint64(len(p.segments))
	for p.holders[oldest].Load() > 0 {
		p.signalWaiting()
		select {
		case <-p.released:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	p.filling.Slab = p.segments[oldest].Slab
	p.filling.Slab.Reset()
	return nil
}

// beginRefilling is called when the store has no more slabs. Each then has that many holders.
func (p *producer) beginRefilling(holders int32) {
	p.outOfSlabs, p.holders = true, make([]atomic.Int32, len(p.segments))
	for i := range p.segments {
		p.segments[i].Slab.Refilled = true
		p.holders[i].Store(holders)
	}
}

func (p *producer) signalWaiting() {
	if waiting := p.waiting; waiting != nil {
		p.waiting = nil
		close(waiting)
	}
}

// publish hands over the slab being filled, if there is one.
func (p *producer) publish(t *tally) error {
	full := p.filling
	p.filling.Slab = nil
	if full.Slab == nil {
		return nil
	}
	if p.outOfSlabs {
		if err := p.collector.flows.router.CheckMTU(t.oversize); err != nil {
			return err
		}
		if err := p.attach(full.Slab); err != nil {
			return err
		}
		index := p.published.Load() % uint64(len(p.segments))
		p.segments[index] = full
		p.holders[index].Store(p.threads)
	} else {
		p.segments = append(p.segments, full)
	}
	p.filling.Base.Packets += uint64(full.Slab.Len())
	p.published.Add(1)
	return nil
}

// Segment implements Playlist.
func (p *producer) Segment(n uint64, into *Segment) Status {
	ended := p.ended.Load() // first, so that a segment published before the end is seen
	switch {
	case n < p.published.Load():
		*into = p.segments[n%uint64(len(p.segments))]
		return Ready
	case ended:
		return Ended
	case p.unbuffered != nil:
		p.unbuffered.publishEarly()
	}
	return Pending
}

// Release implements Playlist.
func (p *producer) Release(n uint64) {
	if p.holders[n%uint64(len(p.holders))].Add(-1) == 0 {
		select {
		case p.released <- struct{}{}:
		default:
		}
	}
}

// Stop implements Playlist.
func (p *producer) Stop() error {
	if p.cancel == nil {
		return nil
	}
	p.cancel()
	<-p.done
	return p.err
}
