// Package socket receives from UDP sockets, one for each endpoint.
package socket

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/recv"
)

const (
	// DefaultBuffer is asked for when the Config names no size.
	DefaultBuffer = 128 << 20

	maxRead    = 64      // messages in one recvmmsg
	maxMerged  = 8       // the same under GRO, so that a batch stays in the cache
	totalSlots = 4096    // many sockets read fewer at a time
	batchSize  = 1024    // datagrams
	smallQueue = 4 << 20 // a socket buffer that a whole nap could overflow

	// A receiver that blocks makes the sender, or the NIC's interrupt, pay for
	// each wake-up. So while packets come, it naps on a timer instead.
	nap = 200 * time.Microsecond
	// The kernel turns timestamps on from a work queue, after setsockopt has
	// returned. Until then it stamps a packet only when that is read.
	stampingDelay = 5 * time.Millisecond
)

// A Config says where to listen.
type Config struct {
	Endpoints  []netip.AddrPort // from recv.ParseEndpoints
	Interface  int              // its index; with 0, groups are joined where the route leads
	BufferSize int              // bytes for each socket
	GRO        bool
}

// A Source merges its sockets' datagrams in the order of their kernel timestamps.
type Source struct {
	queues  []*queue
	polls   []unix.PollFd // one for each queue
	holding []*queue      // scratch: those with messages
	memory  []byte
	batch   []recv.Packet
	gro     bool
	granted int

	round   uint64
	napped  time.Duration // since the last packet
	dropped uint64
	stopped bool
}

// Open binds the sockets and joins their groups.
func Open(config Config) (_ *Source, err error) {
	config.BufferSize = cmp.Or(config.BufferSize, DefaultBuffer)
	n := len(config.Endpoints)
	slots := min(max(totalSlots/n, 4), maxRead)
	if config.GRO {
		slots = min(slots, maxMerged)
	}
	s := &Source{gro: config.GRO, batch: make([]recv.Packet, 0, batchSize), holding: make([]*queue, 0, n)}
	defer func() {
		if err != nil {
			_ = s.Close()
		}
	}()
	s.memory, err = unix.Mmap(-1, 0, n*slots*slotSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("map the receive buffers: %w", err)
	}
	for i, endpoint := range config.Endpoints {
		fd, port, err := listen(endpoint, &config, sharesPort(endpoint, config.Endpoints))
		if err != nil {
			return nil, fmt.Errorf("listen on %s: %w", recv.FormatEndpoints(config.Endpoints[i : i+1])[0], err)
		}
		s.queues = append(s.queues, newQueue(fd, netip.AddrPortFrom(endpoint.Addr().WithZone(""), port), s.memory[i*slots*slotSize:][:slots*slotSize]))
		s.polls = append(s.polls, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	doubled, err := unix.GetsockoptInt(s.queues[0].fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
	if err != nil {
		return nil, fmt.Errorf("read the buffer size: %w", err)
	}
	s.granted = doubled / 2 // the kernel adds as much again for its bookkeeping
	if _, err := s.queues[0].newDrops(); err != nil {
		return nil, err
	}
	time.Sleep(stampingDelay)
	return s, nil
}

// sharesPort reports whether endpoint must let other sockets bind its port. A
// unicast one avoids that, since a second receiver would silently take its packets.
func sharesPort(endpoint netip.AddrPort, all []netip.AddrPort) bool {
	wildcard := func(e netip.AddrPort) bool { return !e.Addr().IsValid() || e.Addr().IsUnspecified() }
	return endpoint.Port() != 0 && (endpoint.Addr().IsMulticast() || slices.ContainsFunc(all, func(other netip.AddrPort) bool {
		return other != endpoint && other.Port() == endpoint.Port() && (wildcard(other) || wildcard(endpoint))
	}))
}

// Endpoints are the Config's, with the ports that the kernel picked for port 0.
func (s *Source) Endpoints() []netip.AddrPort {
	var endpoints []netip.AddrPort
	for _, q := range s.queues {
		endpoints = append(endpoints, q.endpoint)
	}
	return endpoints
}

// BufferSize is what the kernel granted to each socket, in bytes.
func (s *Source) BufferSize() int { return s.granted }

// Traits implements recv.Source.
func (s *Source) Traits() recv.Traits {
	return recv.Traits{Backend: "socket", Clock: "kernel", Approximate: s.gro}
}

// Receive implements recv.Source.
func (s *Source) Receive() ([]recv.Packet, error) {
	s.batch = s.batch[:0]
	for waited := false; ; {
		if err := s.refill(); err != nil {
			return nil, err
		}
		switch s.merge(); {
		case len(s.batch) > 0:
			s.napped = 0
			return s.batch, nil
		case len(s.holding) > 0: // another round shows whether anything came before these
		case s.stopped:
			return nil, io.EOF
		case waited:
			return nil, nil
		default:
			if err := s.wait(); err != nil {
				return nil, err
			}
			waited = true
		}
	}
}

func (s *Source) wait() error {
	if s.napped >= recv.Patience {
		return poll(s.polls, unix.NsecToTimespec(int64(recv.Patience)))
	}
	length := nap
	if s.granted < smallQueue {
		length /= 8
	}
	s.napped += length
	return poll(nil, unix.NsecToTimespec(int64(length)))
}

// Discard makes the sockets drop all that comes from now on, and count it from 0.
func (s *Source) Discard() error {
	for _, q := range s.queues {
		if err := refuseAll(q.fd); err != nil {
			return err
		}
	}
	s.Counters()
	s.dropped = 0
	return nil
}

// Stop implements recv.Source.
func (s *Source) Stop() error {
	s.stopped = true
	for _, q := range s.queues {
		// In this order, because the kernel counts what the filter refuses as dropped.
		drops, err := q.newDrops()
		if err == nil {
			err = refuseAll(q.fd)
		}
		if err != nil {
			return err
		}
		s.dropped += drops
	}
	return nil
}

// Counters implements recv.Source.
func (s *Source) Counters() recv.Counters {
	for _, q := range s.queues {
		if !s.stopped {
			drops, _ := q.newDrops() // Open has seen it work
			s.dropped += drops
		}
	}
	return recv.Counters{Dropped: s.dropped}
}

// Close implements recv.Source.
func (s *Source) Close() (err error) {
	for _, q := range s.queues {
		_ = unix.Close(q.fd) // nothing was written that could be lost
	}
	if s.memory != nil {
		err = unix.Munmap(s.memory)
	}
	s.queues, s.memory = nil, nil
	return err
}
