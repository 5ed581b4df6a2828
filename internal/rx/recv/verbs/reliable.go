package verbs

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/rdma/rc"
	"github.com/udpreplay/udpreplay/internal/rx/recv"
)

const (
	reliableDepth = 1024
	// Unless a depth is asked for, the slots fit the usual memlock limit of 8 MiB.
	reliableBytes = 4 << 20
	// The last frames were acknowledged before the sender said that it had finished.
	lastFramesWait = 3 * time.Second
)

// A Reliable takes the frames of one sender, each as a message on an RC queue pair.
type Reliable struct {
	listener *rc.Listener
	cancel   context.CancelFunc
	accepted chan struct{} // closed once the next three are set
	ring
	end       *rc.Receiver
	acceptErr error

	met      bool // the receiving goroutine has seen accepted closed
	stopped  bool
	finished time.Time // when the queue was first found empty after the sender's end
}

// NewReliable takes over listener, and waits for a sender while the run goes on.
// depth is the number of receive slots, or 0. connected hears who the sender is.
func NewReliable(listener *rc.Listener, depth int, timestamps bool, connected func(sender string)) *Reliable {
	ctx, cancel := context.WithCancel(context.Background())
	r := &Reliable{listener: listener, cancel: cancel, accepted: make(chan struct{})}
	go func() {
		defer close(r.accepted)
		r.end, r.acceptErr = r.accept(ctx, depth, timestamps)
		if r.acceptErr == nil {
			connected(r.end.Peer + " through " + r.end.String())
		}
	}()
	return r
}

func (r *Reliable) accept(ctx context.Context, depth int, timestamps bool) (*rc.Receiver, error) {
	cq := ibv.CQConfig{Depth: cmp.Or(depth, reliableDepth), Batch: pollBatch, Waitable: true, Timestamps: timestamps}
	return r.listener.AcceptFrames(ctx, cq, func(end *rc.Receiver) error {
		r.device, r.cq, r.qp = end.Device, end.CQ, end.QP
		if end.Timestamps {
			r.clock = newClock(end.Device)
		}
		slots := end.Depth
		if depth == 0 {
			slots = min(slots, reliableBytes/(end.Largest+cacheLine))
		}
		return r.fill(slots, end.Largest, func(memory []byte) (uint32, error) { return end.Register(memory, ibv.LocalWrite) })
	})
}

// Clock implements recv.Backend. It is known only once a sender has come.
func (r *Reliable) Clock() string {
	if !r.met {
		return new(clock).name()
	}
	return r.clock.name()
}

// Receive implements recv.Backend.
func (r *Reliable) Receive() ([]recv.Packet, error) {
	if !r.met {
		select {
		case <-r.accepted:
			r.met = true
		case <-time.After(recv.Patience):
			return nil, nil
		}
	}
	switch {
	case r.acceptErr != nil && r.stopped:
		return nil, io.EOF
	case r.acceptErr != nil:
		return nil, r.acceptErr
	case r.stopped && !r.draining:
		// Else the device would acknowledge frames that are never counted.
		if err := r.qp.Abort(); err != nil {
			return nil, err
		}
		r.draining = true
	}
	// Asked first, so that an empty queue proves that nothing came before the end.
	finished, sent, died := r.end.State()
	batch, err := r.receive()
	switch {
	case err != nil || len(r.lent) > 0:
		return batch, err
	case r.draining || finished && r.frames == sent:
		return nil, io.EOF
	case !finished:
		return nil, died
	case r.finished.IsZero():
		r.finished = time.Now()
	case r.frames > sent || time.Since(r.finished) > lastFramesWait:
		return nil, fmt.Errorf("receive: %d frames came, but the sender says that it sent %d", r.frames, sent)
	}
	return nil, nil
}

// Stop implements recv.Backend. The QP lives until the next Receive, so that a
// run which has had its count lets the sender finish.
func (r *Reliable) Stop() error {
	r.stopped = true
	r.cancel()
	return nil
}

// Counters implements recv.Backend. A reliable QP drops nothing: the sender waits.
func (r *Reliable) Counters() recv.Counters { return r.counters }

// Close implements recv.Backend.
func (r *Reliable) Close() error {
	r.cancel()
	<-r.accepted
	r.listener.Close()
	if r.acceptErr == nil {
		if err := r.end.Close(); err != nil {
			return err // the card may still write to the slots
		}
	}
	return r.unmap()
}
