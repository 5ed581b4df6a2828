// Package socket sends through the kernel's UDP sockets: sendmmsg, with UDP
// GSO over runs of equal size and destination, straight from the slabs. Large
// payloads that never change are spliced, which spares the kernel a copy.
package socket

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// Layout keeps the kernel's copies of the payloads fast.
var Layout = slab.Layout{Staggered: true}

// Options configure the sockets.
type Options struct {
	Paths *send.Paths
	// Growing says that paths may be added during a run.
	Growing bool
	Threads int

	Interface  *route.Interface // for paths that are pinned
	Bind       netip.Addr
	SourcePort int
	TTL        int // for multicast; 0 is the system's default
	TOS        int
	BufferSize int // bytes; 0 chooses by the link
	NoGSO      bool
	// Constant is memory that is never written again, so that payloads in it may be spliced.
	Constant []byte
	// InOrder holds all packets, if they are known and are sent in this order.
	InOrder []*slab.Slab
	// Shaped says that a queue on the way limits the rate, and so will refuse packets.
	Shaped bool
	// LinkBitsPerSecond is the speed of the slowest link, or 0 if that is unknown.
	LinkBitsPerSecond float64

	Notify func(string)
}

// Backend implements send.Backend.
type Backend struct {
	options Options
	senders []*sender
	shares  []float64 // of each path in the bytes; nil unless each has its own socket

	// kept has the sockets of the sources that are kept, by class. Threads share them, as each holds its port.
	kept    map[int]socket
	opening sync.Mutex // guards kept

	mu    sync.Mutex
	files []int
	said  map[string]bool // the topics of notices
}

// Open makes the sockets for the paths known so far.
func Open(options Options) (*Backend, error) {
	options.NoGSO = options.NoGSO || options.Shaped
	b := &Backend{options: options, kept: map[int]socket{}, said: map[string]bool{}}
	if !options.NoGSO && !HaveGSO() {
		b.options.NoGSO = true
		b.notifyOnce("gso", "GSO is off: this kernel lacks it (it came with Linux 4.18)")
	}
	if b.options.NoGSO || !HaveSplice() {
		b.options.Constant = nil
	}
	b.shares = b.options.pathShares()
	for range options.Threads {
		s := newSender(b)
		b.senders = append(b.senders, s)
		if err := s.openSockets(); err != nil {
			return nil, errors.Join(err, b.Close())
		}
	}
	return b, nil
}

func (s *sender) openSockets() error {
	if shares := s.backend.shares; shares != nil {
		return s.openConnected(shares)
	}
	paths := s.backend.options.Paths
	for index := range uint32(paths.Len()) {
		if path := paths.At(index); path.Template == nil { // or else another back end sends it
			if _, err := s.socketFor(path, index); err != nil {
				return err
			}
		}
	}
	return nil
}

// HaveGSO reports whether the kernel knows UDP_SEGMENT. One that does not would
// ignore it, and send a whole buffer as one datagram.
func HaveGSO() bool {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	_, err = unix.GetsockoptInt(fd, unix.SOL_UDP, unix.UDP_SEGMENT)
	return err == nil
}

// Attach implements send.Backend. Sockets can send from any layout as it is.
func (*Backend) Attach(*slab.Slab) error { return nil }

// Senders implements send.Backend.
func (b *Backend) Senders() (senders []send.Sender) {
	for _, s := range b.senders {
		senders = append(senders, s)
	}
	return senders
}

// Describe implements send.Backend.
func (b *Backend) Describe() string {
	if b.options.NoGSO {
		return "kernel sockets without GSO"
	}
	return "kernel sockets with GSO"
}

// Feedback is what the kernel and the network have said about the packets that were sent.
type Feedback struct {
	// Retried counts the messages that a full queue may have refused, and that were sent
	// again. An interface's own count of drops includes some of them.
	Retried        uint64
	NothingListens bool // a destination's port is closed
	NoNeighbour    bool // this host or a router gave up on a next hop that does not answer
}

// TakeFeedback returns what has come since it was last called, between runs. The senders
// must be idle. It also restores any buffer that a full queue made smaller.
func (b *Backend) TakeFeedback() (all Feedback) {
	for _, s := range b.senders {
		for _, socket := range s.sockets {
			if socket != nil {
				s.drainReports(socket)
				socket.restoreBuffer()
			}
		}
		f := s.feedback
		all = Feedback{all.Retried + f.Retried, all.NothingListens || f.NothingListens, all.NoNeighbour || f.NoNeighbour}
		s.feedback = Feedback{}
	}
	return all
}

// Close implements send.Backend.
func (b *Backend) Close() (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, fd := range b.files {
		err = errors.Join(err, unix.Close(fd))
	}
	b.files = nil
	return err
}

func (b *Backend) notifyOnce(topic, text string) {
	b.mu.Lock()
	said := b.said[topic]
	b.said[topic] = true
	b.mu.Unlock()
	if !said {
		b.options.Notify(text)
	}
}

// A socket serves the paths of one class, or only one path.
type socket struct {
	fd, class int
	connected bool // to its only path, which saves a route lookup for each message
	// usualBuffer is 0 unless the buffer has been made smaller than that.
	usualBuffer int
}

