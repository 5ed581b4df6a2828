package rc

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

// A tcpLink sends packets back to back on the handshake's connection. A goroutine
// reads ahead into free buffers as a NIC would, so both ends can write at once.
type tcpLink struct {
	ctx      context.Context
	conn     net.Conn
	outgoing []byte
	timer    *time.Timer

	arrivals chan arrival // closed after readErr is set
	readErr  error

	mu   sync.Mutex
	free [][]byte // a stack, so that buffers are reused while in the cache
}

func newTCPLink(ctx context.Context, conn net.Conn, size sizes) *tcpLink {
	l := &tcpLink{
		ctx: ctx, conn: conn, outgoing: make([]byte, headerSize+size.outgoing), timer: time.NewTimer(0),
		arrivals: make(chan arrival, size.slots()),
	}
	go func() {
		defer close(l.arrivals)
		l.readErr = l.readAhead(size.incoming)
	}()
	return l
}

func (l *tcpLink) readAhead(largest int) error {
	stream := bufio.NewReader(l.conn)
	for {
		start, err := stream.Peek(headerSize)
		if err != nil {
			return err
		}
		length := readHeader(start).length
		if length > largest {
			return fmt.Errorf("the peer sent a message of %d bytes, above its limit of %d", length, largest)
		}
		packet := l.take(headerSize + largest)[:headerSize+length]
		if _, err := io.ReadFull(stream, packet); err != nil {
			return err
		}
		l.arrivals <- arrival{packet: packet, at: monotonicNow()}
	}
}

// take makes buffers as they are needed. The length of arrivals bounds their number.
func (l *tcpLink) take(size int) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.free) == 0 {
		return make([]byte, size)
	}
	top := l.free[len(l.free)-1]
	l.free = l.free[:len(l.free)-1]
	return top
}

func (l *tcpLink) release(a arrival) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.free = append(l.free, a.packet)
	return nil
}

func (l *tcpLink) buffer(time.Time) ([]byte, error) { return l.outgoing, nil }

func (l *tcpLink) send(size int) error {
	if _, err := l.conn.Write(l.outgoing[:size]); err != nil {
		return failure(l.ctx, err)
	}
	return nil
}

func (l *tcpLink) receive(deadline time.Time) (arrival, error) {
	select {
	case got, open := <-l.arrivals:
		return l.received(got, open)
	default:
	}
	var expired <-chan time.Time
	if !deadline.IsZero() {
		left := time.Until(deadline)
		if left <= 0 {
			return arrival{}, ErrTimeout
		}
		l.timer.Reset(left)
		expired = l.timer.C
	}
	select {
	case got, open := <-l.arrivals:
		return l.received(got, open)
	case <-expired:
		return arrival{}, ErrTimeout
	}
}

func (l *tcpLink) received(got arrival, open bool) (arrival, error) {
	if !open {
		return got, failure(l.ctx, l.readErr)
	}
	return got, nil
}

func (l *tcpLink) now() (Stamp, error) { return monotonicNow(), nil }

func (l *tcpLink) close() {
	_ = l.conn.Close()
	l.timer.Stop()
	for range l.arrivals { // lets the goroutine end
	}
}

// failure explains an error of a TCP connection that closes when ctx ends.
func failure(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return plainly(err)
}
