package socket

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/mmsg"
	"github.com/udpreplay/udpreplay/internal/rx/recv"
)

const (
	// slotSize holds any datagram or merged buffer. The odd lines keep the
	// slots' starts out of one another's cache sets.
	slotSize    = 65536 + 23*64
	controlSize = 128 // a timestamp, a drop count, packet info and a segment size
)

// An envelope is what the kernel says of one message.
type envelope struct {
	control [controlSize]byte
	name    [unix.SizeofSockaddrInet6]byte
	iovec   unix.Iovec
}

// A message is one datagram, or several that GRO merged.
type message struct {
	recv.Packet
	segment int // the size of each merged datagram but the last, or 0
}

// A queue is one socket, with the messages that were last read from it.
type queue struct {
	fd       int
	endpoint netip.AddrPort

	slots     []byte
	headers   []mmsg.Header
	envelopes []envelope
	messages  []message // as last read
	next      int       // the first of them not yet handed on

	unread    bool   // the socket may have packets
	countedIn uint64 // the last round after which its drops were read
	readIn    uint64 // the round that read the messages
	drainedIn uint64 // the last round that found the socket's end

	dropsStamped uint32 // the kernel's count when the last message was queued
	dropsRead    uint32 // and when it was last asked
}

func newQueue(fd int, endpoint netip.AddrPort, slots []byte) *queue {
	n := len(slots) / slotSize
	q := &queue{
		fd: fd, endpoint: endpoint, slots: slots,
		headers: make([]mmsg.Header, n), envelopes: make([]envelope, n), messages: make([]message, 0, n),
	}
	for i := range q.headers {
		e := &q.envelopes[i]
		e.iovec = unix.Iovec{Base: &slots[i*slotSize], Len: slotSize}
		q.headers[i].Msghdr = unix.Msghdr{
			Name: &e.name[0], Namelen: unix.SizeofSockaddrInet6,
			Iov: &e.iovec, Iovlen: 1, Control: &e.control[0], Controllen: controlSize,
		}
	}
	return q
}

func (q *queue) empty() bool { return q.next == len(q.messages) }

// read replaces the messages by those that are waiting.
func (q *queue) read(round uint64) error {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVMMSG, uintptr(q.fd),
		uintptr(unsafe.Pointer(&q.headers[0])), uintptr(len(q.headers)), unix.MSG_DONTWAIT, 0, 0)
	if errno == unix.EAGAIN {
		n = 0
	} else if errno != 0 {
		return fmt.Errorf("receive: %w", errno)
	}
	q.messages, q.next, q.readIn = q.messages[:n], 0, round
	q.unread = int(n) == len(q.headers)
	if !q.unread {
		q.drainedIn = round
	}
	for i := range q.messages {
		header, e, m := &q.headers[i], &q.envelopes[i], &q.messages[i]
		m.Src, m.Dst = sourceOf(&e.name), q.endpoint
		m.Payload = q.slots[i*slotSize:][:header.Length]
		m.segment, m.AfterDrop = 0, false
		q.readControl(m, e.control[:header.Controllen])
		header.Controllen = controlSize
	}
	return nil
}

func sourceOf(name *[unix.SizeofSockaddrInet6]byte) netip.AddrPort {
	port := binary.BigEndian.Uint16(name[2:])
	if binary.NativeEndian.Uint16(name[:]) == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(name[4:])), port)
	}
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(name[8:])).Unmap(), port)
}

func (q *queue) readControl(m *message, control []byte) {
	type kind struct{ level, name int32 }
	native := binary.NativeEndian
	for len(control) >= unix.SizeofCmsghdr {
		header, data, rest, err := unix.ParseOneSocketControlMessage(control)
		if err != nil {
			return
		}
		switch (kind{header.Level, header.Type}) {
		case kind{unix.SOL_SOCKET, unix.SCM_TIMESTAMPNS}:
			m.Time = time.Unix(int64(native.Uint64(data)), int64(native.Uint64(data[8:])))
		case kind{unix.SOL_SOCKET, unix.SO_RXQ_OVFL}:
			drops := native.Uint32(data)
			m.AfterDrop, q.dropsStamped = drops != q.dropsStamped, drops
		case kind{unix.SOL_UDP, unix.UDP_GRO}:
			m.segment = int(native.Uint32(data))
		case kind{unix.SOL_IP, unix.IP_PKTINFO}:
			m.Dst = netip.AddrPortFrom(netip.AddrFrom4([4]byte(data[8:])), m.Dst.Port())
		case kind{unix.SOL_IPV6, unix.IPV6_PKTINFO}:
			m.Dst = netip.AddrPortFrom(netip.AddrFrom16([16]byte(data)).Unmap(), m.Dst.Port())
		}
		control = rest
	}
}

// newDrops is how many messages the kernel has dropped since the last call.
// Unlike the count that comes with a message, it covers those after the last one.
func (q *queue) newDrops() (uint64, error) {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(q.fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return 0, fmt.Errorf("read the socket's drop count: %w", errno)
	}
	drops := info[unix.SK_MEMINFO_DROPS] - q.dropsRead // right across a wrap
	q.dropsRead += drops
	return uint64(drops), nil
}

// refuseAll makes a socket take no more datagrams. Those that it holds stay.
func refuseAll(fd int) error {
	reject := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}
	if err := unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 1, Filter: &reject}); err != nil {
		return fmt.Errorf("close the socket to new packets: %w", err)
	}
	return nil
}

// poll waits until one of fds is readable. A signal may end the wait early.
func poll(fds []unix.PollFd, timeout unix.Timespec) error {
	if _, err := unix.Ppoll(fds, &timeout, nil); err != nil && !errors.Is(err, unix.EINTR) {
		return fmt.Errorf("wait for packets: %w", err)
	}
	return nil
}
