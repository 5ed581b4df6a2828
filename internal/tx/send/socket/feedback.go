package socket

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/tx/send"
)

// Feedback is what the kernel and the network have said about the packets that were sent.
type Feedback struct {
	// Outbound counts the datagrams that the kernel took for other hosts.
	Outbound uint64
	// Retried counts the messages that a full queue may have refused, and that were sent
	// again. An interface's own count of drops includes those that it did refuse.
	Retried uint64
	// Repeated is the path of such a message, of which this host got a copy each time. It is nil if there was none.
	Repeated *send.Path
	// LinkWait is the longest that any sender waited for a full buffer or queue.
	LinkWait       time.Duration
	NothingListens bool // a destination's port is closed

	unreachable bool // Options.Unreachable has been called
}

// TakeFeedback returns what has come since it was last called, and readies the sockets for
// another run. The senders must be idle.
func (b *Backend) TakeFeedback() (all Feedback) {
	for s, socket := range b.sockets() {
		s.drainReports(socket)
		b.resetBuffer(socket)
	}
	b.hopIsSilent.Store(false)
	for _, s := range b.senders {
		s.settleShortCall(0)
		all.Outbound += s.feedback.Outbound
		all.Retried += s.feedback.Retried
		all.LinkWait = max(all.LinkWait, s.feedback.LinkWait)
		all.NothingListens = all.NothingListens || s.feedback.NothingListens
		if s.feedback.Repeated != nil {
			all.Repeated = s.feedback.Repeated
		}
		s.feedback = Feedback{}
	}
	return all
}

// HopIsSilent says that the kernel holds packets for a next hop that does not answer. Until
// TakeFeedback, buffers grow so that those do not block the others. Any goroutine may call it.
func (b *Backend) HopIsSilent() { b.hopIsSilent.Store(true) }

// settleShortCall is given the outcome of the call after one that sent only some of its messages. That
// one did not tell why it stopped, but a buffer that was full is nearly always still full.
func (s *sender) settleShortCall(errno unix.Errno) {
	if path := s.stoppedAt; path != nil && errno != unix.EAGAIN {
		s.noteRetry(path, path.Kind == route.Broadcast || path.Kind == route.Multicast)
	}
	s.stoppedAt = nil
}

func (s *sender) noteRetry(path *send.Path, repeatsHere bool) {
	s.feedback.Retried++
	if repeatsHere {
		s.feedback.Repeated = path
	}
}

// An errorReport receives one entry of a socket's error queue.
type errorReport struct {
	header  unix.Msghdr
	control unix.Cmsghdr
	cause   unix.SockExtendedErr
	_       unix.RawSockaddrInet6 // who reported it
}

// drainReports empties the socket's error queue, and says whether it held an ICMP error.
func (s *sender) drainReports(socket *socket) (icmp bool) {
	r := &s.report
	const controlSize = uint64(unsafe.Sizeof(*r) - unsafe.Sizeof(r.header))
	for {
		r.cause = unix.SockExtendedErr{}
		r.header = unix.Msghdr{Control: (*byte)(unsafe.Pointer(&r.control)), Controllen: controlSize}
		_, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, uintptr(socket.fd), uintptr(unsafe.Pointer(&r.header)), unix.MSG_ERRQUEUE)
		if errno != 0 {
			return icmp
		}
		if r.cause.Origin == unix.SO_EE_ORIGIN_ICMP || r.cause.Origin == unix.SO_EE_ORIGIN_ICMP6 {
			icmp = true
			s.bounced(unix.Errno(r.cause.Errno))
		}
	}
}

// bounced follows an ICMP error.
func (s *sender) bounced(cause unix.Errno) {
	switch f := &s.feedback; {
	case cause == unix.ECONNREFUSED && !f.NothingListens:
		f.NothingListens = true
		s.backend.notifyOnce("closed port", "a destination answers that nothing listens on its port; sending on")
	case cause != unix.ECONNREFUSED && !f.unreachable:
		f.unreachable = true
		s.backend.options.Unreachable(cause)
	}
}
