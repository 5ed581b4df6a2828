package send

import (
	"fmt"
	"iter"
	"sync/atomic"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/packet/route"
)

// A Path is where the packets that refer to it go.
type Path struct {
	// Flow.Src is the captured source or what a rule makes of it, and invalid unless that is kept.
	frame.Flow
	// Source numbers the captured sources that are kept, from 1. Each has its own sockets.
	Source int
	// Kind says who receives them. It is set only for sockets.
	Kind route.Kind
	// Hop is the interface by which they leave and the neighbour there, where those are known.
	Hop route.Hop
	// NeedsNeighbour says that the kernel must learn the hop's MAC address to send them.
	NeedsNeighbour bool
	// Pinned says that a socket must leave by the chosen interface, whatever the routes say.
	Pinned bool
	// Template is nil unless the packets are stored as frames.
	Template *frame.Template
	// MTU is that of the route, or 0 if it is not known.
	MTU int
}

// Fragments reports whether a payload of that size is known to exceed the MTU.
func (p *Path) Fragments(size int) bool {
	return p.MTU != 0 && size+frame.IPOverhead(p.Dst.Addr()) > p.MTU
}

const (
	pathsPerChunk = 1 << 10
	// MaxPaths is how many paths a table holds.
	MaxPaths = 1 << 22
)

// Paths is the table that slab.Packet.Path indexes. One goroutine may add to it
// while senders read the entries that their packets name: entries never move.
type Paths struct {
	chunks [MaxPaths / pathsPerChunk]*[pathsPerChunk]Path
	count  atomic.Uint32
}

// Add returns the index of a new entry.
func (t *Paths) Add(path Path) (uint32, error) {
	index := t.count.Load()
	if index == MaxPaths {
		return 0, fmt.Errorf("the capture has more than %d destinations or sources: choose some with --match", MaxPaths)
	}
	if index%pathsPerChunk == 0 {
		t.chunks[index/pathsPerChunk] = new([pathsPerChunk]Path)
	}
	*t.At(index) = path
	t.count.Store(index + 1)
	return index, nil
}

// At returns an entry that Add made.
func (t *Paths) At(index uint32) *Path { return &t.chunks[index/pathsPerChunk][index%pathsPerChunk] }

// Len is the number of entries.
func (t *Paths) Len() int { return int(t.count.Load()) }

// All yields the entries in order.
func (t *Paths) All() iter.Seq[*Path] {
	return func(yield func(*Path) bool) {
		for i := uint32(0); i < t.count.Load() && yield(t.At(i)); i++ {
		}
	}
}
