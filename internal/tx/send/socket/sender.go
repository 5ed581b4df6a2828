package socket

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/mmsg"
	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

const (
	maxMessages = 64   // in one system call
	maxVectors  = 2048 // over all its messages

	// MaxSegments is how many datagrams a GSO buffer may hold. More give EINVAL.
	MaxSegments         = 128
	maxSegmentsBefore69 = 64 // before Linux 6.9
	// A GSO buffer with more bytes gives EMSGSIZE.
	maxGSOBytes = 65507
)

// A message is what a header points to, and what it stands for.
type message struct {
	socket  *socket
	path    *send.Path
	to      unix.RawSockaddrInet6
	control unix.Cmsghdr
	segment uint16 // the control message's data
	_       [6]byte
	extent
}

// An extent measures a message. Its pieces, the parts that lie in one page each, count only if it is spliced.
type extent struct{ packets, bytes, pieces int }

type sender struct {
	backend *Backend
	sockets []*socket // by Backend.slot; nil where there is none yet
	// sendmmsg is the system call, which tests replace to make it fail.
	sendmmsg  func(fd int, headers []mmsg.Header) (int, unix.Errno)
	splicer   *splicer // nil if every payload is copied
	completed send.Totals

	segments   int  // the most that a message may have
	largestGSO int  // the largest payload that may be a segment
	shaped     bool // it has adapted to a queue that limits the rate
	trouble

	headers  [maxMessages]mmsg.Header
	messages [maxMessages]message
	vectors  [maxVectors]unix.Iovec
}

func newSender(backend *Backend) *sender {
	s := &sender{backend: backend, sendmmsg: sendmmsg, segments: MaxSegments, largestGSO: maxGSOBytes / 2}
	if backend.options.NoGSO {
		s.largestGSO = 0
	}
	for i := range s.messages {
		control := &s.messages[i].control
		control.Level, control.Type = unix.SOL_UDP, unix.UDP_SEGMENT
		control.SetLen(unix.CmsgLen(2))
	}
	return s
}

// sendmmsg does not tell Go's scheduler, which would hand the thread's work to
// others and have to get it back. That is safe, since the socket never blocks.
func sendmmsg(fd int, headers []mmsg.Header) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDMMSG, uintptr(fd), uintptr(unsafe.Pointer(&headers[0])), uintptr(len(headers)), 0, 0, 0)
	return int(n), errno
}

func (s *sender) socketFor(path *send.Path, index uint32) (_ *socket, err error) {
	place := s.backend.slot(path, index)
	for place >= len(s.sockets) {
		s.sockets = append(s.sockets, nil)
	}
	slot := &s.sockets[place]
	if *slot == nil {
		*slot, err = s.backend.open(path, 0)
	}
	return *slot, err
}

// Send implements send.Sender.
func (s *sender) Send(batch []*slab.Packet) (int, error) {
	path := s.backend.options.Paths.At(batch[0].Path)
	socket, err := s.socketFor(path, batch[0].Path)
	if err != nil {
		return 0, err
	}
	switch {
	case !socket.fullAt.IsZero():
		return 0, s.awaitBuffer(socket, path)
	case !s.retryAt.IsZero() && !s.mayRetry(socket):
		return 0, s.awaitQueue(socket, path)
	case !s.shaped && s.backend.shaped.Load():
		s.shaped, s.singly, s.largestGSO = true, true, 0
	}
	socket.makeRoomFor(int(batch[0].Size))
	if s.refusal != 0 {
		batch = batch[:1] // to learn whether it was GSO that the kernel refused
	}
	if s.splicer != nil && s.splicer.heads != nil {
		if errno := s.splicer.heads.makeRoom(); errno != 0 {
			s.stopSplicing(errno)
		}
	}
	count, spliced := s.compose(batch, socket)
	if s.singly {
		count = 1
	}
	var sent int
	var errno unix.Errno
	if spliced {
		sent, errno = s.spliceMessages(count)
	} else {
		sent, errno = s.copyMessages(socket, s.headers[:count])
	}
	s.settleShortCall(errno)
	if errno != 0 {
		return 0, s.failed(errno, socket, path, int(batch[0].Size))
	}
	if sent < count {
		s.stoppedAt = s.messages[sent].path
	}
	taken := 0
	for i := range s.messages[:sent] {
		message := &s.messages[i]
		taken += message.packets
		s.completed.Bytes += uint64(message.bytes)
		if message.path.Kind != route.Local {
			s.feedback.Outbound += uint64(message.packets)
		}
	}
	s.completed.Packets += uint64(taken)
	s.succeeded(socket, path, int(batch[0].Size))
	return taken, nil
}

