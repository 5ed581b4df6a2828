package socket

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// arenaPages hold the heads of a few thousand packets.
const arenaPages = 64

// A headArena holds copies of heads that change, so that they can be spliced with their bodies.
// No byte of it is written twice: when it is full, its pages are given back. The kernel keeps
// those that a packet still refers to, and the arena gets new ones.
type headArena struct {
	memory []byte
	used   int
}

func newHeadArena() (*headArena, error) {
	memory, err := unix.Mmap(-1, 0, arenaPages*int(pageSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, err
	}
	_ = unix.Madvise(memory, unix.MADV_NOHUGEPAGE) // the kernel may lack transparent huge pages
	return &headArena{memory: memory}, nil
}

// makeRoom is called while no copy waits to be spliced. It leaves room for the heads in a full pipe,
// each of which may follow a gap as long as itself.
func (a *headArena) makeRoom() unix.Errno {
	if a.used+pipePieces*slab.LongestHead <= len(a.memory) {
		return 0
	}
	if errno := a.advise(unix.MADV_DONTNEED); errno != 0 {
		return errno
	}
	a.advise(unix.MADV_POPULATE_WRITE) // or else each page comes with a fault
	a.used = 0
	return 0
}

func (a *headArena) advise(advice uintptr) unix.Errno {
	_, _, errno := unix.RawSyscall(unix.SYS_MADVISE, uintptr(unsafe.Pointer(&a.memory[0])), uintptr(len(a.memory)), advice)
	return errno
}

// add returns a copy of a head, which lies within one page.
func (a *headArena) add(head []byte) *byte {
	if left := int(pageSize) - a.used&int(pageSize-1); left < len(head) {
		a.used += left
	}
	copied := a.memory[a.used:]
	a.used += copy(copied, head)
	return &copied[0]
}

func (a *headArena) close() error { return unix.Munmap(a.memory) }
