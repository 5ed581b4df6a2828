package rc

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
)

const (
	inlineBytes = 128 // a header and a small probe
	// spinTime covers a round trip on a real fabric, so that no interrupt is waited for.
	spinTime = 200 * time.Microsecond
	// napTime is the longest sleep between two looks at the TCP connection.
	napTime   = 50 * time.Millisecond
	cacheLine = 64
)

// A verbsLink sends each packet as one SEND, from and into fixed, registered buffers.
type verbsLink struct {
	ctx   context.Context
	queue Queue
	watch *watch
	size  sizes

	memory             []byte // requests, then send buffers, then receive buffers
	giveBack           func() // to the Pool; set before memory
	key                uint32
	sendRequest        *ibv.SendRequest
	recvRequest        *ibv.RecvRequest
	outgoing, incoming []byte

	posted, completed int          // sends
	arrivals          chan arrival // a queue; only one goroutine uses it
	err               error        // of the first failed completion
}

// openVerbsLink returns a link with its receives posted, but not yet connected.
func openVerbsLink(ctx context.Context, h *handshake, size sizes, options Options) (*verbsLink, error) {
	l := &verbsLink{ctx: ctx, size: size, arrivals: make(chan arrival, size.slots())}
	l.queue.TOS = options.TOS
	err := l.queue.open(h.local())
	if err == nil {
		timestamps := options.Timestamps
		if timestamps { // a stamp is of use only if the clock can also be read
			_, err := l.queue.Device.Ticks()
			timestamps = err == nil
		}
		err = l.queue.create(ibv.CQConfig{Waitable: true, Timestamps: timestamps},
			ibv.QPConfig{SendDepth: size.slots(), RecvDepth: size.slots(), InlineBytes: inlineBytes})
	}
	if err == nil {
		err = l.register(options.Pool)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func stride(largest int) int { return (headerSize + largest + cacheLine - 1) / cacheLine * cacheLine }

func (l *verbsLink) register(pool *Pool) (err error) {
	requests := stride(ibv.SendRequestBytes + ibv.RecvRequestBytes)
	outgoing, incoming := l.size.slots()*stride(l.size.outgoing), l.size.slots()*stride(l.size.incoming)
	if l.giveBack, err = pool.take(requests + outgoing + incoming); err != nil {
		return err
	}
	l.memory, err = unix.Mmap(-1, 0, requests+outgoing+incoming, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		l.giveBack()
		return fmt.Errorf("map the buffers: %w", err)
	}
	l.sendRequest, l.recvRequest = &ibv.SendRequests(l.memory[:requests])[0], &ibv.RecvRequests(l.memory[ibv.SendRequestBytes:requests])[0]
	l.outgoing, l.incoming = l.memory[requests:][:outgoing], l.memory[requests+outgoing:]
	l.key, err = l.queue.Register(l.memory, ibv.LocalWrite)
	for slot := 0; slot < l.size.slots() && err == nil; slot++ {
		err = l.release(arrival{slot: slot})
	}
	return err
}

func (l *verbsLink) sendBuffer() []byte {
	return l.outgoing[l.posted%l.size.slots()*stride(l.size.outgoing):][:headerSize+l.size.outgoing]
}

func (l *verbsLink) recvBuffer(slot int) []byte {
	return l.incoming[slot*stride(l.size.incoming):][:headerSize+l.size.incoming]
}

func (l *verbsLink) buffer(deadline time.Time) ([]byte, error) {
	// Take in what has come, or a long run of sends would delay its monotonic stamps.
	if err := l.await(epoch); err != nil && !errors.Is(err, ErrTimeout) {
		return nil, err
	}
	if err := l.awaitSends(l.size.slots()-1, deadline); err != nil {
		return nil, err
	}
	return l.sendBuffer(), nil
}

// awaitSends waits until no more than left sends are in flight.
func (l *verbsLink) awaitSends(left int, deadline time.Time) error {
	for l.posted-l.completed > left {
		if err := l.await(deadline); err != nil {
			return err
		}
	}
	return nil
}

func (l *verbsLink) send(size int) error {
	l.sendRequest.Init(l.sendBuffer()[:size], l.key)
	l.sendRequest.SetSignalled(true)
	l.sendRequest.SetInline(size <= l.queue.QP.InlineBytes())
	taken, err := l.queue.QP.PostSend(l.sendRequest)
	l.posted += taken
	return err
}

func (l *verbsLink) receive(deadline time.Time) (arrival, error) {
	for len(l.arrivals) == 0 {
		if err := l.await(deadline); err != nil {
			return arrival{}, err
		}
	}
	return <-l.arrivals, nil
}

func (l *verbsLink) release(a arrival) error {
	l.recvRequest.Init(l.recvBuffer(a.slot), l.key)
	l.recvRequest.SetID(uint64(a.slot))
	_, err := l.queue.QP.PostRecv(l.recvRequest)
	return err
}

// await takes in at least one completion. It spins, and then sleeps.
func (l *verbsLink) await(deadline time.Time) error {
	for started := time.Now(); ; {
		if l.ctx.Err() != nil {
			return context.Cause(l.ctx)
		}
		if l.err != nil {
			return l.err
		}
		gone := l.watch.gone() // before the poll, so that the peer's last words are not lost
		now := time.Now()
		nap := napTime
		if !deadline.IsZero() {
			nap = min(nap, deadline.Sub(now))
		}
		var completions []ibv.Completion
		if gone != nil || nap <= 0 || now.Sub(started) < spinTime {
			completions, l.err = l.queue.CQ.Poll()
		} else {
			completions, l.err = l.queue.CQ.Wait(nap)
		}
		switch {
		case len(completions) > 0:
			l.takeIn(completions)
			return nil
		case gone != nil:
			return failure(l.ctx, gone)
		case nap <= 0 && l.err == nil:
			return ErrTimeout
		}
		runtime.Gosched()
	}
}

func (l *verbsLink) takeIn(completions []ibv.Completion) {
	at := monotonicNow()
	for i := range completions {
		c := &completions[i]
		l.err = c.Err()
		switch {
		case errors.Is(l.err, ibv.StatusRetriesExceeded):
			l.err = fmt.Errorf("%w (it does not answer over RDMA)", ErrPeerGone)
			return
		case l.err != nil:
			l.err = l.watch.explain(l.err)
			return
		case !c.Received():
			l.completed++
			continue
		case l.queue.Timestamps:
			at = Stamp(l.queue.CQ.Ticks(i))
		}
		l.arrivals <- arrival{l.recvBuffer(int(c.ID))[:c.Bytes], int(c.ID), at}
	}
}

func (l *verbsLink) clock() ibv.Clock {
	if l.queue.Timestamps {
		return l.queue.Device.Attributes().Clock
	}
	return monotonic
}

func (l *verbsLink) now() (Stamp, error) {
	if !l.queue.Timestamps {
		return monotonicNow(), nil
	}
	ticks, err := l.queue.Device.Ticks()
	return Stamp(ticks), err
}

func (l *verbsLink) close() {
	// Memory that the device may still write to must stay mapped.
	if l.queue.close() == nil && l.memory != nil {
		_ = unix.Munmap(l.memory)
		l.giveBack()
	}
	l.watch.close()
}
