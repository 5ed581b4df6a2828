package socket

import (
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/tx/send"
)

// trouble is what a sender remembers between a failed call and its retry.
type trouble struct {
	refusal  unix.Errno // with which a GSO message failed; its first packet is tried alone
	suspect  bool       // the last call failed for no known reason
	bounced  bool       // an ICMP error has been announced
	feedback Feedback
	watchdog send.Watchdog

	// After a queue has refused a fragment, nothing is sent before retryAt. The pause
	// doubles while that goes on.
	retryAt    time.Time
	pause      time.Duration
	lastQueued int // bytes, when it last looked

	// The kernel gives this host's own members their copy of a multicast before
	// a full queue refuses it, so the retry must give them none. A call with
	// several messages would not tell why it stopped short.
	singly, loopOff bool

	report struct {
		header  unix.Msghdr
		control unix.Cmsghdr
		cause   unix.SockExtendedErr
		_       unix.RawSockaddrInet6 // who reported it
	}
}

// failed handles a call that sent nothing, and began with a payload of that size. It
// returns nil if a retry may work.
func (s *sender) failed(errno unix.Errno, socket *socket, path *send.Path, size int) error {
	switch errno {
	case unix.EINTR:
		return nil
	case unix.ENOBUFS:
		if path.Dst.Addr().IsMulticast() && !s.loopOff {
			s.singly, s.loopOff = true, true
			setLoop(socket, path, 0)
		}
		if path.MTU != 0 && size+frame.IPOverhead(path.Dst.Addr()) > path.MTU {
			s.makeRoomForFragments(socket)
		}
		return s.awaitRoom(errno, socket, path)
	case unix.EAGAIN, unix.ENOMEM:
		return s.awaitRoom(errno, socket, path)
	}
	// The ICMP error that an earlier packet drew makes a later send fail, and
	// may reach the socket just after its report. So only a repeated failure
	// without a report is this message's own.
	if s.drainReports(socket) {
		s.suspect = false
		return nil
	}
	if s.suspect = !s.suspect; s.suspect {
		return nil
	}
	switch segments := s.messages[0].packets; {
	case send.IsOutage(send.AsOutage(errno)):
		return send.AsOutage(fmt.Errorf("send to %s: %w", path.Dst, errno))
	case segments > maxSegmentsBefore69 && errno == unix.EINVAL:
		s.segments = maxSegmentsBefore69
	case segments > 1:
		s.refusal = errno
	case errno == unix.EPERM:
		return fmt.Errorf("send to %s: %w (a firewall rule on this host drops it)", path.Dst, errno)
	default:
		return fmt.Errorf("send to %s: %w", path.Dst, errno)
	}
	return nil
}

// succeeded follows a call that sent something, starting with a payload of that size.
func (s *sender) succeeded(socket *socket, path *send.Path, size int) {
	if s.loopOff {
		s.loopOff = false
		setLoop(socket, path, 1)
	}
	s.suspect, s.pause = false, 0
	s.watchdog.Moved()
	switch s.refusal {
	case 0:
		return
	case unix.EINVAL, unix.EMSGSIZE:
		s.largestGSO = size - 1
		s.backend.notifyOnce("gso", fmt.Sprintf(
			"GSO is off for payloads of %d bytes and more: they exceed the route's MTU, so the kernel fragments them", size))
	default:
		s.largestGSO = 0
		s.backend.notifyOnce("gso", fmt.Sprintf("GSO is off: the route refuses it (%v)", s.refusal))
	}
	s.refusal = 0
}

// makeRoomForFragments follows a datagram of which a full queue refused some fragments.
// The others have left for nothing, and so would those of an early retry. What is in the
// queue counts against the socket's buffer, so a smaller buffer keeps it from filling again.
func (s *sender) makeRoomForFragments(socket *socket) {
	const shortest, longest = 100 * time.Microsecond, 100 * time.Millisecond
	if queued := queuedBytes(socket); queued > 0 {
		if socket.usualBuffer == 0 {
			socket.usualBuffer = bufferSize(socket.fd)
			s.backend.notifyOnce("fragments", "a full queue refused part of a fragmented datagram, so the send buffer is made smaller for the rest of the run")
		}
		setBufferSize(socket.fd, min(queued/4, socket.usualBuffer)) // the kernel doubles it
	}
	s.pause = min(max(2*s.pause, shortest), longest)
	s.retryAt = time.Now().Add(s.pause)
}

