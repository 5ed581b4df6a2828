package ibv

import (
	"cmp"
	"errors"
	"math"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/base/clib"
)

// CQConfig describes a completion queue.
type CQConfig struct {
	// Depth must cover every request that can be outstanding on the queues that
	// use the CQ, since a failed QP completes unsignalled requests too.
	Depth int
	// Batch is the most completions that one poll returns. The default is 64.
	Batch int
	// Waitable adds a completion channel, for [CQ.Wait].
	Waitable bool
	// Timestamps makes the device stamp completions, for [CQ.Ticks]. Polling
	// then takes five library calls for each completion, not one for all.
	Timestamps bool
}

// A CQ is a completion queue.
type CQ struct {
	handle, channel uintptr
	poll, notify    uintptr // the provider's functions
	args            clib.Args
	memory          []byte       // mapped for batch
	batch           []Completion // what the last poll found
	ticks           []uint64     // beside batch; nil without timestamps
	armed           bool         // the next completion sends an event, or has sent it

	// What the library reads or writes through pointers.
	pollAttr              uint32
	eventCQ, eventContext uintptr
}

// NewCQ creates a completion queue. If the device cannot give timestamps that
// were asked for, the error matches [errors.ErrUnsupported].
func (d *Device) NewCQ(config CQConfig) (*CQ, error) {
	cq := new(CQ)
	if err := cq.open(d, config); err != nil {
		_ = cq.Close()
		return nil, failed("create a completion queue on "+d.name, err, raiseMemlock(unix.ENOMEM), raiseMemlock(unix.EPERM))
	}
	return cq, nil
}

func (cq *CQ) open(d *Device, config CQConfig) (err error) {
	if d.context == 0 {
		return errClosed
	}
	if err := within("depth", config.Depth, 1, d.attributes.MaxCQDepth); err != nil {
		return err
	}
	if err := within("batch", config.Batch, 0, math.MaxInt32); err != nil {
		return err
	}
	cq.poll, cq.notify = d.c().ops.pollCQ, d.c().ops.reqNotifyCQ
	bytes := min(cmp.Or(config.Batch, 64), config.Depth) * int(unsafe.Sizeof(Completion{}))
	if cq.memory, err = unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err != nil {
		return err
	}
	cq.batch = carve[Completion](cq.memory)
	if config.Waitable {
		if cq.channel, err = create(lib.createChannel, d.context); err != nil {
			return err
		}
		if err := unix.SetNonblock(int(clib.At[cCompChannel](cq.channel).fd), true); err != nil {
			return err
		}
	}
	if !config.Timestamps {
		cq.handle, err = create(lib.createCQ, d.context, uintptr(config.Depth), 0, cq.channel, 0)
		return err
	}
	if d.attributes.Clock.KHz == 0 {
		return unsupported("the device has no completion timestamps")
	}
	cq.ticks = make([]uint64, len(cq.batch))
	attr := cCQInitAttrEx{cqe: uint32(config.Depth), channel: cq.channel, wcFlags: wcExWithByteLen | wcExWithCompletionTimestamp}
	cq.handle, err = create(d.extension(extCreateCQEx), d.context, uintptr(unsafe.Pointer(&attr)))
	return err
}

const stepPoll = "poll a completion queue"

// Poll returns the oldest completions, or none, without waiting or allocating.
// They are valid until the next Poll, Wait or Close.
func (cq *CQ) Poll() ([]Completion, error) {
	if cq.handle == 0 {
		return nil, failed(stepPoll, errClosed)
	}
	if cq.ticks != nil {
		return cq.pollStamped()
	}
	count := int32(cq.args.Call(cq.poll, cq.handle, uintptr(len(cq.batch)), addressOf(cq.memory)))
	if count < 0 {
		return nil, failed(stepPoll, unix.EIO) // the value is the provider's own, not an errno
	}
	return cq.batch[:count], nil
}

