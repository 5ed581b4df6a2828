package mlx5

import (
	"errors"
	"fmt"
	"runtime"
	"syscall"
	"unsafe"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/base/clib"
)

// unavailable is a reason for which direct queues were not even tried.
type unavailable string

func (u unavailable) Error() string      { return string(u) }
func (unavailable) Is(target error) bool { return target == errors.ErrUnsupported }

// A library holds the addresses of libmlx5's functions, and of two of libibverbs.
type library struct{ isSupported, initObject, getEvent, ackEvents uintptr }

// findLibrary uses only the copy that libibverbs has loaded as a provider. Any
// other would not know its objects.
func findLibrary() (library, error) {
	if runtime.GOARCH != "amd64" {
		return library{}, unavailable("direct queues need an amd64 processor")
	}
	loaded, ok := clib.Loaded("libmlx5.so.1")
	if !ok {
		return library{}, unavailable("libibverbs has not loaded libmlx5")
	}
	lib := library{
		loaded.Function("mlx5dv_is_supported"), loaded.Function("mlx5dv_init_obj"),
		loaded.Function("ibv_get_cq_event"), loaded.Function("ibv_ack_cq_events"),
	}
	if min(lib.isSupported, lib.initObject, lib.getEvent, lib.ackEvents) == 0 {
		return library{}, unavailable("libmlx5 is too old")
	}
	return lib, nil
}

// A geometry says where the queues of a QP and of its CQ lie.
type geometry struct {
	qp          cQP
	cq          cCQ
	number      uint32
	cqHandle    uintptr
	channel     uintptr // 0 unless the CQ is waitable
	description cObject
}

// describe asks the provider. From then on the provider leaves the CQ's entries
// alone when the QP is closed, so the CQ must serve no other QP.
func (lib library) describe(qp *ibv.QP) (*geometry, error) {
	verbs := clib.At[cVerbsQP](qp.Handle())
	if uint8(clib.Call(lib.isSupported, []uintptr{clib.At[cVerbsContext](verbs.context).device})) == 0 {
		return nil, unavailable("direct queues need a card with the mlx5 driver")
	}
	g := &geometry{number: qp.Number(), cqHandle: verbs.sendCQ, channel: clib.At[cVerbsCQ](verbs.sendCQ).channel}
	var pinner runtime.Pinner
	pinner.Pin(g)
	defer pinner.Unpin()
	g.description.qp.in, g.description.qp.out = qp.Handle(), uintptr(unsafe.Pointer(&g.qp))
	g.description.cq.in, g.description.cq.out = g.cqHandle, uintptr(unsafe.Pointer(&g.cq))
	if status := int32(clib.Call(lib.initObject, []uintptr{uintptr(unsafe.Pointer(&g.description)), objectQP | objectCQ})); status != 0 {
		return nil, fmt.Errorf("mlx5dv_init_obj: %w", syscall.Errno(max(status, -status)))
	}
	isRing := func(entries uint32) bool { return entries != 0 && entries&(entries-1) == 0 }
	switch {
	case verbs.sendCQ != verbs.recvCQ:
		return nil, errors.New("direct queues need one CQ for sends and receives")
	case !isRing(g.qp.sq.wqeCnt) || !isRing(g.qp.rq.wqeCnt) || !isRing(g.cq.cqeCnt) || max(g.qp.sq.wqeCnt, g.qp.rq.wqeCnt) > 1<<15:
		return nil, fmt.Errorf("the provider's queues have %d, %d and %d entries", g.qp.sq.wqeCnt, g.qp.rq.wqeCnt, g.cq.cqeCnt)
	case g.qp.sq.stride != sendWQEBytes || g.qp.rq.stride != uint32(unsafe.Sizeof(Segment{})) || g.cq.cqeSize != 64 && g.cq.cqeSize != 128:
		return nil, fmt.Errorf("the provider's queue entries have %d, %d and %d bytes", g.qp.sq.stride, g.qp.rq.stride, g.cq.cqeSize)
	}
	return g, nil
}