// mayRetry reports whether the pause is over, and the socket's own packets have left the queue.
func (s *sender) mayRetry(socket *socket) bool {
	if queued := queuedBytes(socket); queued > 0 || time.Now().Before(s.retryAt) {
		if queued < s.lastQueued {
			s.watchdog.Moved()
		}
		s.lastQueued = queued
		return false
	}
	s.retryAt = time.Time{}
	return true
}

// queuedBytes is the kernel memory of the socket's packets that have not left yet.
func queuedBytes(socket *socket) int {
	var queued int32
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(socket.fd), unix.SIOCOUTQ, uintptr(unsafe.Pointer(&queued)))
	return int(queued)
}

func setLoop(socket *socket, path *send.Path, on int) {
	level, option := unix.SOL_IP, unix.IP_MULTICAST_LOOP
	if path.Dst.Addr().Is6() {
		level, option = unix.SOL_IPV6, unix.IPV6_MULTICAST_LOOP
	}
	_ = unix.SetsockoptInt(socket.fd, level, option, on) // cannot fail on a UDP socket
}

// awaitRoom waits a moment for the socket's buffer or the interface's queue.
func (s *sender) awaitRoom(errno unix.Errno, socket *socket, path *send.Path) error {
	if s.watchdog.Stuck() > send.Patience {
		s.watchdog.Moved()
		return send.AsOutage(fmt.Errorf("send to %s: the kernel has taken nothing for %v: %w (is the link down, or its queue too small for these packets?)",
			path.Dst, send.Patience, errno))
	}
	// Only a full buffer can be waited for. A full queue tells nobody when it empties.
	// The call is raw for the sake of real-time threads: see pace.RawNap.
	file, timeout := unix.PollFd{Fd: int32(socket.fd), Events: unix.POLLOUT}, unix.Timespec{Nsec: 1e6}
	if errno != unix.EAGAIN {
		file.Events, timeout.Nsec = 0, 20e3
	}
	_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&file)), 1, uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
	if file.Revents&unix.POLLERR != 0 {
		s.drainReports(socket)
	}
	return nil
}

// drainReports empties the socket's error queue, and says whether it held an ICMP error.
func (s *sender) drainReports(socket *socket) (icmp bool) {
	for r := &s.report; ; {
		r.cause = unix.SockExtendedErr{}
		r.header = unix.Msghdr{Control: (*byte)(unsafe.Pointer(&r.control)), Controllen: uint64(unsafe.Sizeof(*r) - unsafe.Sizeof(r.header))}
		if _, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, uintptr(socket.fd), uintptr(unsafe.Pointer(&r.header)), unix.MSG_ERRQUEUE); errno != 0 {
			return icmp
		}
		if r.cause.Origin != unix.SO_EE_ORIGIN_ICMP && r.cause.Origin != unix.SO_EE_ORIGIN_ICMP6 {
			continue
		}
		icmp = true
		switch unix.Errno(r.cause.Errno) {
		case unix.ECONNREFUSED:
			s.feedback.NothingListens = true
		case unix.EHOSTUNREACH:
			s.feedback.NoNeighbour = true
		}
		if !s.bounced {
			s.bounced = true
			s.backend.notifyOnce("icmp", bounceNotice(unix.Errno(r.cause.Errno)))
		}
	}
}

func bounceNotice(cause unix.Errno) string {
	if cause == unix.ECONNREFUSED {
		return "a destination answers that nothing listens on its port; sending on"
	}
	return fmt.Sprintf("the network reports that packets do not arrive (%v); sending on", cause)
}
