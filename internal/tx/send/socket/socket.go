// Package socket sends through the kernel's UDP sockets: sendmmsg, with UDP
// GSO over runs of equal size and destination, straight from the slabs. Large
// payloads, or their bodies, are spliced if they never change,
// which spares the kernel a copy.
package socket

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math"
	"net/netip"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// Layout keeps the kernel's copies of the payloads fast. Only a large body gains by being spliced on its own.
var Layout = slab.Layout{Staggered: true, MinBody: minSplicedMessage}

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
	BufferSize int // bytes; 0 follows the link
	NoGSO      bool
	// Constant is memory that is never written again, so that payloads in it may be spliced.
	// If HeadsChange, that holds only for bodies.
	Constant    []byte
	HeadsChange bool
	// InOrder holds all packets, if they are known and are sent in this order.
	InOrder []*slab.Slab
	// Shaped is as Backend.Shape, from the start.
	Shaped bool

	// Unreachable is called by a sender, at most once in a run, when an ICMP error says
	// that packets do not reach their host.
	Unreachable func(cause error)
	Notify      func(string)
}

// Backend implements send.Backend.
type Backend struct {
	options Options
	senders []*sender
	// socketPerPath says that each sender has a connected socket for each path.
	socketPerPath       bool
	shaped, hopIsSilent atomic.Bool

	// kept has the sockets of the sources that are kept, by class. Threads share them, as each holds its port.
	kept    map[int]socket
	opening sync.Mutex // guards kept

	mu     sync.Mutex
	files  []int
	arenas []*headArena
	said   map[string]bool // the topics of notices
}

// Open makes the sockets for the paths known so far.
func Open(options Options) (*Backend, error) {
	options.NoGSO = options.NoGSO || options.Shaped
	b := &Backend{options: options, kept: map[int]socket{}, said: map[string]bool{}}
	b.shaped.Store(options.Shaped)
	if !options.NoGSO && !HaveGSO() {
		b.options.NoGSO = true
		b.notifyOnce("gso", "GSO is off: this kernel lacks it (it came with Linux 4.18)")
	}
	spareFiles := filesPerThread(options.Threads) - splicerFiles
	if b.options.NoGSO || !HaveSplice() || spareFiles < 1 {
		b.options.Constant = nil
	}
	b.socketPerPath = options.Paths.Len() <= spareFiles && b.options.gainsBySocketPerPath()
	for range options.Threads {
		s := newSender(b)
		b.senders = append(b.senders, s)
		if err := s.openSockets(); err != nil {
			return nil, errors.Join(err, b.Close())
		}
		if len(b.options.Constant) > 0 {
			s.splicer = b.openSplicer()
		}
	}
	return b, nil
}

// filesPerThread is how many files each may open for the sake of speed. Half of the
// process's limit is left for all else.
func filesPerThread(threads int) int {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // it fails only for a bad argument
	return int(min(limit.Cur, math.MaxInt32)) / 2 / threads
}

// Shape says that a queue on the way limits the rate. Such a one may drop parts of a GSO
// buffer unnoticed, so packets go one by one from now on. Any goroutine may call it.
func (b *Backend) Shape() { b.shaped.Store(true) }

// sockets yields each sender's sockets.
func (b *Backend) sockets() iter.Seq2[*sender, *socket] {
	return func(yield func(*sender, *socket) bool) {
		for _, s := range b.senders {
			for _, socket := range s.sockets {
				if socket != nil && !yield(s, socket) {
					return
				}
			}
		}
	}
}

func (s *sender) openSockets() error {
	if s.backend.socketPerPath {
		return s.openConnected()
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

// Close implements send.Backend.
func (b *Backend) Close() (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, fd := range b.files {
		err = errors.Join(err, unix.Close(fd))
	}
	for _, arena := range b.arenas {
		err = errors.Join(err, arena.close())
	}
	b.files, b.arenas = nil, nil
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
	connected bool   // to its only path, which saves a route lookup for each message
	segment   uint16 // its UDP_SEGMENT option, which cuts up a message that brings no size of its own
	buffer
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
		return nil, fmt.Errorf("open a socket for each of over %d sources: %w (raise `ulimit -Hn`, or choose some with --match)",
			len(b.kept), err)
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
	s := &socket{fd: fd, class: class(path), connected: o.Paths.Len() == 1 && !o.Growing || b.socketPerPath}
	b.resetBuffer(s)
	b.checkBufferSize(fd)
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
