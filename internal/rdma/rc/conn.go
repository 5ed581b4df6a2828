package rc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/udpreplay/udpreplay/ibv"
)

const (
	headerSize = 8

	// spareSlots are receive buffers beyond the depth, for packets that need no
	// credit. One is for the greeting. At most two more can be under way, since
	// each returns half of the credits or more.
	spareSlots = 3
)

// ErrTimeout says that a deadline has passed. The connection can still be used.
var ErrTimeout = errors.New("the peer does not answer")

// A header precedes each message, or travels alone to return credits.
type header struct {
	length  int // of the message; 0 for none
	credits int
}

func (h header) put(packet []byte) {
	binary.BigEndian.PutUint32(packet, uint32(h.length))
	binary.BigEndian.PutUint32(packet[4:], uint32(h.credits))
}

func readHeader(packet []byte) header {
	return header{int(binary.BigEndian.Uint32(packet)), int(binary.BigEndian.Uint32(packet[4:]))}
}

// An arrival is a received packet: a header and its message.
type arrival struct {
	packet []byte
	slot   int
	at     Stamp
}

// A link moves packets, in order and without loss. A zero deadline is none.
type link interface {
	// buffer returns room for the next packet to send.
	buffer(deadline time.Time) ([]byte, error)
	// send sends the start of that buffer.
	send(size int) error
	// receive lends out the next packet, until release.
	receive(deadline time.Time) (arrival, error)
	release(arrival) error
	now() (Stamp, error)
	close()
}

// A Conn carries messages, over an RC queue pair or over TCP. An end sends only
// while it holds credits, each of which stands for a free buffer at the other.
//
// One goroutine uses it. Every wait ends with the context that it was made with.
type Conn struct {
	// Device describes the RDMA port in use, and is empty over TCP.
	Device string
	// Fallback says why TCP is used although verbs were allowed.
	Fallback error

	link  link
	clock ibv.Clock
	stop  func() bool // detaches from the context
	once  sync.Once

	depth    int
	credits  int          // messages that may be sent
	owed     int          // credits that the peer has not yet been told of
	greeted  bool         // the one packet without message or credits has come
	reserved []byte       // the packet that Reserve handed out
	inbox    chan arrival // a queue; only this goroutine uses it
	lent     arrival      // the packet that Receive handed out
}

// A Message is valid until the next Receive, Release or Close.
type Message struct {
	Data    []byte // never empty
	Arrived Stamp
}

// Reserve waits for a credit, and returns the buffer for the next message.
// Nothing may be received between it and Send. A zero deadline is none.
func (c *Conn) Reserve(deadline time.Time) ([]byte, error) {
	for c.credits == 0 {
		if err := c.advance(deadline); err != nil {
			return nil, err
		}
	}
	var err error
	if c.reserved, err = c.link.buffer(deadline); err != nil {
		return nil, err
	}
	return c.reserved[headerSize:], nil
}

// Send sends the first size bytes of the reserved buffer, at least one. It does
// not wait for them to arrive.
func (c *Conn) Send(size int) error {
	c.credits--
	return c.post(c.reserved, size)
}

func (c *Conn) post(packet []byte, size int) error {
	header{size, c.owed}.put(packet)
	c.owed = 0
	return c.link.send(headerSize + size)
}

// Receive releases the last message, and waits for the next. With a deadline
// that has passed, it returns only what is already there.
func (c *Conn) Receive(deadline time.Time) (Message, error) {
	if err := c.Release(); err != nil {
		return Message{}, err
	}
	for len(c.inbox) == 0 {
		if err := c.advance(deadline); err != nil {
			return Message{}, err
		}
	}
	// Return credits now, so that the peer sends on while the caller works. If
	// that fails, what has arrived is still good, and the next wait will fail.
	_ = c.returnCredits(deadline)
	c.lent = <-c.inbox
	return Message{c.lent.packet[headerSize:], c.lent.at}, nil
}

// Release gives back the last message early, so that its credit rides on the next Send.
func (c *Conn) Release() error {
	if c.lent.packet == nil {
		return nil
	}
	lent := c.lent
	c.lent = arrival{}
	c.owed++
	return c.link.release(lent)
}

func (c *Conn) returnCredits(deadline time.Time) error {
	if 2*c.owed < c.depth {
		return nil
	}
	packet, err := c.link.buffer(deadline)
	if err != nil {
		return err
	}
	return c.post(packet, 0)
}

// advance takes in one packet.
func (c *Conn) advance(deadline time.Time) error {
	_ = c.returnCredits(deadline) // as in Receive
	got, err := c.link.receive(deadline)
	if err != nil {
		return err
	}
	if len(got.packet) < headerSize {
		return fmt.Errorf("the peer sent a packet of %d bytes", len(got.packet))
	}
	held := len(c.inbox) + c.owed
	if c.lent.packet != nil {
		held++
	}
	h := readHeader(got.packet)
	switch {
	case h.length != len(got.packet)-headerSize:
		return fmt.Errorf("the peer sent %d bytes as a message of %d", len(got.packet)-headerSize, h.length)
	case h.credits > c.depth-c.credits:
		return errors.New("the peer returned credits that it did not have")
	case h.length > 0 && held == c.depth:
		return errors.New("the peer sent without credit")
	case h == header{} && c.greeted:
		return errors.New("the peer sent an empty packet")
	}
	c.credits += h.credits
	c.greeted = true
	if h.length == 0 {
		return c.link.release(got)
	}
	c.inbox <- got
	return nil
}

// NICClock reports whether stamps come from the NIC, and not from the monotonic clock.
func (c *Conn) NICClock() bool { return c.clock != monotonic }

// Now reads the clock that stamps messages.
func (c *Conn) Now() (Stamp, error) { return c.link.now() }

// Between is the time from one stamp to a later one.
func (c *Conn) Between(from, to Stamp) time.Duration {
	return c.clock.Between(uint64(from), uint64(to))
}

// Close frees everything. Messages under way may be lost. It is safe twice.
func (c *Conn) Close() {
	c.once.Do(func() {
		c.stop()
		c.link.close()
	})
}
