package verbs

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/base/clib"
	"github.com/udpreplay/udpreplay/internal/rdma/mlx5"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// A queue is the part of a sender that differs between the library and direct
// queues. It numbers its frames from 0, and a completion's ID is that number. So
// any completion, even a failed unsignalled one, tells how many have left.
type queue interface {
	// post sends a chain, and signals its last frame. It returns the totals of those
	// that were accepted, which are the first ones.
	post(chain []*slab.Packet) (send.Totals, error)
	Poll() ([]ibv.Completion, error)
	close() error
}

// A directQueue writes to the card's queues itself.
type directQueue struct{ *mlx5.QP }

func (q directQueue) post(chain []*slab.Packet) (send.Totals, error) {
	return send.Totals{Packets: uint64(len(chain)), Bytes: q.PostSend(chain)}, nil
}

func (directQueue) close() error { return nil }

// A buffer is a packet's own part of its work request, in its opaque bytes.
type buffer struct {
	address     uintptr
	length, key uint32
}

func prepareBuffer(p *slab.Packet, key uint32) {
	frame := p.Front()
	*(*buffer)(p.Opaque()) = buffer{uintptr(unsafe.Pointer(&frame[0])), uint32(len(frame)), key}
}

// A libraryQueue posts through libibverbs. Its requests are chained once, and
// only their buffers and IDs change: a shorter chain is the end of the whole one.
type libraryQueue struct {
	*ibv.CQ
	qp       *ibv.QP
	memory   []byte
	requests []ibv.SendRequest
	posted   uint64
	gathers  bool // packets may have bodies
}

func newLibraryQueue(qp *ibv.QP, cq *ibv.CQ, longestChain int, gathers bool) (queue, error) {
	memory, err := unix.Mmap(-1, 0, longestChain*ibv.SendRequestBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("map the work requests: %w", err)
	}
	q := &libraryQueue{CQ: cq, qp: qp, memory: memory, requests: ibv.SendRequests(memory), gathers: gathers}
	for i := range q.requests {
		q.requests[i].Init(nil, 0)
		if i > 0 {
			q.requests[i-1].SetNext(&q.requests[i])
		}
	}
	q.requests[longestChain-1].SetSignalled(true)
	return q, nil
}

func (q *libraryQueue) post(chain []*slab.Packet) (send.Totals, error) {
	requests, number, bytes := q.requests[len(q.requests)-len(chain):], q.posted, uint64(0)
	for i, p := range chain[:len(requests)] {
		b, r := (*buffer)(p.Opaque()), &requests[i]
		bytes += uint64(p.Size)
		r.SetBuffer(unsafe.Slice(clib.At[byte](b.address), b.length), b.key)
		if q.gathers {
			r.SetSecondBuffer(p.Body(), b.key)
		}
		r.SetID(number + uint64(i))
	}
	taken, err := q.qp.PostSend(&requests[0])
	q.posted += uint64(taken)
	for _, refused := range chain[taken:] {
		bytes -= uint64(refused.Size)
	}
	return send.Totals{Packets: uint64(taken), Bytes: bytes}, err
}

func (q *libraryQueue) close() error { return unix.Munmap(q.memory) }
