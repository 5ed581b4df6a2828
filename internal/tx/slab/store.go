package slab

import (
	"errors"
	"fmt"
	"math/bits"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// DefaultSize is the size of a slab where memory is plentiful.
	DefaultSize = 64 << 20
	// HugePage is the size of the huge pages that slabs use.
	HugePage = 2 << 20

	anonymous = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	readWrite = unix.PROT_READ | unix.PROT_WRITE
)

var hugeTLB = unix.MAP_HUGETLB | bits.TrailingZeros(HugePage)<<unix.MAP_HUGE_SHIFT

// ErrFull says that a store has given out all its slabs.
var ErrFull = errors.New("no slab is left")

// A Store cuts slabs from one reserved range of addresses, because AF_XDP can
// register only a single range. Memory is taken as slabs are filled.
type Store struct {
	reserved []byte
	aligned  []byte // the part of reserved that starts on a huge page
	used     int    // bytes of aligned that are given out
	layout   Layout
	slabs    []*Slab
}

// SizeFor is the slab size for a budget of memory: small enough that a stream
// can cycle through several, and large enough for any frame.
func SizeFor(budget int64) int {
	const smallest = 256 << 10
	return int(min(max(int64(1)<<bits.Len64(uint64(budget/16)), smallest), DefaultSize))
}

// NewStore reserves addresses for size bytes of slabs.
func NewStore(size int, layout Layout) (*Store, error) {
	reserved, err := unix.Mmap(-1, 0, size+HugePage, unix.PROT_NONE, anonymous|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("reserve %d MiB of addresses: %w", size>>20, err)
	}
	skip := int(-uintptr(unsafe.Pointer(&reserved[0])) & (HugePage - 1))
	return &Store{reserved: reserved, aligned: reserved[skip:][:size], layout: layout}, nil
}

// Grow adds an empty slab, on huge pages where they can be had. Its size is a
// multiple of the page size.
func (s *Store) Grow(size int) (*Slab, error) {
	if s.used+size > len(s.aligned) {
		return nil, ErrFull
	}
	memory := s.aligned[s.used:][:size:size]
	if (s.used|size)%HugePage != 0 || !mapHugePages(memory) {
		if err := mapOver(memory, 0); err != nil {
			return nil, fmt.Errorf("map a slab of %d MiB: %w", size>>20, err)
		}
		_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // the kernel may lack transparent huge pages
	}
	// A child process, such as a sweep's counter command, must not make these
	// pages copy-on-write under the NIC.
	_ = unix.Madvise(memory, unix.MADV_DONTFORK)
	slab := &Slab{memory: memory, layout: s.layout, stride: entrySize + s.layout.Opaque}
	s.slabs, s.used = append(s.slabs, slab), s.used+size
	return slab, nil
}

// mapHugePages reports whether memory now lies on pages of the host's pool.
func mapHugePages(memory []byte) bool {
	// The trial comes first, since a MAP_FIXED that fails may leave a hole in the reservation for another thread to take.
	trial, err := unix.Mmap(-1, 0, len(memory), readWrite, anonymous|hugeTLB)
	if err != nil || unix.Munmap(trial) != nil {
		return false
	}
	return mapOver(memory, hugeTLB|unix.MAP_POPULATE) == nil && populated(memory)
}

// HugePagesAvailable reports whether this process can have size bytes of the host's pool of huge pages.
func HugePagesAvailable(size int) bool {
	trial, err := unix.Mmap(-1, 0, size, readWrite, anonymous|hugeTLB|unix.MAP_POPULATE)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(trial) }()
	return populated(trial)
}

// populated reports whether MAP_POPULATE got as far as the last page. A cgroup's limit on huge
// pages stops it without an error, and touching a page beyond the limit raises SIGBUS.
func populated(memory []byte) bool {
	var resident byte
	last := &memory[len(memory)-HugePage]
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(last)), 1, uintptr(unsafe.Pointer(&resident)))
	return errno == 0 && resident&1 != 0
}

func mapOver(memory []byte, flags int) error {
	_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&memory[0]), uintptr(len(memory)), readWrite, anonymous|unix.MAP_FIXED|flags)
	return err
}

// Slabs lists the slabs given out, in the order of their addresses.
func (s *Store) Slabs() []*Slab { return s.slabs }

// Memory is the one range that holds all slabs given out.
func (s *Store) Memory() []byte { return s.aligned[:s.used] }

// Close unmaps every slab. No sender may still be reading one.
func (s *Store) Close() error {
	if s == nil || s.reserved == nil {
		return nil
	}
	reserved := s.reserved
	*s = Store{}
	return unix.Munmap(reserved)
}