func (s *socket) restoreBuffer() {
	if s.usualBuffer != 0 {
		setBufferSize(s.fd, s.usualBuffer)
		s.usualBuffer = 0
	}
}

type option struct {
	name          string
	level, number int
	value         int
}

// open makes a socket for path. sharedPort is 0, or the port of an earlier socket that this one binds to as well.
func (b *Backend) open(path *send.Path, sharedPort int) (*socket, error) {
	dst, o := path.Dst.Addr(), &b.options
	b.opening.Lock()
	defer b.opening.Unlock()
	if shared, exists := b.kept[class(path)]; exists {
		return &shared, nil
	}
	fd, err := unix.Socket(family(dst), unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if errors.Is(err, unix.EMFILE) && path.Source > 0 {
		return nil, fmt.Errorf("open a socket for each of over %d sources: %w (raise `ulimit -Hn`, or choose some with --match)", len(b.kept), err)
	} else if err != nil {
		return nil, fmt.Errorf("open a socket for %s: %w", dst, err)
	}
	b.mu.Lock()
	b.files = append(b.files, fd)
	b.mu.Unlock()
	options := b.socketOptions(path)
	if sharedPort != 0 {
		options = append(options, option{"SO_REUSEADDR", unix.SOL_SOCKET, unix.SO_REUSEADDR, 1})
	}
	for _, option := range options {
		if err := unix.SetsockoptInt(fd, option.level, option.number, option.value); err != nil {
			return nil, fmt.Errorf("set %s on a socket: %w", option.name, err)
		}
	}
	b.sizeBuffer(fd)
	if path.Pinned {
		if err := unix.BindToDevice(fd, o.Interface.Name); err != nil {
			return nil, fmt.Errorf("bind a socket to %s: %w (before Linux 5.7 this needs CAP_NET_RAW)", o.Interface.Name, err)
		}
	}
	if path.Source > 0 {
		err = b.bindSource(fd, path)
	} else {
		err = bind(fd, dst, o.Bind, cmp.Or(sharedPort, o.SourcePort), o.Interface)
	}
	if err != nil {
		return nil, err
	}
	s := &socket{fd: fd, class: class(path), connected: o.Paths.Len() == 1 && !o.Growing || b.shares != nil}
	if s.connected {
		if err := unix.Connect(fd, sockaddr(path.Dst, path.Hop.Interface)); err != nil {
			return nil, fmt.Errorf("send to %s: %w", path.Dst, err)
		}
	}
	if path.Source > 0 {
		b.kept[s.class] = *s
	}
	return s, nil
}

func (b *Backend) socketOptions(path *send.Path) []option {
	o := &b.options
	ttl := o.TTL
	if ttl == 0 {
		ttl = -1 // the system's default
	}
	// Without RECVERR the kernel hides that a full queue dropped the packet.
	options := []option{
		{"IP_RECVERR", unix.SOL_IP, unix.IP_RECVERR, 1},
		{"IP_MULTICAST_TTL", unix.SOL_IP, unix.IP_MULTICAST_TTL, ttl},
		{"IP_TOS", unix.SOL_IP, unix.IP_TOS, o.TOS},
		{"SO_BROADCAST", unix.SOL_SOCKET, unix.SO_BROADCAST, 1},
	}
	if path.Dst.Addr().Is6() {
		options = []option{
			{"IPV6_RECVERR", unix.SOL_IPV6, unix.IPV6_RECVERR, 1},
			{"IPV6_MULTICAST_HOPS", unix.SOL_IPV6, unix.IPV6_MULTICAST_HOPS, ttl},
			{"IPV6_TCLASS", unix.SOL_IPV6, unix.IPV6_TCLASS, o.TOS},
			{"IPV6_V6ONLY", unix.SOL_IPV6, unix.IPV6_V6ONLY, 1},
		}
	}
	if o.SourcePort != 0 && path.Source == 0 { // threads and classes share it
		options = append(options, option{"SO_REUSEPORT", unix.SOL_SOCKET, unix.SO_REUSEPORT, 1})
	}
	return options
}

// defaultBuffer is in bytes, and 0 for the system's default. A packet counts against
// the buffer until the card reports it sent, so that default holds only 18 µs at
// 100 Gb/s. But fq_codel drops what waits for over 5 ms, and the kernel doubles the size.
func (o *Options) defaultBuffer() int {
	const most, seconds = 4 << 20, 0.002
	if o.Shaped {
		return 0
	}
	return int(min(o.LinkBitsPerSecond/8*seconds, most))
}

func bufferSize(fd int) int {
	doubled, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF)
	return doubled / 2
}

// setBufferSize sets as much of that as the process may have.
func setBufferSize(fd, bytes int) {
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, bytes) != nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, bytes)
	}
}

func (b *Backend) sizeBuffer(fd int) {
	want := b.options.BufferSize
	if want == 0 {
		if want = b.options.defaultBuffer(); want <= bufferSize(fd) {
			return
		}
	}
	// The kernel stops one byte short of 1 GiB.
	if setBufferSize(fd, want); bufferSize(fd) < b.options.BufferSize-1 {
		b.notifyOnce("buffer", fmt.Sprintf("the send buffer is %s, not %s: raise the limit with `sysctl -w net.core.wmem_max=%d`",
			units.Size(int64(bufferSize(fd))), units.Size(int64(want)), want))
	}
}
