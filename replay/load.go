package replay

import (
	"context"
	"errors"

	"github.com/udpreplay/udpreplay/internal/slab"
)

// A loader makes the first reading of a source. When the store is full, it reads
// the rest of a file only to measure and check it, and suspends a pipe.
type loader struct {
	collector *collector
	store     *slab.Store
	slabSize  int
	pass      pass
	slabs     []*slab.Slab
	overflow  bool // the source does not fit in the store

	suspended chan struct{}
	resumed   chan destination
	onward    destination // takes the rest of a pipe
	cancel    context.CancelFunc
	done      chan struct{}
	err       error
}

// load returns when the source has been read, or when the loader is suspended.
// The reading has a goroutine and a context of its own, since a suspended one
// outlives the call.
func (l *loader) load(ctx context.Context) error {
	l.suspended, l.resumed, l.done = make(chan struct{}), make(chan destination), make(chan struct{})
	reading, cancel := context.WithCancel(context.WithoutCancel(ctx))
	l.cancel = cancel
	go func() {
		defer close(l.done)
		l.err = l.collector.collect(reading, &l.pass, l, 0)
	}()
	select {
	case <-l.suspended:
		return nil
	case <-l.done:
		return l.err
	case <-ctx.Done():
		l.stop()
		return ctx.Err()
	}
}

// room implements destination.
func (l *loader) room(ctx context.Context, full *slab.Slab) (*slab.Slab, error) {
	if l.onward != nil {
		return l.onward.room(ctx, full)
	}
	next, err := l.store.Grow(l.slabSize)
	if err == nil {
		l.slabs = append(l.slabs, next)
	}
	if !errors.Is(err, slab.ErrFull) {
		return next, err
	}
	if l.overflow = true; !readsOnce(l.collector.source) {
		return nil, nil
	}
	close(l.suspended)
	select {
	case l.onward = <-l.resumed:
		return l.onward.room(ctx, full)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// resume reads the rest of a pipe into onward.
func (l *loader) resume(ctx context.Context, onward destination) error {
	defer context.AfterFunc(ctx, l.cancel)()
	select {
	case l.resumed <- onward:
	case <-l.done:
	}
	<-l.done
	return l.err
}

// stop ends the reading, if there is one.
func (l *loader) stop() {
	if l.cancel != nil {
		l.cancel()
		<-l.done
	}
}
