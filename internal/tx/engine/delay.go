package engine

import (
	"errors"
	"fmt"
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
	choice choice
}

const (
	delayKeyBytes      = int(unsafe.Sizeof(delayKey{}))
	delayedPacketBytes = int(unsafe.Sizeof(delayedPacket{}))
)

func delaySlotSize(f *feed.Feed) int {
	largest := f.LargestFrame
	if f.OnePass {
		largest = math.MaxUint16 + 256
	}
	return (delayedPacketBytes + largest + 7) &^ 7
}

// DelayBytes is the memory that each delayed packet of a feed takes while it waits.
func DelayBytes(f *feed.Feed) int { return delaySlotSize(f) + delayKeyBytes + 4 }

func newDelayQueue(f *feed.Feed, bytes int64) (*delayQueue, error) {
	capacity := int(min(max(bytes/int64(DelayBytes(f)), 1), math.MaxInt32))
	memory, err := unix.Mmap(-1, 0, capacity*DelayBytes(f), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("map the memory for delayed packets: %w", err)
	}
	q := &delayQueue{memory: memory, slotSize: delaySlotSize(f)}
	q.slots, memory = memory[:capacity*q.slotSize], memory[capacity*q.slotSize:]
	q.waiting = unsafe.Slice((*delayKey)(unsafe.Pointer(&memory[0])), capacity)[:0]
	q.free = unsafe.Slice((*uint32)(unsafe.Pointer(&memory[capacity*delayKeyBytes])), capacity)[:0]
	return q, nil
}

func (q *delayQueue) close() { _ = unix.Munmap(q.memory) } // it cannot fail on a whole mapping

// nextDue is pace.Never if no packet waits, or the queue is nil.
func (q *delayQueue) nextDue() int64 {
	if q == nil || len(q.waiting) == 0 {
		return pace.Never
	}
	return q.waiting[0].due
}

func (q *delayQueue) at(slot uint32) (*delayedPacket, []byte) {
	memory := q.slots[int(slot)*q.slotSize:][:q.slotSize]
	return (*delayedPacket)(unsafe.Pointer(&memory[0])), memory[delayedPacketBytes:]
}

// push reports whether there was room.
func (q *delayQueue) push(packet *slab.Packet, o origin, c choice, due int64) bool {
	key, i := delayKey{due, o.place, q.used}, len(q.waiting)
	switch last := len(q.free) - 1; {
	case i == cap(q.waiting):
		return false
	case last >= 0:
		key.slot, q.free = q.free[last], q.free[:last]
	default:
		q.used++
	}
	kept, frame := q.at(key.slot)
	*kept = delayedPacket{*packet, o, c}
	copy(frame, packet.Frame())
	for q.waiting = q.waiting[:i+1]; i > 0 && key.before(q.waiting[(i-1)/2]); i = (i - 1) / 2 {
		q.waiting[i] = q.waiting[(i-1)/2]
	}
	q.waiting[i] = key
	return true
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

var errDelaysFull = errors.New("the delayed packets have filled the memory that this host can spare: shorten the delay, or apply it to fewer packets")

// delay puts off the worker's next packet.
func (w *worker) delay(packet *slab.Packet, o origin, c choice, due int64) error {
	if err := w.advanceNow(packet); err != nil {
		return err
	}
	if !w.delays.push(packet, o, c, min(due+c.delay, pace.Never-1)) {
		return errDelaysFull
	}
	return nil
}

// addDelayed adds the earliest delayed packet to the batch, if it fits.
func (w *worker) addDelayed() (fits bool, err error) {
	key := w.delays.waiting[0]
	kept, frame := w.delays.at(key.slot)
	if fits, err := w.makeRoomForCopies(copyRoom(&kept.entry)); !fits {
		return false, err
	}
	own := delayed + w.faults.noteHeapOnce(kept.origin)
	if kept.choice.corrupts(&kept.entry, kept.origin) {
		w.add(w.corruptCopy(&kept.entry, frame, kept.origin, kept.choice), key.due, own+corrupted)
	} else {
		packet := w.copyOf(&kept.entry, frame)
		if w.add(packet, key.due, own); kept.choice.action == fault.Duplicate {
			w.add(packet, key.due, duplicated)
		}
	}
	w.delays.pop()
	return true, nil
}

// sendDelayed follows the run's last place. It sends each packet that still waits when that
// is due, unless the run is stopped.
func (w *worker) sendDelayed() error {
	for b := &w.batch; w.delays.nextDue() != pace.Never && b.sent == b.length; {
		due := w.delays.nextDue()
		if w.now = w.run.clock.WaitUntil(due); w.run.stop.IsSet() {
			break
		}
		w.overhang, w.stopAt = max(due-w.scheduled, 0), pace.Never
		w.deadline = max(w.deadline, w.now+grace)
		b.reset(w.next)
		_, err := w.addDelayed()
		if err == nil {
			err = w.attachCopies()
		}
		if err == nil {
			_, err = w.sendBatch()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
