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
	slabSize int
	layout   Layout
	slabs    []*Slab
}

// SizeFor is the slab size for a budget of memory: small enough that a stream
// can cycle through several, and large enough for any frame.
func SizeFor(budget int64) int {
	const smallest = 256 << 10
	return int(min(max(int64(1)<<bits.Len64(uint64(budget/16)), smallest), DefaultSize))
}

// NewStore reserves addresses for count slabs. slabSize is a multiple of the page size.
func NewStore(count, slabSize int, layout Layout) (*Store, error) {
	size := count * slabSize
	reserved, err := unix.Mmap(-1, 0, size+HugePage, unix.PROT_NONE, anonymous|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("reserve %d MiB of addresses: %w", size>>20, err)
	}
	skip := int(-uintptr(unsafe.Pointer(&reserved[0])) & (HugePage - 1))
	return &Store{reserved: reserved, aligned: reserved[skip:][:size], slabSize: slabSize, layout: layout}, nil
}

// Grow adds an empty slab, on huge pages where they can be had.
func (s *Store) Grow() (*Slab, error) {
	start := len(s.slabs) * s.slabSize
	if start == len(s.aligned) {
		return nil, ErrFull
	}
	memory := s.aligned[start:][:s.slabSize:s.slabSize]
	if s.slabSize%HugePage != 0 || !HugePagesReserved(s.slabSize) || mapOver(memory, hugeTLB) != nil {
		if err := mapOver(memory, 0); err != nil {
			return nil, fmt.Errorf("map a slab of %d MiB: %w", s.slabSize>>20, err)
		}
		_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // the kernel may lack transparent huge pages
	}
	// A child process, such as a sweep's counter command, must not make these
	// pages copy-on-write under the NIC.
	_ = unix.Madvise(memory, unix.MADV_DONTFORK)
	slab := &Slab{memory: memory, layout: s.layout, stride: entrySize + s.layout.Opaque}
	s.slabs = append(s.slabs, slab)
	return slab, nil
}

// HugePagesReserved reports whether the host's pool of huge pages has size bytes
// free. Grow asks first, since a MAP_FIXED that fails may leave a hole in the
// reservation for another thread to take.
func HugePagesReserved(size int) bool {
	trial, err := unix.Mmap(-1, 0, size, readWrite, anonymous|hugeTLB)
	return err == nil && unix.Munmap(trial) == nil
}

func mapOver(memory []byte, flags int) error {
	_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&memory[0]), uintptr(len(memory)), readWrite, anonymous|unix.MAP_FIXED|flags)
	return err
}

// Slabs lists the slabs given out, in the order of their addresses.
func (s *Store) Slabs() []*Slab { return s.slabs }

// Memory is the one range that holds all slabs given out.
func (s *Store) Memory() []byte { return s.aligned[:len(s.slabs)*s.slabSize] }

// Close unmaps every slab. No sender may still be reading one.
func (s *Store) Close() error {
	if s == nil || s.reserved == nil {
		return nil
	}
	reserved := s.reserved
	*s = Store{}
	return unix.Munmap(reserved)
}