// copyMessages sends messages that are not spliced.
func (s *sender) copyMessages(socket *socket, headers []mmsg.Header) (int, unix.Errno) {
	if errno := socket.setSegment(0); errno != 0 {
		return -1, errno
	}
	return s.sendmmsg(socket.fd, headers)
}

func (s *socket) setSegment(size uint16) unix.Errno {
	if size == s.segment {
		return 0
	}
	errno := setOption(s.fd, unix.SOL_UDP, unix.UDP_SEGMENT, int(size))
	if errno == 0 {
		s.segment = size
	}
	return errno
}

// compose makes messages from as much of the front of batch as one call can take. Either all of
// them are to be spliced, or none. The first is for that socket, and so are the others unless they are spliced.
func (s *sender) compose(batch []*slab.Packet, socket *socket) (count int, spliced bool) {
	pieces := 0
	for vectors := s.vectors[:]; len(batch) > 0 && count < maxMessages && len(vectors) >= 2*MaxSegments; count++ {
		header, message := &s.headers[count].Msghdr, &s.messages[count]
		header.Name, header.Namelen = nil, 0
		path := s.backend.options.Paths.At(batch[0].Path)
		message.socket, message.path = socket, path
		if s.backend.socketPerPath {
			message.socket = s.sockets[batch[0].Path]
			if message.socket != socket && !spliced {
				break
			}
		} else if !socket.connected {
			if class(path) != socket.class {
				break
			}
			header.Name, header.Namelen = (*byte)(unsafe.Pointer(&message.to)), putSockaddr(&message.to, path)
		}
		message.packets, message.bytes = s.mergeable(batch)
		front := s.spliceable(batch[:message.packets], path)
		pieces += front.pieces
		if count > 0 && spliced != (front.packets > 0) || pieces > pipePieces {
			break
		}
		spliced = front.packets > 0
		var heads *headArena
		if spliced {
			message.extent, heads = front, s.splicer.heads
		}
		used := gather(vectors, batch[:message.packets], heads)
		header.Iov, header.Iovlen = &vectors[0], uint64(used)
		header.Control, header.Controllen = nil, 0
		if message.packets > 1 || spliced { // without a segment size, the kernel would read a spliced payload for its checksum
			message.segment = batch[0].Size
			header.Control, header.Controllen = (*byte)(unsafe.Pointer(&message.control)), uint64(unix.CmsgSpace(2))
		}
		batch, vectors = batch[message.packets:], vectors[used:]
	}
	return count, spliced
}

// mergeable measures the front of batch that can be one message. Segments share
// a destination and a size; the last may be shorter, but none may be empty.
func (s *sender) mergeable(batch []*slab.Packet) (packets, bytes int) {
	first := batch[0]
	size := int(first.Size)
	if size == 0 || size > s.largestGSO {
		return 1, size
	}
	for _, p := range batch[:min(len(batch), s.segments)] {
		if p.Path != first.Path || p.Size > first.Size || p.Size == 0 || bytes+int(p.Size) > maxGSOBytes {
			break
		}
		packets, bytes = packets+1, bytes+int(p.Size)
		if p.Size < first.Size {
			break
		}
	}
	return packets, bytes
}

// gather describes the payloads with one vector for each run of them that touch, and for each
// body. If there is an arena, the heads of packets with bodies are copied into it.
func gather(vectors []unix.Iovec, packets []*slab.Packet, heads *headArena) (used int) {
	var end uintptr
	for _, p := range packets {
		if p.BodySize > 0 {
			vectors[used] = unix.Iovec{Base: p.Data(), Len: uint64(p.Size - p.BodySize)}
			if heads != nil {
				vectors[used].Base = heads.add(p.Head())
			}
			vectors[used+1] = unix.Iovec{Base: &p.Body()[0], Len: uint64(p.BodySize)}
			used, end = used+2, 0
			continue
		}
		start := uintptr(unsafe.Pointer(p.Data()))
		if start != end {
			vectors[used] = unix.Iovec{Base: p.Data()}
			used++
		}
		vectors[used-1].Len += uint64(p.Size)
		end = start + uintptr(p.Size)
	}
	return used
}

// Poll implements send.Sender. What the kernel has taken, it has copied, or else it is constant.
// Backend.Queued tells whether it has left.
func (*sender) Poll() (bool, error) { return true, nil }

// Completed implements send.Sender.
func (s *sender) Completed() send.Totals { return s.completed }
