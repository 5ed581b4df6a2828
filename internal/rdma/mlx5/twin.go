package mlx5

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/base/clib"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

const (
	twinDepth  = 32
	twinBodies = 5 // sample packets that have one, after twinDepth that have none
	pageBytes  = 4096
	// twinKey names no region. The card never gets to use it.
	twinKey = 0x01020304
)

// A twin gives the same requests to the provider and to a QP of ours, and compares
// what they write. Ours writes to ordinary memory, and reads the provider's CQ.
type twin struct {
	qp      *ibv.QP
	cq      *ibv.CQ
	stamped bool
	theirs  *geometry
	copied  geometry // the same shape, in our memory
	ours    *QP      // nil until start

	store    *slab.Store
	frames   *slab.Slab
	requests []byte
	filled   uint32 // CQ entries that complete has written
}

// newTwin needs a device that is open for it alone, since it replaces the
// device's doorbell registers with ordinary memory. Then they can be read, and
// the card hears of no request. Call close in any case.
func newTwin(lib library, device *ibv.Device, pd *ibv.PD, port int) (t *twin, err error) {
	t = new(twin)
	for _, t.stamped = range []bool{true, false} {
		_ = t.cq.Close()
		t.cq, err = device.NewCQ(ibv.CQConfig{Depth: 2*twinDepth - 1, Batch: twinDepth, Waitable: true, Timestamps: t.stamped})
		if err == nil {
			t.qp, err = pd.NewRawQP(ibv.QPConfig{Port: port, SendCQ: t.cq, SendDepth: twinDepth, RecvDepth: twinDepth, Gathers: true})
		}
		if err == nil {
			break
		}
	}
	if err != nil {
		return t, err
	}
	if t.theirs, err = lib.describe(t.qp); err != nil {
		return t, err
	}
	for _, register := range []uintptr{t.theirs.qp.bf.reg, t.theirs.cq.cqUAR} {
		page := unsafe.Pointer(clib.At[byte](register &^ (pageBytes - 1)))
		const inPlace = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_FIXED
		if _, err := unix.MmapPtr(-1, 0, page, pageBytes, unix.PROT_READ|unix.PROT_WRITE, inPlace); err != nil {
			return t, fmt.Errorf("replace the doorbell registers: %w", err)
		}
	}
	return t, t.allocate()
}

func (t *twin) allocate() (err error) {
	const size = 64 << 10
	if t.store, err = slab.NewStore(2*size, slab.Layout{Opaque: int(unsafe.Sizeof(Segment{}))}); err != nil {
		return err
	}
	if t.frames, err = t.store.Grow(size); err != nil {
		return err
	}
	for i := range twinDepth {
		frame := t.frames.Append(42, make([]byte, 18+37*i)).Front()
		for j := range frame {
			frame[j] = byte(7*i + j + 1)
		}
	}
	for i := range twinBodies {
		t.frames.AppendApart(42, make([]byte, 64+2*i), make([]byte, 100+333*i), false)
	}
	spare, err := t.store.Grow(size)
	if err != nil {
		return err
	}
	memory := spare.Memory()
	cut := func(length uint32) uintptr {
		start := uintptr(unsafe.Pointer(&memory[0]))
		memory = memory[length:]
		return start
	}
	t.copied = *t.theirs
	qp, cq := &t.copied.qp, &t.copied.cq
	if qp.sq.wqeCnt > 8*twinDepth || qp.rq.wqeCnt > 8*twinDepth || qp.bf.size > pageBytes/2 {
		return fmt.Errorf("the provider's queues have %d and %d entries, and its register %d bytes", qp.sq.wqeCnt, qp.rq.wqeCnt, qp.bf.size)
	}
	qp.bf.reg, cq.cqUAR, qp.dbrec, cq.dbrec = cut(pageBytes), cut(pageBytes), cut(8), cut(8)
	qp.sq.buf, qp.rq.buf = cut(qp.sq.wqeCnt*qp.sq.stride), cut(qp.rq.wqeCnt*qp.rq.stride)
	t.requests = memory
	return nil
}

func (t *twin) close() error { return errors.Join(t.qp.Close(), t.cq.Close(), t.store.Close()) }

func (t *twin) start(format Format) { t.ours = newQP(&t.copied, format, twinDepth) }

func memoryAt(address uintptr, length uint32) []byte {
	return unsafe.Slice(clib.At[byte](address), length)
}

// same compares the memory that part picks from each geometry.
func (t *twin) same(what string, part func(*geometry) []byte) error {
	theirs, ours := part(t.theirs), part(&t.copied)
	for i := range theirs {
		if theirs[i] != ours[i] {
			return fmt.Errorf("byte %d of the %s is %#02x from the provider, and %#02x from udpreplay", i, what, theirs[i], ours[i])
		}
	}
	return nil
}

// packets returns count of the sample packets, from a place that differs from call to call.
func (t *twin) packets(first uint64, count int) (packets []*slab.Packet) {
	for i := range uint64(count) {
		sample := (first + i) * 5 % twinDepth
		if t.ours != nil && t.ours.Gathers() && sample%3 == 0 {
			sample = twinDepth + sample%twinBodies
		}
		packets = append(packets, t.frames.At(int(sample)))
	}
	return packets
}

