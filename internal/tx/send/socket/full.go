package socket

import (
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/tx/send"
)

// A sender that is faster than its link meets a full buffer (EAGAIN), which can be waited for, or
// a full queue (ENOBUFS), which counts a drop and tells nobody when it has room again.

const (
	bufferWait = time.Millisecond
	queueWait  = 20 * time.Microsecond
)

// A backOff keeps a sender from an early retry after a refusal that did harm.
type backOff struct {
	retryAt time.Time     // zero unless it waits
	pause   time.Duration // doubles while the refusals go on
}

// makeRoomFor readies a socket for payloads of that size. The kernel refuses a datagram whose
// fragments would take what is queued to over twice the buffer.
func (s *socket) makeRoomFor(size int) {
	if least := size * 5 / 2; least > s.least {
		s.least = least
		s.resize(s.size)
	}
}

// bufferIsFull begins to time how fast the buffer drains.
func (s *sender) bufferIsFull(socket *socket, path *send.Path) error {
	switch options := &s.backend.options; {
	case options.BufferSize != 0:
	case s.backend.hopIsSilent.Load():
		socket.resize(largestBuffer)
	case path.Kind == route.Broadcast && s.shaped: // a larger buffer could overfill the queue: see queueRefused
	default:
		socket.fullAt, socket.fullQueued, socket.seenFull = time.Now(), socket.queued(), 0
	}
	return s.awaitBuffer(socket, path)
}

// awaitBuffer waits a moment for the buffer to be half empty, and sizes it anew once it is.
func (s *sender) awaitBuffer(socket *socket, path *send.Path) error {
	hasRoom := s.wait(socket, unix.POLLOUT, bufferWait)
	switch {
	case socket.fullAt.IsZero():
	case hasRoom:
		socket.resize(socket.nextSize(socket.queued(), time.Since(socket.fullAt)))
		socket.fullAt = time.Time{}
	case s.backend.hopIsSilent.Load():
		socket.fullAt = time.Time{}
	default:
		socket.seenFull = time.Since(socket.fullAt)
		s.noteProgress(socket)
	}
	return s.checkPatience(unix.EAGAIN, path)
}

// queueRefused follows a message, with payloads of that size, for which the kernel had no room.
func (s *sender) queueRefused(socket *socket, path *send.Path, size int) error {
	// Other fragments have left for nothing, and this host gets a copy of a broadcast at each try.
	if path.Fragments(size) || path.Kind == route.Broadcast {
		s.keepQueueShort(socket)
	}
	// This host's members have had their copy of a multicast, so the retry must give them none.
	if path.Kind == route.Multicast && !s.loopOff {
		s.singly, s.loopOff = true, true
		setLoop(socket, path, 0)
	}
	return s.awaitQueue(socket, path)
}

// keepQueueShort makes another refusal unlikely.
func (s *sender) keepQueueShort(socket *socket) {
	const shortest, longest = 100 * time.Microsecond, 100 * time.Millisecond
	if queued := socket.queued(); queued > 0 {
		socket.most = min(socket.most, queued/2)
		socket.resize(socket.size)
	}
	s.pause = min(max(2*s.pause, shortest), longest)
	s.retryAt = time.Now().Add(s.pause)
}

// mayRetry reports whether the pause is over, and the socket's own packets have left the queue.
func (s *sender) mayRetry(socket *socket) bool {
	if s.noteProgress(socket) > 0 || time.Now().Before(s.retryAt) {
		return false
	}
	s.retryAt = time.Time{}
	return true
}

func (s *sender) awaitQueue(socket *socket, path *send.Path) error {
	s.wait(socket, 0, queueWait)
	return s.checkPatience(unix.ENOBUFS, path)
}

// noteProgress tells the watchdog if the socket has less queued than at the last look.
func (s *sender) noteProgress(socket *socket) (queued int) {
	queued = socket.queued()
	if queued < s.lastQueued {
		s.watchdog.Moved()
	}
	s.lastQueued = queued
	return queued
}

func (s *sender) checkPatience(errno unix.Errno, path *send.Path) error {
	if s.watchdog.Stuck() <= send.Patience {
		return nil
	}
	s.watchdog.Moved()
	return send.AsOutage(fmt.Errorf("send to %s: the kernel has taken nothing for %v: %w "+
		"(is the link down, or its queue too small for these packets?)", path.Dst, send.Patience, errno))
}

// wait reports whether one of the events came in time. The call is raw for the sake of
// real-time threads: see pace.RawNap.
func (s *sender) wait(socket *socket, events int16, limit time.Duration) bool {
	file, timeout := unix.PollFd{Fd: int32(socket.fd), Events: events}, unix.NsecToTimespec(int64(limit))
	began := time.Now()
	_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&file)), 1, uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
	waited := time.Since(began)
	if stillFull := events != 0 && file.Revents&events == 0; !stillFull {
		waited = min(waited, 2*bufferWait) // any more may be a stall
	}
	s.feedback.LinkWait += waited
	if file.Revents&unix.POLLERR != 0 {
		s.drainReports(socket)
	}
	return file.Revents&events != 0
}

func setLoop(socket *socket, path *send.Path, on int) {
	level, option := unix.SOL_IP, unix.IP_MULTICAST_LOOP
	if path.Dst.Addr().Is6() {
		level, option = unix.SOL_IPV6, unix.IPV6_MULTICAST_LOOP
	}
	_ = setOption(socket.fd, level, option, on) // cannot fail on a UDP socket
}
