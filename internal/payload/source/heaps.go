package source

import (
	"net/netip"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// rememberedKeys is the size of one generation of a HeapMemory. A heap has two keys.
const rememberedKeys = 1 << 16

type heapKey struct {
	frame.Flow
	counter uint64
}

// A HeapMemory keeps something for each of the latest heaps, so that all packets of one
// are treated alike. The zero value is ready.
type HeapMemory[T any] struct{ newer, older map[heapKey]*T }

// Find returns what is kept for a packet's heap, and whether that is new.
func (m *HeapMemory[T]) Find(d *pcap.Datagram, heap *stream.Heap) (kept *T, isNew bool) {
	key := heapKey{frame.Flow{Src: d.Src, Dst: d.Dst}, heap.Counter.Get(d.Payload)}
	anyPort := key // a heap may go on from another socket of the same host
	anyPort.Src = netip.AddrPortFrom(d.Src.Addr(), 0)
	kept = m.get(key)
	if kept == nil && !heap.First {
		kept = m.get(anyPort)
	}
	if kept != nil {
		return kept, false
	}
	if m.newer == nil || len(m.newer) >= rememberedKeys {
		m.newer, m.older = map[heapKey]*T{}, m.newer
	}
	kept = new(T)
	m.newer[key], m.newer[anyPort] = kept, kept
	return kept, true
}

func (m *HeapMemory[T]) get(key heapKey) *T {
	if kept := m.newer[key]; kept != nil {
		return kept
	}
	return m.older[key]
}
