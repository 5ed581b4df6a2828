// Package verbs receives frames through a queue pair: a raw-packet one from the
// wire, or a reliable one from udpreplay --rdma.
package verbs

import (
	"errors"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/base/prefetch"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/rdma/mlx5"
	"github.com/udpreplay/udpreplay/internal/rx/recv"
)

const (
	pollBatch     = 64
	cacheLine     = 64
	prefetchAhead = 24                     // frames
	spinTime      = 200 * time.Microsecond // after the last frame, before sleeping
)

// A completer is the library's CQ, or a direct queue.
type completer interface {
	Poll() ([]ibv.Completion, error)
	Wait(timeout time.Duration) ([]ibv.Completion, error)
	Ticks(i int) uint64
}

// A ring lends a QP's receive slots, which lie in one registered region, and
// posts them again when they come back.
type ring struct {
	device *ibv.Device
	cq     completer
	qp     *ibv.QP
	direct *mlx5.QP // nil on the library path
	clock  clock
	raw    bool // the frames come from the wire, so the card's verdict is on their own checksums

	memory   []byte // the slots, then their requests
	slotSize int
	requests []ibv.RecvRequest
	segments []mlx5.Segment // the same, for a direct queue
	lent     []uint64
	batch    []recv.Packet

	frames   uint64 // received, valid or not
	counters recv.Counters
	asleep   bool
	draining bool // slots are not posted again, and nothing is waited for
}

// fill maps and registers the slots, and posts them all.
func (r *ring) fill(depth, largest int, register func([]byte) (key uint32, err error)) (err error) {
	r.slotSize = (largest/cacheLine + 1) * cacheLine
	slots := depth * r.slotSize
	r.memory, err = unix.Mmap(-1, 0, slots+depth*ibv.RecvRequestBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return fmt.Errorf("map the receive slots: %w", err)
	}
	_ = unix.Madvise(r.memory, unix.MADV_HUGEPAGE) // only a hint
	key, err := register(r.memory[:slots])
	if err != nil {
		return fmt.Errorf("%w; a lower --depth needs less", err)
	}
	r.requests = ibv.RecvRequests(r.memory[slots:])
	r.batch, r.asleep = make([]recv.Packet, 0, pollBatch), true
	for id := range uint64(depth) {
		r.requests[id].Init(r.slot(id), key)
		r.requests[id].SetID(id)
		r.segments = append(r.segments, mlx5.NewSegment(r.slot(id), key))
		r.lent = append(r.lent, id)
	}
	return r.takeBack()
}

func (r *ring) slot(id uint64) []byte { return r.memory[int(id)*r.slotSize:][:r.slotSize] }

// prefetch starts reading a slot's headers, which the card has left in no cache. Any ID is safe.
func (r *ring) prefetch(id uint64) {
	prefetch.TwoLines(unsafe.Add(unsafe.Pointer(unsafe.SliceData(r.memory)), min(id, uint64(len(r.requests)))*uint64(r.slotSize)))
}

// takeBack posts the lent slots as one chain.
func (r *ring) takeBack() error {
	lent := r.lent
	r.lent = r.lent[:0]
	switch {
	case len(lent) == 0 || r.draining:
		return nil
	case r.direct != nil:
		r.direct.PostRecv(r.segments, lent)
		return nil
	}
	var chain *ibv.RecvRequest
	for _, id := range slices.Backward(lent) {
		r.requests[id].SetNext(chain)
		chain = &r.requests[id]
	}
	_, err := r.qp.PostRecv(chain)
	return err
}

// receive lends the valid datagrams among the next frames. If r.lent is empty
// afterwards, there was no frame at all.
func (r *ring) receive() ([]recv.Packet, error) {
	if err := r.takeBack(); err != nil {
		return nil, err
	}
	// A poll that fails may still give the completions before the failure.
	completions, err := r.await()
	now, newest := time.Now().UnixNano(), uint64(0)
	for i := range min(len(completions), prefetchAhead) {
		r.prefetch(completions[i].ID)
	}
	if len(completions) > 0 {
		newest = r.cq.Ticks(len(completions) - 1)
	}
	r.clock.follow(now, newest)
	batch, valid := r.batch[:pollBatch], 0
	for i := range completions {
		if i+prefetchAhead < len(completions) {
			r.prefetch(completions[i+prefetchAhead].ID)
		}
		c := &completions[i]
		if c.Status == ibv.StatusFlushed && r.draining {
			break
		}
		if c.Status != ibv.StatusSuccess {
			return batch[:valid], fmt.Errorf("receive: %w", c.Err())
		}
		if c.ID >= uint64(len(r.requests)) || int(c.Bytes) > r.slotSize {
			return batch[:valid], errors.New("receive: the device completed a request that was never posted")
		}
		r.frames++
		r.lent = append(r.lent, c.ID)
		if p := &batch[valid]; frame.Parse(&p.Datagram, r.slot(c.ID)[:c.Bytes], r.raw && c.ChecksumOK()) == nil {
			p.Time = time.Unix(0, r.clock.time(r.cq.Ticks(i), now))
			valid++
		} else {
			r.counters.Invalid++
		}
	}
	return batch[:valid], err
}

// await polls for a moment, and then sleeps.
func (r *ring) await() ([]ibv.Completion, error) {
	completions, err := r.cq.Poll()
	if len(completions) == 0 && err == nil && !r.draining {
		for start := time.Now(); !r.asleep && time.Since(start) < spinTime; {
			completions, err = r.cq.Poll()
			if len(completions) > 0 || err != nil {
				return completions, err
			}
		}
		if !r.asleep {
			r.counters.Sleeps++
		}
		completions, err = r.cq.Wait(recv.Patience)
		if len(completions) == 0 && err == nil {
			err = r.fatalEvent()
		}
	}
	r.asleep = len(completions) == 0
	return completions, err
}

func (r *ring) fatalEvent() error {
	for {
		event, ok, err := r.device.NextEvent()
		if !ok || err != nil {
			return err
		}
		if event.Fatal() {
			return fmt.Errorf("receive on %s: %v", r.device.Name(), event)
		}
	}
}

// unmap is for after the QP and the region are closed.
func (r *ring) unmap() (err error) {
	if r.memory != nil {
		err = unix.Munmap(r.memory)
	}
	r.memory = nil
	return err
}