func (cq *CQ) pollStamped() ([]Completion, error) {
	current := clib.At[cCQEx](cq.handle)
	ask := func(function uintptr) uintptr { return cq.args.Call(function, cq.handle, 0, 0) }
	count := 0
	status := int32(cq.args.Call(current.startPoll, cq.handle, uintptr(unsafe.Pointer(&cq.pollAttr)), 0))
	for ; status == 0; status = int32(ask(current.nextPoll)) {
		c := &cq.batch[count]
		*c, cq.ticks[count] = Completion{ID: current.wrID, Status: current.status}, 0
		if c.Status != StatusSuccess {
			c.vendorErr = uint32(ask(current.readVendorErr))
		} else {
			c.opcode, cq.ticks[count] = uint32(ask(current.readOpcode)), uint64(ask(current.readCompletionTS))
			if c.Received() {
				c.Bytes = uint32(ask(current.readByteLen))
				if current.readWCFlags != 0 {
					c.wcFlags = uint32(ask(current.readWCFlags))
				}
			}
		}
		count++
		if count == len(cq.batch) {
			break
		}
	}
	if count > 0 { // a poll that did not start must not be ended
		ask(current.endPoll)
	}
	switch {
	case status < 0: // as in Poll; mlx5 gives -2, which is not ENOENT
		return cq.batch[:count], failed(stepPoll, unix.EIO)
	case status != 0 && errnoOf(status) != unix.ENOENT:
		return cq.batch[:count], failed(stepPoll, errnoOf(status))
	}
	return cq.batch[:count], nil
}

// Ticks returns the device's clock at completion i of the last poll, for
// [Clock.Between]. It is 0 for a failure, and on a CQ without timestamps.
func (cq *CQ) Ticks(i int) uint64 {
	if cq.ticks == nil {
		return 0
	}
	return cq.ticks[i]
}

// Wait is like Poll, but sleeps until there is a completion. It returns none
// once the timeout has passed. The CQ must be Waitable.
func (cq *CQ) Wait(timeout time.Duration) ([]Completion, error) {
	const step = "wait for a completion"
	if cq.handle == 0 {
		return nil, failed(step, errClosed)
	}
	if cq.channel == 0 {
		return nil, failed(step, errors.New("the queue is not waitable"))
	}
	for start := time.Now(); ; {
		// Arm before polling: a completion that is there already sends no event.
		if !cq.armed {
			if status := int32(cq.args.Call(cq.notify, cq.handle, 0, 0)); status != 0 {
				return nil, failed(step, errnoOf(status))
			}
			cq.armed = true
		}
		completions, err := cq.Poll()
		left := timeout - time.Since(start)
		if len(completions) > 0 || err != nil || left <= 0 {
			return completions, err
		}
		if err := cq.sleep(left); err != nil {
			return nil, failed(step, err)
		}
	}
}

// sleep waits for the channel's event, and acknowledges it.
func (cq *CQ) sleep(timeout time.Duration) error {
	if ready, err := clib.Readable(clib.At[cCompChannel](cq.channel).fd, timeout); !ready {
		return err
	}
	if int32(cq.args.Call(lib.getCQEvent, cq.channel, uintptr(unsafe.Pointer(&cq.eventCQ)),
		uintptr(unsafe.Pointer(&cq.eventContext)))) != 0 {
		return unix.EIO // a ready channel with no event has lost its device
	}
	cq.args.Call(lib.ackCQEvents, cq.handle, 1, 0)
	cq.armed = false
	return nil
}

// Close destroys the queue. The QPs that use it must be closed first.
func (cq *CQ) Close() error {
	if cq == nil {
		return nil
	}
	if err := destroy("destroy a completion queue", lib.destroyCQ, &cq.handle); err != nil {
		return err
	}
	if cq.memory != nil {
		_ = unix.Munmap(cq.memory) // cannot fail for a whole mapping
		cq.memory, cq.batch = nil, nil
	}
	return destroy("destroy a completion channel", lib.destroyChannel, &cq.channel)
}
