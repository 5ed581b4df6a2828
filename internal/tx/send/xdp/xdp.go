// Package xdp sends prebuilt frames through AF_XDP sockets. The slabs are the
// sockets' shared memory (UMEM), so a driver with zero-copy reads them in place.
package xdp

import (
	"errors"
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

const (
	// chunk is the unit of the UMEM. A descriptor that crosses one is invalid, so
	// a longer frame takes several (multi-buffer, from Linux 6.6 on).
	chunk = 4096
	// ringSize is the number of descriptors in flight.
	ringSize = 2048
	// spareChunks fill a receive queue of the usual size, for each socket.
	spareChunks = 1024

	// maxTxBudget is XDP_MAX_TX_SKB_BUDGET (Linux 6.17): the descriptors that copy
	// mode sends in one call, which are else defaultBudget.
	maxTxBudget   = 9
	defaultBudget = 32
	// releaseTime is how long the kernel may need to free the queue of a closed socket.
	releaseTime = 2 * time.Second
)

// Layout keeps frames within chunks where they fit.
var Layout = slab.Layout{MinFrame: frame.MinLength, Boundary: chunk}

// SpareBytes is the memory that the sockets need for receiving. In zero-copy mode
// the driver receives into the socket's memory on its queue, and then copies what
// is not for the socket to the kernel. With no chunks it would drop all of it.
func SpareBytes(threads int) int { return threads * spareChunks * chunk }

// Options configure the sockets.
type Options struct {
	Interface *route.Interface
	// Memory starts on a page, and has every frame. Its first Empty bytes hold nothing,
	// and are at least SpareBytes(Threads).
	Memory       []byte
	Empty        int
	LargestFrame int // bytes
	Threads      int // thread i takes the interface's queue i
}

// Backend implements send.Backend.
type Backend struct {
	options Options
	senders []*sender
}

// Probe reports whether this process may open AF_XDP sockets.
func Probe() error {
	fd, err := newSocket()
	if err == nil {
		_ = unix.Close(fd)
	}
	return err
}

func newSocket() (int, error) {
	switch fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0); {
	case errors.Is(err, unix.EPERM):
		return -1, fmt.Errorf("open an AF_XDP socket: %w (needs CAP_NET_RAW: run `setcap cap_net_raw+ep` on udpreplay)", err)
	case err != nil:
		return -1, fmt.Errorf("open an AF_XDP socket: %w (needs a kernel with CONFIG_XDP_SOCKETS)", err)
	default:
		return fd, nil
	}
}

// Open binds a socket for each thread.
func Open(options Options) (*Backend, error) {
	if !options.Interface.NativeXDP { // copy mode receives as ever, so the spare chunks need not be pinned
		options.Memory = options.Memory[options.Empty:]
	}
	b := &Backend{options: options}
	for queue := range options.Threads {
		fd, err := newSocket()
		if err == nil {
			s := &sender{fd: fd, name: options.Interface.Name, umem: uintptr(unsafe.Pointer(unsafe.SliceData(options.Memory)))}
			b.senders = append(b.senders, s)
			err = b.setUp(s, queue)
		}
		if err != nil {
			return nil, errors.Join(err, b.Close())
		}
	}
	return b, nil
}

