package rc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// mostPending bounds the connections that have not yet made an offer. One more
	// pushes out the oldest, so that silent ones cannot keep a real client waiting.
	mostPending = 128
	acceptPause = 50 * time.Millisecond // after an error, such as too many open files
)

// A Listener waits for clients.
type Listener struct {
	// Rejected, if set, hears of each connection that failed its handshake. It
	// may be called from several goroutines.
	Rejected func(peer netip.AddrPort, reason error)

	tcp   *net.TCPListener
	token []byte

	mu      sync.Mutex
	pending []*net.TCPConn // oldest first
}

// Listen listens on a TCP address. With a token, clients must prove that they know it.
func Listen(address string, token []byte) (*Listener, error) {
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return &Listener{tcp: tcp.(*net.TCPListener), token: token}, nil
}

// Addr is the address that is listened on.
func (l *Listener) Addr() netip.AddrPort { return endOf(l.tcp.Addr()) }

// CheckVerbs returns an error if no RDMA port could serve this listener's clients.
func (l *Listener) CheckVerbs() error {
	local := l.Addr().Addr()
	if local.IsUnspecified() {
		local = netip.IPv6Loopback() // which every active port goes with
	}
	_, err := findSource(local)
	return err
}

// Close stops listening, and leaves accepted connections open. It is safe twice.
func (l *Listener) Close() { _ = l.tcp.Close() }

// A Request is a client that has proved its token, and awaits Accept or Refuse.
type Request struct{ h *handshake }

// Service is what the client connected for.
func (r Request) Service() Service { return r.h.hello.Service }

// Peer is the client's TCP address.
func (r Request) Peer() netip.AddrPort { return endOf(r.h.tcp.RemoteAddr()) }

// Local is the TCP address that the client connected to.
func (r Request) Local() netip.AddrPort { return endOf(r.h.tcp.LocalAddr()) }

// ProvedToken is false if the listener has no token, and so lets anyone in.
func (r Request) ProvedToken() bool { return len(r.h.token) > 0 }

// Largest is the size of the largest message that the client will send.
func (r Request) Largest() int { return int(r.h.offer.Largest) }

// Refuse tells the client why it is not served, and closes its connection.
func (r Request) Refuse(reason error) { r.h.refuse(reason) }

// Serve calls handle for each client of Copy or Ping, on a goroutine of its own.
// It returns once ctx has ended and every call has returned.
func (l *Listener) Serve(ctx context.Context, handle func(Request)) {
	l.serve(ctx, Copy.server(), handle)
}

// serve takes the services of the command named by server.
func (l *Listener) serve(ctx context.Context, server string, handle func(Request)) {
	wanted := func(service Service) error {
		if service.server() != server {
			return fmt.Errorf("this is %s, and %v needs %s", server, service, service.server())
		}
		return nil
	}
	defer context.AfterFunc(ctx, l.Close)()
	var clients sync.WaitGroup
	defer clients.Wait()
	for {
		tcp, err := l.tcp.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		l.admit(tcp)
		clients.Go(func() {
			request := Request{&handshake{tcp: tcp, token: l.token}}
			err := request.h.await(ctx, wanted)
			l.dismiss(tcp)
			if err != nil {
				l.reject(ctx, request, err)
				return
			}
			handle(request)
		})
	}
}

func (l *Listener) reject(ctx context.Context, request Request, reason error) {
	if l.Rejected != nil && ctx.Err() == nil {
		l.Rejected(request.Peer(), reason)
	}
	request.Refuse(reason)
}

func (l *Listener) admit(tcp *net.TCPConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending) == mostPending {
		_ = l.pending[0].Close()
		l.pending = slices.Delete(l.pending, 0, 1)
	}
	l.pending = append(l.pending, tcp)
}

func (l *Listener) dismiss(tcp *net.TCPConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = slices.DeleteFunc(l.pending, func(other *net.TCPConn) bool { return other == tcp })
}

func endOf(end net.Addr) netip.AddrPort {
	both := end.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(both.Addr().Unmap(), both.Port())
}
