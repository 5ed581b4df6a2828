package feed

import (
	"context"
	"errors"
	"sync"

	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/pcap"
)

// An unbufferedPipe lets its datagrams be sent as they come. While the reading waits for
// more, a thread that has nothing to send publishes the slab that is being filled.
type unbufferedPipe struct {
	pipe     source.Reader
	producer *producer
	first    *tally
	// busy is held by the reading, except while that waits for the pipe.
	busy    sync.Mutex
	resumed chan struct{} // closed when the run begins
	err     error         // of publishing
}

// unbuffer takes all slabs at once, as if the pipe had already filled them.
func (p *producer) unbuffer(first *tally) error {
	for {
		s, err := p.store.Grow(p.slabSize)
		if errors.Is(err, slab.ErrFull) {
			break
		} else if err != nil {
			return err
		}
		p.segments = append(p.segments, Segment{Slab: s})
	}
	p.beginRefilling(0)
	p.unbuffered = &unbufferedPipe{pipe: p.collector.source, producer: p, first: first, resumed: make(chan struct{})}
	p.unbuffered.busy.Lock()
	p.collector.source = p.unbuffered
	return nil
}

func (*unbufferedPipe) ReadsOnce() bool { return true }

// Read ends the loading at the first packet, and goes on when the run begins.
func (u *unbufferedPipe) Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error) {
	u.busy.Unlock()
	report, err := u.pipe.Read(ctx, func(d *pcap.Datagram) error {
		u.busy.Lock()
		defer u.busy.Unlock()
		if u.err != nil {
			return u.err
		}
		if err := yield(d); err != nil || u.first.Packets == 0 || u.producer.waiting == nil {
			return err
		}
		u.producer.signalWaiting()
		select {
		case <-u.resumed:
			return nil
		case <-ctx.Done():
			u.producer.filling.Slab = nil // there is no run to publish it to
			return ctx.Err()
		}
	})
	u.busy.Lock()
	return report, err
}

// publishEarly may be called by any thread. After an error, it ends the reading.
func (u *unbufferedPipe) publishEarly() {
	if u.busy.TryLock() {
		if err := u.producer.publish(u.first); err != nil {
			u.err = err
			u.producer.cancel()
		}
		u.busy.Unlock()
	}
}
