package mlx5

import (
	"encoding/binary"
	"math/bits"
	"unsafe"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/base/clib"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// A Format is how one card wants its WQEs. [Check] finds it.
type Format struct {
	inlineBytes int // of each frame, copied into its WQE
	lib         library
}

// Gathers reports whether packets may have bodies. With an inline header, a body's segment would
// not fit in the WQE's one block.
func (f Format) Gathers() bool { return f.inlineBytes == 0 }

// A QP is the two queues of a raw-packet QP, and its CQ. It belongs to one
// goroutine at a time. It does not guard against a full queue: the caller counts
// what is outstanding.
type QP struct {
	Format
	record *[2]uint32

	sends          []sendWQE
	sent           uint64 // sends posted; the next one has this number as its ID
	stretchMask    uint64
	sizeAndNumber  uint64 // the constant half of sendWQE.control
	register       uintptr
	registerOffset uintptr // alternates between 0 and registerBytes
	registerBytes  uintptr

	receives        []Segment
	receiveIDs      []uint64 // beside receives
	lent, delivered uint32   // receives posted, and completed

	completions
}

// Take takes over the queues of a QP, to which nothing has been posted, and of
// its CQ, which no other QP may use. Post and poll only through the result from
// then on. It is valid until the QP is closed. A poll returns up to batch completions.
func Take(qp *ibv.QP, format Format, batch int) (*QP, error) {
	g, err := format.lib.describe(qp)
	if err != nil {
		return nil, err
	}
	return newQP(g, format, batch), nil
}

func newQP(g *geometry, format Format, batch int) *QP {
	units := uint32(3) // of 16 bytes
	if format.inlineBytes > 0 {
		units++
	}
	q := &QP{
		Format:        format,
		record:        clib.At[[2]uint32](g.qp.dbrec),
		sends:         unsafe.Slice(clib.At[sendWQE](g.qp.sq.buf), g.qp.sq.wqeCnt),
		sizeAndNumber: uint64(bits.ReverseBytes32(g.number<<8|units)) << 32,
		stretchMask:   uint64(min(g.qp.sq.wqeCnt, 256) - 1),
		register:      g.qp.bf.reg,
		registerBytes: uintptr(g.qp.bf.size),
		receives:      unsafe.Slice(clib.At[Segment](g.qp.rq.buf), g.qp.rq.wqeCnt),
		receiveIDs:    make([]uint64, g.qp.rq.wqeCnt),
		completions:   newCompletions(g, batch),
	}
	// What is the same in every WQE is written now, and never again.
	for i := range q.sends {
		q.sends[i] = sendWQE{}
		binary.BigEndian.PutUint16(q.sends[i].ethernet[inlineSizeOffset:], uint16(format.inlineBytes))
	}
	return q
}

// NewSegment names a buffer in the region with that key.
func NewSegment(buffer []byte, key uint32) Segment {
	address := uintptr(unsafe.Pointer(unsafe.SliceData(buffer)))
	return Segment{bits.ReverseBytes32(uint32(len(buffer))), bits.ReverseBytes32(key), bits.ReverseBytes64(uint64(address))}
}

// Prepare builds the packet's own part of its WQE, in the first 16 of its opaque bytes.
func (f Format) Prepare(p *slab.Packet, key uint32) {
	*(*Segment)(p.Opaque()) = NewSegment(p.Front()[f.inlineBytes:], key)
}

// PostSend sends a chain of one or more prepared packets, and signals the last.
// Sends are numbered from 0, and a completion's ID is that number.
//
// A chain of one is announced like any other. The provider would copy its WQE
// into the register (BlueFlame), which needs a lock where QPs share one.
func (q *QP) PostSend(chain []*slab.Packet) (payloadBytes uint64) {
	var last *sendWQE
	if len(chain) == 1 && q.inlineBytes == 0 { // as in a paced run
		last = &q.sends[q.sent&uint64(len(q.sends)-1)]
		payloadBytes, chain = writeWQEs(last, q.control(), chain), nil
		q.sent++
	}
	for len(chain) > 0 {
		// A stretch ends before the ring does, or before the index's low byte overflows.
		stretch := chain[:min(uint64(len(chain)), q.stretchMask+1-q.sent&q.stretchMask)]
		first := &q.sends[q.sent&uint64(len(q.sends)-1)]
		control := q.control()
		if q.inlineBytes == 0 {
			payloadBytes += writeWQEs(first, control, stretch)
		} else {
			payloadBytes += writeInlineWQEs(first, control, stretch)
		}
		last = (*sendWQE)(unsafe.Add(unsafe.Pointer(first), (len(stretch)-1)*sendWQEBytes))
		q.sent, chain = q.sent+uint64(len(stretch)), chain[len(stretch):]
	}
	last.flags = flagSignal << flagsShift
	ringDoorbell(&q.record[recordSend], bits.ReverseBytes32(uint32(uint16(q.sent))), q.register+q.registerOffset, last.control)
	q.registerOffset ^= q.registerBytes
	return payloadBytes
}

// control is the first word of the next WQE.
func (q *QP) control() uint64 {
	return q.sizeAndNumber | opcodeSend<<24 | uint64(bits.ReverseBytes16(uint16(q.sent)))<<8
}

// These add 1 to the low byte of the index in sendWQE.control, and to the WQE's size.
const nextIndex, nextUnit = 1 << 16, 1 << 56

func writeWQEs(first *sendWQE, control uint64, packets []*slab.Packet) (payloadBytes uint64) {
	at := uintptr(unsafe.Pointer(first))
	for _, p := range packets {
		wqe := clib.At[sendWQE](at)
		payloadBytes += uint64(p.Size)
		wqe.control, wqe.flags = control, 0
		*(*[16]byte)(unsafe.Pointer(&wqe.data[0])) = *(*[16]byte)(p.Opaque())
		if p.BodySize > 0 {
			wqe.control += nextUnit
			wqe.data[1] = NewSegment(p.Body(), 0)
			wqe.data[1].lkey = (*Segment)(p.Opaque()).lkey
		}
		at, control = at+sendWQEBytes, control+nextIndex
	}
	return payloadBytes
}

func writeInlineWQEs(first *sendWQE, control uint64, packets []*slab.Packet) (payloadBytes uint64) {
	at := uintptr(unsafe.Pointer(first))
	for _, p := range packets {
		wqe, header := clib.At[sendWQE](at), unsafe.Add(unsafe.Pointer(p.Data()), -int(p.Headers))
		payloadBytes += uint64(p.Size)
		wqe.control, wqe.flags = control, 0
		*(*[2]byte)(wqe.ethernet[inlineSizeOffset+2:]) = *(*[2]byte)(header)
		*(*[16]byte)(unsafe.Pointer(&wqe.data[0])) = *(*[inlineHeaderBytes - 2]byte)(unsafe.Add(header, 2))
		*(*[16]byte)(unsafe.Pointer(&wqe.data[1])) = *(*[16]byte)(p.Opaque())
		at, control = at+sendWQEBytes, control+nextIndex
	}
	return payloadBytes
}

// PostRecv lends the card buffers[id] for each of ids. Their completions carry those IDs.
func (q *QP) PostRecv(buffers []Segment, ids []uint64) {
	mask := uint32(len(q.receives) - 1)
	for _, id := range ids {
		q.receives[q.lent&mask], q.receiveIDs[q.lent&mask] = buffers[id], id
		q.lent++
	}
	storeRelease(&q.record[recordReceive], bits.ReverseBytes32(uint32(uint16(q.lent))))
}
