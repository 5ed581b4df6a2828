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

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/internal/rx/recv"
)

const (
	// DefaultBuffer is asked for when the Config names no size.
	DefaultBuffer = 128 << 20
	// LargestBuffer is about the most that the kernel grants. It would read 2^31 as a negative number.
	LargestBuffer = 1 << 30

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
	Endpoints []netip.AddrPort // as endpoint.ParseList gives them
	// Sources has, for a group among those, the only senders to take.
	Sources    map[netip.AddrPort][]netip.Addr
	Interface  int // its index; with 0, groups are joined where the route leads
	BufferSize int // bytes for each socket
	GRO        bool
}

// A Backend merges its sockets' datagrams in the order of their kernel timestamps.
type Backend struct {
	queues  []*queue
	holding oldestFirst // those with messages
	toRead  []*queue    // those with none, whose sockets may have some
	epoll   int         // -1 if there is one socket
	events  []unix.EpollEvent
	polls   [1]unix.PollFd // what to wait for: epoll, or the one socket
	memory  []byte
	batch   []recv.Packet
	granted int

	round               uint64
	napped              time.Duration // since the last packet
	dropped             uint64
	stopped, discarding bool
}

// Open binds the sockets and joins their groups.
func Open(config Config) (_ *Backend, err error) {
	config.BufferSize = min(cmp.Or(config.BufferSize, DefaultBuffer), LargestBuffer)
	n := len(config.Endpoints)
	slots := min(max(totalSlots/n, 4), maxRead)
	if config.GRO {
		slots = min(slots, maxMerged)
	}
	b := &Backend{batch: make([]recv.Packet, 0, batchSize), holding: make([]*queue, 0, n), toRead: make([]*queue, 0, n), epoll: -1}
	defer func() {
		if err != nil {
			_ = b.Close()
		}
	}()
	const flags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
	b.memory, err = unix.Mmap(-1, 0, n*slots*slotSize, unix.PROT_READ|unix.PROT_WRITE, flags)
	if err != nil {
		return nil, fmt.Errorf("map the receive buffers: %w", err)
	}
	for i, local := range config.Endpoints {
		fd, port, err := listen(local, &config, sharesPort(local, config.Endpoints))
		if err != nil {
			return nil, fmt.Errorf("listen on %s: %w", endpoint.FormatList(local), err)
		}
		bound := netip.AddrPortFrom(local.Addr().WithZone(""), port)
		b.queues = append(b.queues, newQueue(fd, bound, b.memory[i*slots*slotSize:][:slots*slotSize]))
	}
	b.polls[0] = unix.PollFd{Fd: int32(b.queues[0].fd), Events: unix.POLLIN}
	if n > 1 {
		if err := b.watchAll(); err != nil {
			return nil, err
		}
		b.polls[0].Fd = int32(b.epoll)
	}
	doubled, err := unix.GetsockoptInt(b.queues[0].fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
	if err != nil {
		return nil, fmt.Errorf("read the buffer size: %w", err)
	}
	b.granted = doubled / 2 // the kernel adds as much again for its bookkeeping
	if _, err := b.queues[0].newDrops(); err != nil {
		return nil, err
	}
	time.Sleep(stampingDelay)
	return b, nil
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
func (b *Backend) Endpoints() []netip.AddrPort {
	var endpoints []netip.AddrPort
	for _, q := range b.queues {
		endpoints = append(endpoints, q.endpoint)
	}
	return endpoints
}

// BufferSize is what the kernel granted to each socket, in bytes.
func (b *Backend) BufferSize() int { return b.granted }

// Clock implements recv.Backend.
func (*Backend) Clock() string { return "kernel" }

// Receive implements recv.Backend.
func (b *Backend) Receive() ([]recv.Packet, error) {
	b.batch = b.batch[:0]
	for waited := false; ; {
		if err := b.refill(); err != nil {
			return nil, err
		}
		b.merge()
		switch {
		case len(b.batch) > 0:
			b.napped = 0
			return b.batch, nil
		case len(b.holding) > 0: // another round shows whether anything came before these
		case b.stopped:
			return nil, io.EOF
		case waited:
			return nil, nil
		default:
			if err := b.wait(); err != nil {
				return nil, err
			}
			waited = true
		}
	}
}

func (b *Backend) wait() error {
	if b.napped >= recv.Patience {
		return poll(b.polls[:], unix.NsecToTimespec(int64(recv.Patience)))
	}
	length := nap
	if b.granted < smallQueue {
		length /= 8
	}
	b.napped += length
	return poll(nil, unix.NsecToTimespec(int64(length)))
}

// Discard makes the sockets drop all that comes from now on, and count it from 0.
func (b *Backend) Discard() error {
	for _, q := range b.queues {
		if err := refuseAll(q.fd); err != nil {
			return err
		}
	}
	b.discarding = true
	b.Counters()
	b.dropped = 0
	return nil
}

// Stop implements recv.Backend.
func (b *Backend) Stop() error {
	b.stopped = true
	for _, q := range b.queues {
		// In this order, because the kernel counts what the filter refuses as dropped.
		drops, err := q.newDrops()
		if err == nil {
			err = refuseAll(q.fd)
		}
		if err != nil {
			return err
		}
		b.dropped += drops
	}
	return nil
}

// Counters implements recv.Backend.
func (b *Backend) Counters() recv.Counters {
	for _, q := range b.queues {
		// A socket drops packets only when it is full, and then it is soon read.
		if !b.stopped && (q.readIn > q.countedIn || b.discarding) {
			q.countedIn = b.round
			drops, _ := q.newDrops() // Open has seen it work
			b.dropped += drops
		}
	}
	return recv.Counters{Dropped: b.dropped}
}

// Close implements recv.Backend.
func (b *Backend) Close() (err error) {
	for _, q := range b.queues {
		_ = unix.Close(q.fd) // nothing was written that could be lost
	}
	if b.epoll >= 0 {
		_ = unix.Close(b.epoll)
	}
	if b.memory != nil {
		err = unix.Munmap(b.memory)
	}
	b.queues, b.memory, b.epoll = nil, nil, -1
	return err
}
