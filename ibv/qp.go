package ibv

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/base/clib"
)

// QPConfig describes a queue pair.
type QPConfig struct {
	Port                 int // 0 means 1
	SendCQ, RecvCQ       *CQ // if one is nil, the other serves both queues
	SendDepth, RecvDepth int // how many requests may be outstanding; 0 means 1
	InlineBytes          int // the largest inline send; more makes the queue larger
	// PKey is the InfiniBand partition of a reliable QP. With 0 it is the first in the port's table.
	PKey uint16
	// Gathers lets a send have a second buffer.
	Gathers bool
}

// A QP is a queue pair: a send queue and a receive queue.
type QP struct {
	device          *Device
	handle          uintptr
	port            uint8
	number          uint32
	inlineBytes     int
	flows           []uintptr
	sends, receives queue
}

// The device's limit on depth is for the smallest requests, so a QP within it can still be too large.
var shrinkQueue = remedy{unix.EINVAL, "try a smaller depth or inline size"}

// NewRawQP creates a QP that sends whole Ethernet frames, without the FCS, and
// receives those that [QP.AddFlow] steers to it. It is ready to send.
//
// On a device without raw-packet QPs the error matches [errors.ErrUnsupported].
// Without CAP_NET_RAW it matches EPERM, whatever the device can do.
func (pd *PD) NewRawQP(config QPConfig) (*QP, error) {
	step := "create a raw-packet QP on " + pd.device.name
	qp, err := pd.newQP(qptRawPacket, config)
	if err != nil {
		return nil, failed(step, err, grantNetRaw(), raiseMemlock(unix.ENOMEM), shrinkQueue,
			remedy{unix.EOPNOTSUPP, "this device has no raw-packet QPs: use a card that does, such as a ConnectX in Ethernet mode"})
	}
	for _, move := range []transition{
		{cQPAttr{qpState: qpsInit, portNum: qp.port}, qpPort},
		{attr: cQPAttr{qpState: qpsRTR}},
		{attr: cQPAttr{qpState: qpsRTS}},
	} {
		if err := qp.modify(move); err != nil {
			_ = qp.Close()
			return nil, failed(step, err)
		}
	}
	return qp, nil
}

// NewRCQP creates a reliable connected QP. It takes receives at once, and sends
// after [QP.Connect].
func (pd *PD) NewRCQP(config QPConfig) (*QP, error) {
	qp, err := pd.newQP(qptRC, config)
	var partition uint16
	if err == nil && config.PKey != 0 {
		partition, err = pd.device.pkeyIndex(qp.port, config.PKey)
	}
	if err == nil {
		// The access flags are 0: the peer can neither read nor write memory.
		err = qp.modify(transition{cQPAttr{qpState: qpsInit, portNum: qp.port, pkeyIndex: partition}, qpPort | qpPkeyIndex | qpAccessFlags})
	}
	if err != nil {
		_ = qp.Close()
		return nil, failed("create a reliable QP on "+pd.device.name, err, raiseMemlock(unix.ENOMEM), shrinkQueue)
	}
	return qp, nil
}

func (pd *PD) newQP(kind int32, config QPConfig) (*QP, error) {
	d := pd.device
	sendCQ, recvCQ := cmp.Or(config.SendCQ, config.RecvCQ), cmp.Or(config.RecvCQ, config.SendCQ)
	if sendCQ == nil {
		return nil, errors.New("it needs a CQ")
	}
	if sendCQ.handle == 0 || recvCQ.handle == 0 {
		return nil, errClosed
	}
	if err := cmp.Or(
		within("port", config.Port, 0, d.attributes.Ports),
		within("send depth", config.SendDepth, 0, d.attributes.MaxQueueDepth),
		within("receive depth", config.RecvDepth, 0, d.attributes.MaxQueueDepth),
		within("inline size", config.InlineBytes, 0, math.MaxUint16),
	); err != nil {
		return nil, err
	}
	attr := cQPInitAttr{sendCQ: sendCQ.handle, recvCQ: recvCQ.handle, qpType: kind, cap: cQPCap{
		maxSendWR: uint32(max(config.SendDepth, 1)), maxSendSGE: 1,
		maxRecvWR: uint32(max(config.RecvDepth, 1)), maxRecvSGE: 1,
		maxInlineData: uint32(config.InlineBytes),
	}}
	if config.Gathers {
		attr.cap.maxSendSGE = 2
	}
	handle, err := create(lib.createQP, pd.handle, uintptr(unsafe.Pointer(&attr)))
	if err != nil {
		return nil, err
	}
	return &QP{
		device:      d,
		handle:      handle,
		port:        uint8(max(config.Port, 1)),
		number:      clib.At[cQP](handle).qpNum,
		inlineBytes: int(attr.cap.maxInlineData),
		sends:       queue{step: "post a send", function: d.c().ops.postSend},
		receives:    queue{step: "post a receive", function: d.c().ops.postRecv},
	}, nil
}

// A transition is a new state, with the attributes besides it that are set.
type transition struct {
	attr cQPAttr
	mask uintptr
}

func (qp *QP) modify(move transition) error {
	if err := call(lib.modifyQP, qp.handle, uintptr(unsafe.Pointer(&move.attr)), move.mask|qpState); err != nil {
		state := nameOf(int(move.attr.qpState), "state", []string{qpsInit: "INIT", qpsRTR: "RTR", qpsRTS: "RTS", qpsErr: "ERR"})
		return fmt.Errorf("enter %s: %w", state, err)
	}
	return nil
}

// Number returns the number by which a peer addresses the QP.
func (qp *QP) Number() uint32 { return qp.number }

// Handle returns the address of the struct ibv_qp, for a vendor's own library.
// It is 0 once the QP is closed.
func (qp *QP) Handle() uintptr { return qp.handle }

// InlineBytes returns the largest inline send, which is at least what was asked for.
func (qp *QP) InlineBytes() int { return qp.inlineBytes }

// Abort moves the QP to the error state for good. Every outstanding request then
// completes, with [StatusFlushed] unless it was done already.
func (qp *QP) Abort() error {
	return failed("abort a QP", qp.modify(transition{attr: cQPAttr{qpState: qpsErr}}))
}

// A RateLimit makes the card pace a raw-packet QP.
type RateLimit struct {
	Kbps         uint32 // counts whole frames; 0 lifts the limit
	BurstBytes   uint32 // 0 is the device's default
	TypicalBytes uint16 // the usual size of a frame; 0 is the MTU
}

// SetRateLimit sets the limit, within the range in [Attributes]. A card without
// burst control gives EINVAL unless both sizes are 0, and one whose table of
// rates is full gives ENOSPC.
func (qp *QP) SetRateLimit(limit RateLimit) error {
	step := fmt.Sprintf("limit %s to %d kbit/s", qp.device.name, limit.Kbps)
	attr := cQPRateLimitAttr{rateLimit: limit.Kbps, maxBurstSz: limit.BurstBytes, typicalPktSz: limit.TypicalBytes}
	err := call(qp.device.extension(extModifyQPRateLimit), qp.handle, uintptr(unsafe.Pointer(&attr)))
	return failed(step, err, remedy{unix.ENOSPC, "the card's table of rates is full: stop another paced sender"})
}

// Close removes the QP's flows and destroys it. Outstanding requests are dropped
// with no completion, and their memory is free afterwards.
func (qp *QP) Close() error {
	if qp == nil {
		return nil
	}
	if err := qp.RemoveFlows(); err != nil {
		return err
	}
	return destroy("destroy a QP", lib.destroyQP, &qp.handle)
}