// send posts a chain. If ours has not started, it takes the format from what the provider wrote.
func (t *twin) send(lib library, count int) error {
	var first uint64
	if t.ours != nil {
		first = t.ours.sent
	}
	chain, requests := t.packets(first, count), ibv.SendRequests(t.requests)[:count]
	for i, p := range chain {
		requests[i].Init(p.Front(), twinKey)
		requests[i].SetSecondBuffer(p.Body(), twinKey)
		requests[i].SetID(first + uint64(i))
		requests[i].SetSignalled(i == count-1)
		if i > 0 {
			requests[i-1].SetNext(&requests[i])
		}
	}
	if _, err := t.qp.PostSend(&requests[0]); err != nil {
		return err
	}
	if t.ours == nil {
		format := Format{int(binary.BigEndian.Uint16(clib.At[sendWQE](t.theirs.qp.sq.buf).ethernet[inlineSizeOffset:])), lib}
		if format.inlineBytes != 0 && format.inlineBytes != inlineHeaderBytes {
			return fmt.Errorf("the provider puts %d bytes of each frame inline", format.inlineBytes)
		}
		t.start(format)
	}
	for _, p := range chain {
		t.ours.Prepare(p, twinKey)
	}
	t.ours.PostSend(chain)
	return errors.Join(
		t.same("send queue", func(g *geometry) []byte {
			return memoryAt(g.qp.sq.buf, uint32(min(t.ours.sent, uint64(g.qp.sq.wqeCnt)))*sendWQEBytes)
		}),
		t.same("QP's doorbell record", func(g *geometry) []byte { return memoryAt(g.qp.dbrec, 8) }),
		t.same("doorbell register", func(g *geometry) []byte { return memoryAt(g.qp.bf.reg, max(2*g.qp.bf.size, 8)) }))
}

// receive posts count receives.
func (t *twin) receive(count int) error {
	requests, buffers, ids := ibv.RecvRequests(t.requests)[:count], make([]Segment, twinDepth), make([]uint64, count)
	for i := range requests {
		ids[i] = (uint64(t.ours.lent) + uint64(i)) * 5 % twinDepth
		buffer := t.frames.At(int(ids[i])).Front()
		buffers[ids[i]] = NewSegment(buffer, twinKey)
		requests[i].Init(buffer, twinKey)
		requests[i].SetID(ids[i])
		if i > 0 {
			requests[i-1].SetNext(&requests[i])
		}
	}
	if _, err := t.qp.PostRecv(&requests[0]); err != nil {
		return err
	}
	t.ours.PostRecv(buffers, ids)
	return errors.Join(
		t.same("receive queue", func(g *geometry) []byte { return memoryAt(g.qp.rq.buf, g.qp.rq.wqeCnt*g.qp.rq.stride) }),
		t.same("QP's doorbell record", func(g *geometry) []byte { return memoryAt(g.qp.dbrec, 8) }))
}

// complete writes an entry in place of the card, which must have none of its own
// to write. The entry's user index is 0, that of a device's only QP.
func (t *twin) complete(opcode uint8, counter uint16, entry cqe) {
	entry.sopDropQPN = bits.ReverseBytes32(opcodeSend<<24 | t.qp.Number())
	entry.last |= uint32(opcode)<<28 | min(t.filled&t.ours.slots, cqeOwner)<<24 | uint32(bits.ReverseBytes16(counter))
	*t.ours.entry(t.filled) = entry
	t.filled++
}

// poll reads the CQ in both ways, and returns how many entries it held.
func (t *twin) poll() (int, error) {
	theirs, err := t.cq.Poll()
	if err != nil {
		return 0, err
	}
	first := t.ours.consumed
	ours, err := t.ours.poll(len(theirs))
	if err != nil || len(ours) != len(theirs) {
		return 0, errors.Join(fmt.Errorf("the provider finds %d completions, and udpreplay %d", len(theirs), len(ours)), err)
	}
	for i := range theirs {
		entry := t.ours.entry(first + uint32(i))
		want, got := t.reading(entry, &theirs[i], t.cq.Ticks(i)), t.reading(entry, &ours[i], t.ours.Ticks(i))
		if want != got {
			return 0, fmt.Errorf("the provider reads a completion as %+v, and udpreplay as %+v", want, got)
		}
	}
	return len(theirs), t.same("CQ's doorbell record", func(g *geometry) []byte { return memoryAt(g.cq.dbrec, 4) })
}

// A reading is what a caller may learn from a completion.
type reading struct {
	ID, Ticks          uint64
	Error              string
	Bytes              uint32
	Received, Checksum bool
}

func (t *twin) reading(entry *cqe, c *ibv.Completion, ticks uint64) (r reading) {
	// The provider has no ID for a send that was never posted.
	if opcode := entry.last >> 28; t.ours.sent > 0 || opcode != cqeSent && opcode != cqeSendError {
		r.ID = c.ID
	}
	if err := c.Err(); err != nil {
		r.Error = err.Error()
		return r
	}
	if t.stamped {
		r.Ticks = ticks
	}
	r.Received = c.Received()
	if r.Received {
		r.Bytes, r.Checksum = c.Bytes, c.ChecksumOK() && entry.l4HdrTypeEtc>>2&3 != headerIPv6
	}
	return r
}

// arm asks for an event in both ways. It works once.
func (t *twin) arm() error {
	if _, err := t.cq.Wait(0); err != nil {
		return err
	}
	t.ours.arm()
	return t.same("CQ's register", func(g *geometry) []byte { return memoryAt(g.cq.cqUAR+armRegister, 8) })
}
