package socket

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/tx/send"
)

// trouble is what a sender remembers between a failed call and its retry.
type trouble struct {
	refusal   unix.Errno // with which a GSO message failed; its first packet is tried alone
	suspect   bool       // the last call failed for no known reason
	stoppedAt *send.Path // of the first message that the last call left unsent, if it sent others
	feedback  Feedback
	report    errorReport

	backOff
	watchdog   send.Watchdog
	lastQueued int // bytes, when it last looked

	singly  bool // each call has one message, and so tells why that was refused
	loopOff bool // this host's members get no copy of the next multicast
}

// failed handles a call that sent nothing, and began with a payload of that size. It
// returns nil if a retry may work.
func (s *sender) failed(errno unix.Errno, socket *socket, path *send.Path, size int) error {
	switch errno {
	case unix.EINTR:
		return nil
	case unix.ENOBUFS:
		s.noteRetry(path, path.Kind == route.Broadcast)
		return s.queueRefused(socket, path, size)
	case unix.EAGAIN:
		return s.bufferIsFull(socket, path)
	case unix.ENOMEM:
		return s.awaitQueue(socket, path)
	}
	// The ICMP error that an earlier packet drew makes a later send fail, and
	// may reach the socket just after its report. So only a repeated failure
	// without a report is this message's own.
	if s.drainReports(socket) {
		s.suspect = false
		return nil
	}
	s.suspect = !s.suspect
	if s.suspect {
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
