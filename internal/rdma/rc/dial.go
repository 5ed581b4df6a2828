package rc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

const (
	// LargestWindow bounds depth times message size, and so the memory that a peer can ask for.
	LargestWindow = 8 << 20
	// MostMessages bounds the depth.
	MostMessages = 1024

	// messageSilence is how long the other host may be silent. A network under
	// a load test loses packets, and that must not end a ping.
	messageSilence = 20 * time.Second
)

// A Mode says what may carry messages.
type Mode uint8

// The modes.
const (
	Auto   Mode = iota // verbs where both ends have them and they get through, else TCP
	Verbs              // an RC queue pair
	Socket             // TCP; libibverbs is not even loaded
)

// Options describe one end of a Conn.
type Options struct {
	Mode       Mode
	Largest    int   // bytes in the largest message that this end sends
	Timestamps bool  // use the NIC's clock if it has one
	Pool       *Pool // bounds the registered memory
	TOS        uint8 // the IP type of service of what this end sends, over RoCE or TCP

	// The rest is for the client alone.
	Depth int // messages in flight each way
	Token []byte
}

// sizes are a connection's, as seen from one end.
type sizes struct {
	depth              int
	outgoing, incoming int // bytes in the largest message
}

func (s sizes) slots() int { return s.depth + spareSlots }

func (s sizes) check() error {
	if s.depth > MostMessages || s.depth*max(s.outgoing, s.incoming) > LargestWindow {
		return fmt.Errorf("more than %d messages or %s in flight", MostMessages, units.Size(LargestWindow))
	}
	return nil
}

// Dial connects to a server whose messages have up to largestReply bytes.
// The connection fails when ctx ends.
func Dial(ctx context.Context, address string, service Service, largestReply int, options Options) (*Conn, error) {
	size := sizes{options.Depth, options.Largest, largestReply}
	conn, err := dialOnce(ctx, address, service, size, options)
	if unreachable := new(verbsUnreachable); errors.As(err, unreachable) && options.Mode == Auto && ctx.Err() == nil {
		options.Mode = Socket
		if conn, err = dialOnce(ctx, address, service, size, options); err == nil {
			conn.Fallback = unreachable.error
		} else {
			err = fmt.Errorf("%w, and over TCP: %w", unreachable.error, err)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", address, err)
	}
	return conn, nil
}

// A verbsUnreachable says that both ends have verbs, which do not connect them.
type verbsUnreachable struct{ error }

func (u verbsUnreachable) Unwrap() error { return u.error }

func dialOnce(ctx context.Context, address string, service Service, size sizes, options Options) (conn *Conn, err error) {
	h, err := dial(ctx, address, service, options.Token)
	if err != nil {
		return nil, err
	}
	setTOS(h.tcp, options.TOS)
	var verbs *verbsLink
	defer func() {
		if verbs != nil && (err != nil || conn.Device == "") {
			verbs.close()
		}
		if err != nil {
			_ = h.tcp.Close()
		}
	}()
	offer := terms{Transports: overTCP, Depth: uint32(size.depth), Largest: uint32(size.outgoing)}
	var fallback error
	if options.Mode != Socket {
		verbs, fallback = openVerbsLink(ctx, h, size, options)
		if fallback == nil {
			offer.Transports, offer.Endpoint = overTCP|overVerbs, verbs.queue.endpoint()
			fallback = errors.New("the server does not use verbs, or can register no more memory")
		} else if options.Mode == Verbs {
			return nil, fallback
		}
	}
	if options.Mode == Verbs {
		offer.Transports = overVerbs
	}
	answer, err := h.propose(ctx, offer)
	switch {
	case err != nil:
		return nil, err
	case answer.Depth != offer.Depth || int(answer.Largest) > size.incoming:
		return nil, fmt.Errorf("the server answered with depth %d and messages of %d bytes", answer.Depth, answer.Largest)
	case answer.Transports == overTCP:
		return newConn(ctx, h, size, nil, fallback), nil
	}
	if err := verbs.greet(h, answer.Endpoint); err != nil {
		return nil, verbsUnreachable{fmt.Errorf("RDMA does not get through: %w", err)}
	}
	return newConn(ctx, h, size, verbs, nil), nil
}

// greet sends an empty packet, whose acknowledgement shows that both directions work.
func (l *verbsLink) greet(h *handshake, server endpoint) error {
	if err := l.queue.connect(server, h.remote()); err != nil {
		return err
	}
	l.watch = startWatch(h.tcp, new(endOfRun))
	header{}.put(l.sendBuffer())
	if err := l.send(headerSize); err != nil {
		return err
	}
	return l.awaitSends(0, time.Now().Add(handshakeTime))
}

// Accept answers the client, or refuses it with the error that it returns.
// The connection fails when ctx ends. The client must send first.
func (r Request) Accept(ctx context.Context, options Options) (*Conn, error) {
	conn, err := r.accept(ctx, options)
	if err != nil {
		r.Refuse(err)
	}
	return conn, err
}

func (r Request) accept(ctx context.Context, options Options) (*Conn, error) {
	offer := r.h.offer
	size := sizes{int(offer.Depth), options.Largest, int(offer.Largest)}
	if err := size.check(); err != nil {
		return nil, err
	}
	setTOS(r.h.tcp, options.TOS)
	var verbs *verbsLink
	var fallback error
	switch {
	case options.Mode == Socket && offer.Transports == overVerbs:
		return nil, errors.New("the server runs with --mode socket")
	case options.Mode == Verbs && offer.Transports == overTCP:
		return nil, errors.New("the server runs with --mode ibv, and the client does not use verbs")
	case options.Mode != Socket && offer.Transports != overTCP:
		verbs, fallback = r.connectVerbs(ctx, size, options)
		if fallback != nil && (options.Mode == Verbs || offer.Transports == overVerbs) {
			return nil, fallback
		}
	}
	answer := terms{Transports: overTCP, Depth: offer.Depth, Largest: uint32(size.outgoing)}
	if verbs != nil {
		answer.Transports, answer.Endpoint = overVerbs, verbs.queue.endpoint()
	}
	if err := r.h.answer(ctx, answer); err != nil {
		if verbs != nil {
			verbs.close()
		}
		return nil, err
	}
	if verbs != nil {
		verbs.watch = startWatch(r.h.tcp, new(endOfRun))
	}
	return newConn(ctx, r.h, size, verbs, fallback), nil
}

func (r Request) connectVerbs(ctx context.Context, size sizes, options Options) (*verbsLink, error) {
	verbs, err := openVerbsLink(ctx, r.h, size, options)
	if err != nil {
		return nil, err
	}
	if err := verbs.queue.connect(r.h.offer.Endpoint, r.h.remote()); err != nil {
		verbs.close()
		return nil, err
	}
	return verbs, nil
}

// newConn uses verbs, or TCP if that is nil.
func newConn(ctx context.Context, h *handshake, size sizes, verbs *verbsLink, fallback error) *Conn {
	_ = watchHost(h.tcp, messageSilence) // fails only if the connection has, which its first use reports
	c := &Conn{
		Fallback: fallback, clock: monotonic, depth: size.depth, credits: size.depth, inbox: make(chan arrival, size.depth),
		stop: context.AfterFunc(ctx, func() { _ = h.tcp.Close() }),
	}
	if verbs == nil {
		c.link = newTCPLink(ctx, h.tcp, size)
	} else {
		c.link, c.clock, c.Device = verbs, verbs.clock(), verbs.queue.String()
	}
	return c
}
