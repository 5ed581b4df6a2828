package engine

import (
	"errors"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// A delayQueue holds copies of one worker's packets until they are due. They are copies,
// so a delay may be longer than a pass. Its memory lies outside the Go heap, and is taken
// only as far as it is used.
type delayQueue struct {
	memory   []byte
	waiting  []delayKey // a binary heap, with the earliest first
	free     []uint32   // slots that have been used
	used     uint32
	slots    []byte // each has a delayedPacket, and then its frame
	slotSize int
}

type delayKey struct {
	due   int64
	place uint64
	slot  uint32
}

func (k delayKey) before(other delayKey) bool {
	return k.due < other.due || k.due == other.due && k.place < other.place
}

type delayedPacket struct {
	entry  slab.Packet
	origin origin
	choice fault.Choice
}

const (
	delayKeyBytes      = int(unsafe.Sizeof(delayKey{}))
	delayedPacketBytes = int(unsafe.Sizeof(delayedPacket{}))
)

func delaySlotSize(f *feed.Feed) int {
	largest := f.LargestFrame
	if !f.Kind.KnowsTotals() {
		largest = math.MaxUint16 + 256
	}
	return (delayedPacketBytes + largest + 7) &^ 7
}

// DelayBytes is the memory that each delayed packet of a feed takes while it waits.
func DelayBytes(f *feed.Feed) int { return delaySlotSize(f) + delayKeyBytes + 4 }

func newDelayQueue(f *feed.Feed, bytes int64) (*delayQueue, error) {
	capacity := int(min(max(bytes/int64(DelayBytes(f)), 1), math.MaxInt32))
	const untilUsed = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
	memory, err := unix.Mmap(-1, 0, capacity*DelayBytes(f), unix.PROT_READ|unix.PROT_WRITE, untilUsed)
	if err != nil {
		return nil, err
	}
	q := &delayQueue{memory: memory, slotSize: delaySlotSize(f)}
	q.slots, memory = memory[:capacity*q.slotSize], memory[capacity*q.slotSize:]
	q.waiting = unsafe.Slice((*delayKey)(unsafe.Pointer(&memory[0])), capacity)[:0]
	q.free = unsafe.Slice((*uint32)(unsafe.Pointer(&memory[capacity*delayKeyBytes])), capacity)[:0]
	return q, nil
}

func (q *delayQueue) close() { _ = unix.Munmap(q.memory) } // it cannot fail on a whole mapping

// length is how many packets wait. It is 0 for a nil queue.
func (q *delayQueue) length() int {
	if q == nil {
		return 0
	}
	return len(q.waiting)
}

// nextDue is pace.Never if no packet waits.
func (q *delayQueue) nextDue() int64 {
	if q.length() == 0 {
		return pace.Never
	}
	return q.waiting[0].due
}

func (q *delayQueue) at(slot uint32) (*delayedPacket, []byte) {
	memory := q.slots[int(slot)*q.slotSize:][:q.slotSize]
	return (*delayedPacket)(unsafe.Pointer(&memory[0])), memory[delayedPacketBytes:]
}

// earliest is the packet that pop takes out.
func (q *delayQueue) earliest() (kept *delayedPacket, frame []byte, due int64) {
	kept, frame = q.at(q.waiting[0].slot)
	return kept, frame, q.waiting[0].due
}

var errDelaysFull = errors.New("the delayed packets have filled the memory that this host can spare: " +
	"shorten the delay, or apply it to fewer packets")

// push puts off a packet that was due at that time.
func (q *delayQueue) push(packet *slab.Packet, o origin, c fault.Choice, due int64) error {
	key, i := delayKey{min(due+c.Delay, pace.Never-1), o.place, q.used}, len(q.waiting)
	switch last := len(q.free) - 1; {
	case i == cap(q.waiting):
		return errDelaysFull
	case last >= 0:
		key.slot, q.free = q.free[last], q.free[:last]
	default:
		q.used++
	}
	kept, frame := q.at(key.slot)
	*kept = delayedPacket{*packet, o, c}
	packet.AppendFrame(frame[:0])
	q.waiting = q.waiting[:i+1]
	for ; i > 0 && key.before(q.waiting[(i-1)/2]); i = (i - 1) / 2 {
		q.waiting[i] = q.waiting[(i-1)/2]
	}
	q.waiting[i] = key
	return nil
}

// pop takes out the earliest packet.
func (q *delayQueue) pop() {
	last := len(q.waiting) - 1
	key, i := q.waiting[last], 0
	q.free = append(q.free, q.waiting[0].slot)
	for child := 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && q.waiting[child+1].before(q.waiting[child]) {
			child++
		}
		if !q.waiting[child].before(key) {
			break
		}
		q.waiting[i] = q.waiting[child]
	}
	q.waiting[i] = key
	q.waiting = q.waiting[:last]
}
