package socket

import (
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

// A packet counts against its socket's buffer until the card has sent it, so the buffer limits
// the interface's queue. Too small a one starves the card. Too large a one loses packets: fq_codel
// drops them, without an error, once they have waited over 5 ms for 100 ms on end. The speed that a link
// claims is no guide, as pause frames or other traffic lower it. So a buffer starts at its smallest,
// and each time that it fills, it is sized by how fast it drains.

const (
	// queueTime is how much of the link's time a buffer should hold.
	queueTime = 2 * time.Millisecond
	// Sizes are in bytes of kernel memory, which is twice what SO_SNDBUF is given.
	smallestBuffer, largestBuffer = 4608, 8 << 20
	// mostGrowth limits the harm of one measurement that is too short to be true.
	mostGrowth = 4
	// slowestReport allows for drivers that tell only every 5 ms what they have sent.
	slowestReport = 8 * time.Millisecond
)

// A buffer is what a sender knows of a socket's send buffer.
type buffer struct {
	size  int
	least int // room for the fragments of one datagram
	most  int // lowered for the rest of a run, once a full queue has done harm

	fullAt     time.Time     // zero unless the sender waits for it to drain
	fullQueued int           // bytes in it at that time
	seenFull   time.Duration // after that time, when it last had no room
}

// nextSize is for a full buffer in which, after that time, so many bytes are still queued.
func (b *buffer) nextSize(queued int, took time.Duration) int {
	measured := float64(b.fullQueued-queued) * float64(queueTime) / float64(max(took, 1))
	size := int(min(measured, mostGrowth*float64(b.fullQueued)))
	switch {
	case queued > 0:
		return max(size, smallestBuffer)
	case b.seenFull < slowestReport: // the link ran dry, perhaps long before the driver said so or this thread woke
		return max(size, 2*b.size)
	}
	return b.size // the link is so slow that the buffer holds only one message
}

// resize sets as much of that size as the limits allow.
func (s *socket) resize(size int) {
	size = max(min(size, s.most), s.least)
	if size == s.size {
		return
	}
	s.size = size
	if setOption(s.fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, size/2) != 0 { // it needs CAP_NET_ADMIN
		_ = setOption(s.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, size/2)
	}
}

// resetBuffer readies a socket for a run. A size that was measured stays.
func (b *Backend) resetBuffer(s *socket) {
	s.most, s.fullAt = largestBuffer, time.Time{}
	if fixed := 2 * b.options.BufferSize; fixed != 0 {
		s.most = fixed
		s.resize(fixed)
	} else {
		s.resize(max(s.size, smallestBuffer))
	}
}

// checkBufferSize tells the user if the kernel has granted less than was asked for.
func (b *Backend) checkBufferSize(fd int) {
	// The kernel stops one byte short of 1 GiB.
	if got, want := grantedBuffer(fd)/2, b.options.BufferSize; got < want-1 {
		b.notifyOnce("buffer", fmt.Sprintf("the send buffer is %s, not %s: raise the limit with `sysctl -w net.core.wmem_max=%d`",
			units.Size(int64(got)), units.Size(int64(want)), want))
	}
}

func grantedBuffer(fd int) int {
	size, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF) // cannot fail on a socket
	return size
}

// queued is the kernel memory of the socket's packets that have not left yet.
func (s *socket) queued() int {
	var bytes int32
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(s.fd), unix.SIOCOUTQ, uintptr(unsafe.Pointer(&bytes)))
	return int(bytes)
}

// setOption is raw for the sake of real-time threads: see pace.RawNap.
func setOption(fd, level, name, value int) unix.Errno {
	word := int32(value)
	_, _, errno := unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), uintptr(level), uintptr(name),
		uintptr(unsafe.Pointer(&word)), unsafe.Sizeof(word), 0)
	return errno
}

// Queued is the kernel memory of all packets that the senders have handed over, and that have
// not left yet. The senders must be idle.
func (b *Backend) Queued() (bytes int) {
	for _, socket := range b.sockets() {
		bytes += socket.queued()
	}
	return bytes
}
