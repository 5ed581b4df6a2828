package socket

import (
	"cmp"
	"fmt"
	"math/bits"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// A spliced message is not copied: vmsplice puts references to its pages into a pipe, and
// splice hands those to the socket. Nothing tells when the kernel is done with them, so only
// Options.Constant, and copies of heads in a headArena, are sent that way.

const (
	// maxSplicedPieces is how many pages, or parts of pages, one splice sends in one go.
	maxSplicedPieces = 16
	// pipePieces is how many of them are put into the pipe at once.
	pipePieces = 128
	// splicerFiles is how many files a splicer holds open.
	splicerFiles = 3
	// Smaller payloads, and smaller messages, are cheaper to copy. Both are in bytes.
	minSplicedPayload, minSplicedMessage = 1024, 4096
)

var pageSize = uintptr(os.Getpagesize())

// HaveSplice reports whether the kernel sends a spliced buffer as one message. Before
// Linux 6.5 it appends page by page, so an error can come halfway through.
func HaveSplice() bool {
	var name unix.Utsname
	_ = unix.Uname(&name) // it fails only for a bad pointer
	return releaseHasSplice(unix.ByteSliceToString(name.Release[:]))
}

func releaseHasSplice(release string) bool {
	var major, minor int
	_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor) // what is missing counts as 0
	return major > 6 || major == 6 && minor >= 5
}

// A splicer is one sender's pipe. It is empty between calls of Send.
type splicer struct {
	from, to   int        // its ends
	null       int        // /dev/null, into which it is emptied
	start, end uintptr    // of the memory that may be spliced
	heads      *headArena // nil unless heads change
	// splice is the system call, which tests replace to make it fail.
	splice func(pipe, to, bytes int) unix.Errno
}

// openSplicer returns nil if the host does not allow it, as some containers do not.
func (b *Backend) openSplicer() *splicer {
	var ends [2]int
	if unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return nil
	}
	b.files = append(b.files, ends[:]...)
	null, err := unix.Open(os.DevNull, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	b.files = append(b.files, null)
	if _, err := unix.FcntlInt(uintptr(ends[1]), unix.F_SETPIPE_SZ, pipePieces*int(pageSize)); err != nil {
		return nil
	}
	first := []unix.Iovec{{Base: &b.options.Constant[0], Len: 1}}
	if _, err := unix.Vmsplice(ends[1], first, unix.SPLICE_F_NONBLOCK); err != nil || splice(ends[0], null, 1) != 0 {
		return nil
	}
	start := uintptr(unsafe.Pointer(first[0].Base))
	p := &splicer{from: ends[0], to: ends[1], null: null, start: start, end: start + uintptr(len(b.options.Constant)), splice: splice}
	if b.options.HeadsChange {
		if p.heads, err = newHeadArena(); err != nil {
			return nil
		}
		b.arenas = append(b.arenas, p.heads)
	}
	return p
}

func splice(pipe, to, bytes int) unix.Errno {
	_, _, errno := syscall.RawSyscall6(unix.SYS_SPLICE, uintptr(pipe), 0, uintptr(to), 0, uintptr(bytes), unix.SPLICE_F_NONBLOCK)
	return errno
}

// spliceable is given the packets that can be one message, and measures the front of them
// that should be spliced. That is nothing if they should be copied.
func (s *sender) spliceable(run []*slab.Packet, path *send.Path) (front extent) {
	size := int(run[0].Size)
	switch {
	case s.splicer == nil || size < minSplicedPayload || size > s.largestGSO || s.refusal != 0:
		return extent{}
	case path.Fragments(size):
		return extent{}
	case path.Source > 0 && s.backend.options.Threads > 1: // another thread's packet would join the open message
		return extent{}
	}
	var previousEnd uintptr
	for _, p := range run {
		start := uintptr(unsafe.Pointer(p.Data()))
		end := start + uintptr(p.Size-p.BodySize)
		pieces := front.pieces + pagesOf(p.Head()) + pagesOf(p.Body())
		switch {
		case s.splicer.heads != nil && p.BodySize == 0: // all of it may change
			pieces = maxSplicedPieces + 1
		case s.splicer.heads != nil:
			pieces = front.pieces + 1 + pagesOf(p.Body())
		case p.BodySize == 0 && start == previousEnd && start&(pageSize-1) != 0: // it continues the piece before
			pieces--
		}
		if start < s.splicer.start || end > s.splicer.end || pieces > maxSplicedPieces {
			break
		}
		front, previousEnd = extent{front.packets + 1, front.bytes + int(p.Size), pieces}, end
	}
	if front.bytes < minSplicedMessage || 2*front.packets < len(run) { // or scattered payloads would need many more messages
		return extent{}
	}
	// Without checksum offload, many kernels sum a lone datagram wrongly if its first piece has an odd length.
	if front.packets == 1 && uintptr(unsafe.Pointer(run[0].Data()))&1 != 0 {
		return extent{}
	}
	return front
}

