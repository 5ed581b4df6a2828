package mlx5

import (
	"fmt"
	"math/bits"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/base/clib"
	"github.com/udpreplay/udpreplay/internal/base/prefetch"
)

const (
	consumerMask  = 1<<24 - 1 // the bits of the consumer index that the card sees
	prefetchAhead = 32        // entries
)

// completions is the CQ's half of a QP.
type completions struct {
	first      unsafe.Pointer // an entry is the last 64 bytes of its slot
	slots      uint32
	slotBytes  uintptr
	consumed   uint32
	cqRecord   *[2]uint32
	batch      []cCompletion
	ticks      []uint64 // beside batch
	unreadable error    // an entry that cannot be read, and so ends the CQ

	// For Wait.
	handle, channel, armRegister uintptr
	cqNumber, events             uint32
	armed                        bool
	args                         clib.Args
	eventCQ, eventContext        uintptr // written by the library
}

func newCompletions(g *geometry, batch int) completions {
	return completions{
		first: unsafe.Pointer(clib.At[cqe](g.cq.buf + uintptr(g.cq.cqeSize) - unsafe.Sizeof(cqe{}))),
		slots: g.cq.cqeCnt, slotBytes: uintptr(g.cq.cqeSize), cqRecord: clib.At[[2]uint32](g.cq.dbrec),
		batch: make([]cCompletion, batch), ticks: make([]uint64, batch),
		handle: g.cqHandle, channel: g.channel, armRegister: g.cq.cqUAR + armRegister, cqNumber: g.cq.cqn,
	}
}

func (c *completions) entry(index uint32) *cqe {
	return (*cqe)(unsafe.Add(c.first, uintptr(index&(c.slots-1))*c.slotBytes))
}

// written returns the last word of an entry, and whether the card has written
// the entry in this lap of the ring.
func (c *completions) written(index uint32) (last uint32, ok bool) {
	last = atomic.LoadUint32(&c.entry(index).last) // the rest may be read only after this
	return last, last>>28 != cqeInvalid && (last>>24&cqeOwner != 0) == (index&c.slots != 0)
}

// Poll is [ibv.CQ.Poll]. Unlike the provider, it also passes on the card's
// verdict on the checksums of IPv6.
func (q *QP) Poll() ([]ibv.Completion, error) {
	serveInstantCard(&q.completions)
	return q.poll(len(q.batch))
}

func (q *QP) poll(most int) ([]ibv.Completion, error) {
	count := 0
	for ; count < most && q.unreadable == nil; count++ {
		last, ok := q.written(q.consumed)
		if !ok {
			break
		}
		entry, c := q.entry(q.consumed), &q.batch[count]
		q.ticks[count] = bits.ReverseBytes64(entry.timestamp)
		switch last >> 28 {
		case cqeSent:
			*c = cCompletion{wrID: q.sendID(last)}
		case cqeReceived:
			if q.consumed%2 == 0 { // the card leaves its entries in no cache
				prefetch.TwoLines(unsafe.Pointer(q.entry(q.consumed + prefetchAhead)))
			}
			q.readReceive(c, entry, last)
		default:
			q.ticks[count] = 0
			if !q.readError(c, entry, last) {
				count--
			}
		}
		q.consumed++
	}
	if count > 0 {
		storeRelease(&q.cqRecord[recordConsumer], bits.ReverseBytes32(q.consumed&consumerMask))
	}
	return unsafe.Slice((*ibv.Completion)(unsafe.Pointer(&q.batch[0])), count), q.unreadable
}

// sendID widens the entry's 16-bit counter, which is that of a recent send.
func (q *QP) sendID(last uint32) uint64 {
	return q.sent - uint64(uint16(q.sent)-bits.ReverseBytes16(uint16(last)))
}

// nextReceive is the place of the receive that an entry reports: they complete in order.
func (q *QP) nextReceive() uint32 {
	q.delivered++
	return (q.delivered - 1) & uint32(len(q.receives)-1)
}

func (q *QP) readReceive(c *cCompletion, entry *cqe, last uint32) {
	place := q.nextReceive()
	*c = cCompletion{wrID: q.receiveIDs[place], opcode: wcRecv, byteLen: bits.ReverseBytes32(entry.byteCnt)}
	network := entry.l4HdrTypeEtc >> 2 & 3
	if entry.hdsIPExt&(verdictL3|verdictL4) == verdictL3|verdictL4 && (network == headerIPv4 || network == headerIPv6) {
		c.wcFlags = wcIPCsumOK
	}
	if scatter := last >> 24 & (cqeScatter32 | cqeScatter64); scatter != 0 {
		inside := unsafe.Slice((*byte)(unsafe.Pointer(entry)), 32)
		if scatter == cqeScatter64 {
			inside = unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(entry), -64)), 64)
		}
		buffer := q.receives[place]
		start := clib.At[byte](uintptr(bits.ReverseBytes64(buffer.addr)))
		length := min(c.byteLen, bits.ReverseBytes32(buffer.byteCount))
		copy(unsafe.Slice(start, length), inside)
	}
}

// readError reports whether the entry is one. No other kind belongs on a raw-packet QP.
func (q *QP) readError(c *cCompletion, entry *cqe, last uint32) bool {
	*c = cCompletion{status: statusOf(uint8(entry.timestamp >> 56)), vendorErr: uint32(uint8(entry.timestamp >> 48))}
	switch opcode := last >> 28; opcode {
	case cqeSendError:
		c.wrID = q.sendID(last)
	case cqeReceiveError:
		c.wrID = q.receiveIDs[q.nextReceive()]
	default:
		q.unreadable = &ibv.Error{Step: "poll a completion queue", Err: fmt.Errorf("%w: an entry has the opcode %d", unix.EIO, opcode)}
	}
	return q.unreadable == nil
}

// Ticks is [ibv.CQ.Ticks].
func (q *QP) Ticks(i int) uint64 { return q.ticks[i] }

// Wait is [ibv.CQ.Wait].
func (q *QP) Wait(timeout time.Duration) ([]ibv.Completion, error) {
	for start := time.Now(); ; {
		if !q.armed {
			q.arm()
		}
		completions, err := q.Poll()
		left := timeout - time.Since(start)
		if len(completions) > 0 || err != nil || left <= 0 {
			return completions, err
		}
		if err := q.sleep(left); err != nil {
			return nil, &ibv.Error{Step: "wait for a completion", Err: err}
		}
	}
}

// arm asks for an event at the next entry. The provider cannot, since it does
// not know how many have been read.
func (c *completions) arm() {
	request := bits.ReverseBytes32(c.events&3<<28 | c.consumed&consumerMask)
	ringDoorbell(&c.cqRecord[recordArm], request, c.armRegister, uint64(bits.ReverseBytes32(c.cqNumber))<<32|uint64(request))
	c.armed = true
}

// sleep waits for the channel's event, and acknowledges it.
func (q *QP) sleep(timeout time.Duration) error {
	if ready, err := clib.Readable(clib.At[cVerbsChannel](q.channel).fd, timeout); !ready {
		return err
	}
	if int32(q.args.Call(q.lib.getEvent, q.channel, uintptr(unsafe.Pointer(&q.eventCQ)), uintptr(unsafe.Pointer(&q.eventContext)))) != 0 {
		return unix.EIO // a ready channel with no event has lost its device
	}
	q.args.Call(q.lib.ackEvents, q.handle, 1, 0)
	q.events++
	q.armed = false
	return nil
}
