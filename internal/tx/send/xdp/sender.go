package xdp

import (
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// A ring is shared with the kernel. Its counters run freely, and wrap.
type ring[Entry unix.XDPDesc | uint64] struct {
	memory                    []byte
	producer, consumer, flags *atomic.Uint32
	entries                   *[ringSize]Entry
}

func (r *ring[Entry]) open(fd int, page int64, at unix.XDPRingOffset) (err error) {
	size := int(at.Desc) + int(unsafe.Sizeof(*r.entries))
	if r.memory, err = unix.Mmap(fd, page, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE); err != nil {
		return err
	}
	word := func(offset uint64) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&r.memory[offset])) }
	r.producer, r.consumer, r.flags = word(at.Producer), word(at.Consumer), word(at.Flags)
	r.entries = (*[ringSize]Entry)(unsafe.Pointer(&r.memory[at.Desc]))
	return nil
}

func (r *ring[Entry]) close() error {
	if r.memory == nil {
		return nil
	}
	return unix.Munmap(r.memory)
}

type sender struct {
	fd         int
	name       string // of the interface
	umem       uintptr
	zeroCopy   bool
	tx         ring[unix.XDPDesc]
	done, fill ring[uint64]

	// Descriptors put in tx, and seen in done.
	submitted, reaped uint32
	posted, completed send.Totals
	// For a count of descriptors, modulo the length: the whole frames among them.
	totalsUpTo [2 * ringSize]send.Totals
	watchdog   send.Watchdog
}

// Send implements send.Sender.
func (s *sender) Send(batch []*slab.Packet) (taken int, err error) {
	before := s.submitted
	for taken < len(batch) && s.submit(batch[taken]) {
		taken++
	}
	s.tx.producer.Store(s.submitted)
	return taken, s.push(int(s.submitted-before)/defaultBudget + 1)
}

// submit describes a frame, cut at each chunk's end, if the ring has room.
func (s *sender) submit(p *slab.Packet) bool {
	frame := p.Front() // this layout has no bodies
	start := uint64(uintptr(unsafe.Pointer(&frame[0])) - s.umem)
	end := start + uint64(len(frame))
	if s.submitted-s.reaped+uint32((end-1)/chunk-start/chunk) >= ringSize {
		return false
	}
	for start < end {
		part := unix.XDPDesc{Addr: start, Len: uint32(min(end-start, chunk-start%chunk)), Options: unix.XDP_PKT_CONTD}
		start += uint64(part.Len)
		if start == end {
			part.Options = 0
			s.posted = s.posted.Plus(send.Totals{Packets: 1, Bytes: uint64(p.Size)})
		}
		s.tx.entries[s.submitted%ringSize] = part
		s.submitted++
		s.totalsUpTo[s.submitted%(2*ringSize)] = s.posted
	}
	return true
}

// push makes the kernel send, in up to that many calls, and collects completions.
func (s *sender) push(calls int) error {
	errno := unix.EAGAIN // in copy mode: there is more to send
	for ; calls > 0 && errno == unix.EAGAIN && s.needsWakeUp(); calls-- {
		_, _, errno = unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), 0, 0, unix.MSG_DONTWAIT, 0, 0)
	}
	moved := s.reap()
	switch {
	case errno == unix.EBUSY && !s.zeroCopy:
		return s.dropped()
	case errno != 0 && errno != unix.EAGAIN && errno != unix.EBUSY && errno != unix.ENOBUFS && errno != unix.EINTR:
		return fmt.Errorf("send through AF_XDP on %s: %w", s.name, errno)
	case moved:
		s.watchdog.Moved()
	case s.watchdog.Stuck() > send.Patience:
		return fmt.Errorf("no send has completed for %v on %s: look for pause frames, or errors in dmesg", send.Patience, s.name)
	}
	return nil
}

func (s *sender) needsWakeUp() bool {
	return !s.zeroCopy || s.tx.flags.Load()&unix.XDP_RING_NEED_WAKEUP != 0
}

func (s *sender) reap() (moved bool) {
	produced := s.done.producer.Load()
	if produced == s.reaped {
		return false
	}
	s.reaped, s.completed = produced, s.totalsUpTo[produced%(2*ringSize)]
	s.done.consumer.Store(produced)
	return true
}

// dropped ends a run in which the interface refused a frame. A full queue is no
// refusal, so the link is at fault. The kernel completes that frame like any
// other, and took none after it.
func (s *sender) dropped() error {
	pace.Nap(int64(20 * time.Millisecond)) // for the frames before it
	s.reap()
	all := s.completed.Packets
	for back := uint32(1); all > 0 && s.completed.Packets == all; back++ {
		s.completed = s.totalsUpTo[(s.reaped-back)%(2*ringSize)]
	}
	return fmt.Errorf("%s dropped a frame: check its carrier, and the MTU at both ends", s.name)
}

// Poll implements send.Sender.
func (s *sender) Poll() (bool, error) {
	if s.submitted == s.reaped {
		return true, nil
	}
	err := s.push(1)
	return s.submitted == s.reaped, err
}

// Completed implements send.Sender.
func (s *sender) Completed() send.Totals { return s.completed }
