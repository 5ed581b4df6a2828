// Package verbs receives frames through a queue pair: a raw-packet one from the
// wire, or a reliable one from udpreplay --rdma.
package verbs

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/recv"
)

const (
	// MaxDepth is the most receive slots that may be asked for.
	MaxDepth = 8192

	pollBatch = 64
	cacheLine = 64
	spinTime  = 200 * time.Microsecond // after the last frame, before sleeping
)

// A ring lends a QP's receive slots, which lie in one registered region, and
// posts them again when they come back.
type ring struct {
	device *ibv.Device
	cq     *ibv.CQ
	qp     *ibv.QP
	clock  clock

	memory   []byte // the slots, then their requests
	slotSize int
	requests []ibv.RecvRequest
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
		r.lent = append(r.lent, id)
	}
	return r.takeBack()
}

func (r *ring) slot(id uint64) []byte { return r.memory[int(id)*r.slotSize:][:r.slotSize] }

// takeBack posts the lent slots as one chain.
func (r *ring) takeBack() error {
	var chain *ibv.RecvRequest
	for i := len(r.lent) - 1; i >= 0; i-- {
		request := &r.requests[r.lent[i]]
		request.SetNext(chain)
		chain = request
	}
	r.lent = r.lent[:0]
	if chain == nil || r.draining {
		return nil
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
	completions, err := r.await()
	if err != nil {
		return nil, err
	}
	r.batch = r.batch[:0]
	now := time.Now().UnixNano()
	for i := range completions {
		c := &completions[i]
		if c.Status == ibv.StatusFlushed && r.draining {
			break
		}
		if err := c.Err(); err != nil {
			return r.batch, fmt.Errorf("receive: %w", err)
		}
		if c.ID >= uint64(len(r.requests)) || int(c.Bytes) > r.slotSize {
			return r.batch, errors.New("receive: the device completed a request that was never posted")
		}
		r.frames++
		r.lent = append(r.lent, c.ID)
		p := recv.Packet{Time: r.clock.time(r.cq.Ticks(i), now)}
		if p.Parse(r.slot(c.ID)[:c.Bytes]) == nil {
			r.batch = append(r.batch, p)
		} else {
			r.counters.Invalid++
		}
	}
	return r.batch, nil
}

// await polls for a moment, and then sleeps.
func (r *ring) await() ([]ibv.Completion, error) {
	completions, err := r.cq.Poll()
	if len(completions) == 0 && err == nil && !r.draining {
		for start := time.Now(); !r.asleep && time.Since(start) < spinTime; {
			if completions, err = r.cq.Poll(); len(completions) > 0 || err != nil {
				return completions, err
			}
		}
		if !r.asleep {
			r.counters.Sleeps++
		}
		if completions, err = r.cq.Wait(recv.Patience); len(completions) == 0 && err == nil {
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