// pagesOf counts the pages in which some memory lies.
func pagesOf(memory []byte) int {
	if len(memory) == 0 {
		return 0
	}
	start, pageShift := uintptr(unsafe.Pointer(&memory[0])), bits.TrailingZeros(uint(pageSize))
	return int((start+uintptr(len(memory))-1)>>pageShift-start>>pageShift) + 1
}

// spliceMessages is like sendmmsg, for the first count messages.
func (s *sender) spliceMessages(count int) (int, unix.Errno) {
	pipe, vectors, bytes := s.splicer, uint64(0), 0
	for i := range count {
		vectors, bytes = vectors+s.headers[i].Iovlen, bytes+s.messages[i].bytes
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_VMSPLICE, uintptr(pipe.to), uintptr(unsafe.Pointer(&s.vectors)), uintptr(vectors),
		unix.SPLICE_F_NONBLOCK, 0, 0)
	if int(n) != bytes {
		s.stopSplicing(cmp.Or(errno, unix.ENOSPC))
		return s.copyMessages(s.messages[0].socket, s.headers[:1])
	}
	for i := range count {
		switch errno := s.spliceMessage(i); {
		case errno != 0:
			pipe.empty()
			if i == 0 {
				return -1, errno
			}
			return i, 0
		case s.splicer == nil:
			return i + 1, 0
		}
	}
	return count, 0
}

// spliceMessage sends message i, which is at the front of the pipe.
func (s *sender) spliceMessage(i int) unix.Errno {
	socket := s.messages[i].socket
	fd := socket.fd
	segment := s.messages[i].segment
	if s.messages[i].packets == 1 && segment != socket.segment {
		segment = 0 // a lone datagram needs no GSO
	}
	if socket.connected && socket.setSegment(segment) == 0 {
		errno := s.splicer.splice(s.splicer.from, fd, s.messages[i].bytes)
		if errno == 0 || errno == unix.EAGAIN || errno == unix.ENOBUFS {
			return errno
		}
		// That may be an earlier packet's ICMP error. If not, the longer way finds the cause.
		s.drainReports(socket)
	}
	// splice takes no address or segment size, so an empty send with MSG_MORE opens the message.
	opening := s.headers[i].Msghdr
	opening.Iovlen = 0
	if _, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&opening)), unix.MSG_MORE); errno != 0 {
		return errno
	}
	cause := s.splicer.splice(s.splicer.from, fd, s.messages[i].bytes)
	if cause == 0 || cause == unix.ENOBUFS { // or a full queue has refused the message
		return cause
	}
	// If the failure came before the socket, the message is still open, and a plain send
	// completes it. Otherwise the socket has dropped it, and that tells whether splicing was at fault.
	if s.messages[i].packets == 1 {
		s.headers[i].Control, s.headers[i].Controllen = nil, 0
	}
	if _, errno := s.copyMessages(socket, s.headers[i:i+1]); errno != 0 {
		return errno
	}
	s.stopSplicing(cause)
	return 0
}

func (s *sender) stopSplicing(cause unix.Errno) {
	s.splicer.empty()
	s.splicer = nil
	s.backend.notifyOnce("splice", fmt.Sprintf("splicing failed (%v), so the kernel copies the payloads from now on", cause))
}

func (p *splicer) empty() {
	_ = splice(p.from, p.null, pipePieces*int(pageSize)) // it fails only if the pipe is empty
}