func (b *Backend) setUp(s *sender, queue int) error {
	page := unix.Getpagesize()
	umem := unix.XDPUmemReg{Addr: uint64(s.umem), Len: uint64((len(b.options.Memory) + page - 1) / page * page), Size: chunk}
	if err := setsockopt(s.fd, unix.XDP_UMEM_REG, &umem); err != nil {
		return fmt.Errorf("register %d MiB for AF_XDP: %w (each thread's share counts against the memlock limit: "+
			"raise `ulimit -l`, or lower --memory)",
			(umem.Len+1<<20-1)>>20, err)
	}
	var offsets unix.XDPMmapOffsets
	err := errors.Join(
		unix.SetsockoptInt(s.fd, unix.SOL_XDP, unix.XDP_UMEM_FILL_RING, ringSize),
		unix.SetsockoptInt(s.fd, unix.SOL_XDP, unix.XDP_UMEM_COMPLETION_RING, ringSize),
		unix.SetsockoptInt(s.fd, unix.SOL_XDP, unix.XDP_TX_RING, ringSize),
		getsockopt(s.fd, unix.XDP_MMAP_OFFSETS, &offsets))
	if err == nil {
		err = errors.Join(
			s.tx.open(s.fd, unix.XDP_PGOFF_TX_RING, offsets.Tx),
			s.done.open(s.fd, unix.XDP_UMEM_PGOFF_COMPLETION_RING, offsets.Cr),
			s.fill.open(s.fd, unix.XDP_UMEM_PGOFF_FILL_RING, offsets.Fr))
	}
	if err != nil {
		return fmt.Errorf("make AF_XDP rings: %w", err)
	}
	if b.options.Interface.NativeXDP {
		for i := range spareChunks {
			s.fill.entries[i] = uint64(SpareBytes(queue) + i*chunk)
		}
		s.fill.producer.Store(spareChunks)
	}
	if err := b.bind(s.fd, queue); err != nil {
		return err
	}
	var flags uint32
	s.zeroCopy = getsockopt(s.fd, unix.XDP_OPTIONS, &flags) == nil && flags&unix.XDP_OPTIONS_ZEROCOPY != 0
	_ = unix.SetsockoptInt(s.fd, unix.SOL_XDP, maxTxBudget, ringSize) // older kernels take more calls
	return nil
}

// bind lets the kernel choose between zero-copy and copy mode, where the driver
// runs an XDP program. Without one, drivers such as mlx5 and ice accept zero-copy
// but make no queues for it, and nothing could be sent.
func (b *Backend) bind(fd, queue int) error {
	name := b.options.Interface.Name
	address := &unix.SockaddrXDP{Flags: unix.XDP_USE_NEED_WAKEUP, Ifindex: uint32(b.options.Interface.Index), QueueID: uint32(queue)}
	if !b.options.Interface.NativeXDP {
		address.Flags |= unix.XDP_COPY
	}
	if b.options.LargestFrame > chunk {
		address.Flags |= unix.XDP_USE_SG
	}
	deadline := time.Now().Add(releaseTime)
	err := unix.Bind(fd, address)
	for errors.Is(err, unix.EBUSY) && time.Now().Before(deadline) {
		time.Sleep(5 * time.Millisecond)
		err = unix.Bind(fd, address)
	}
	var fix string
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EBUSY):
		fix = " (another AF_XDP socket has it)"
	case errors.Is(err, unix.EINVAL) && queue > 0:
		fix = fmt.Sprintf(" (each thread needs a queue: lower --threads, or see `ethtool -l %s`)", name)
	case errors.Is(err, unix.EINVAL) && address.Flags&unix.XDP_USE_SG != 0:
		fix = fmt.Sprintf(" (frames over %d bytes need multi-buffer AF_XDP, which came with Linux 6.6: use --mode socket)", chunk)
	}
	return fmt.Errorf("bind AF_XDP to queue %d of %s: %w%s", queue, name, err, fix)
}

func setsockopt[T any](fd, name int, value *T) error {
	return unix.SetsockoptString(fd, unix.SOL_XDP, name, unsafe.String((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value)))
}

func getsockopt[T any](fd, name int, value *T) error {
	size := uint32(unsafe.Sizeof(*value))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_XDP, uintptr(name), uintptr(unsafe.Pointer(value)),
		uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// Attach implements send.Backend. All slabs were registered at once.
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
	mode := "copy mode"
	if b.senders[0].zeroCopy {
		mode = "zero-copy mode"
	} else if !b.options.Interface.NativeXDP {
		mode += " (zero-copy needs an XDP program in the driver, and most refuse it at a jumbo MTU)"
	}
	return fmt.Sprintf("AF_XDP on %s in %s", b.options.Interface.Name, mode)
}

// Close implements send.Backend. The kernel keeps the pages pinned for as long
// as a driver may read them.
func (b *Backend) Close() (err error) {
	for _, s := range b.senders {
		err = errors.Join(err, s.tx.close(), s.done.close(), s.fill.close(), unix.Close(s.fd))
	}
	b.senders = nil
	return err
}
