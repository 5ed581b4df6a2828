package ibv

import (
	"unsafe"

	"github.com/udpreplay/udpreplay/internal/base/clib"
)

// The sizes of requests, for callers that lay them out. Both align to 8 bytes.
const (
	SendRequestBytes = int(unsafe.Sizeof(SendRequest{}))
	RecvRequestBytes = int(unsafe.Sizeof(RecvRequest{}))
)

// A SendRequest asks a QP to send one buffer, or two as one. It must lie outside the Go heap,
// holds no Go pointers, and points into itself, so a copy of it is not valid.
//
// Posting copies it: it may be changed and posted again at once. The buffer's
// bytes must stay as they are until it has completed.
type SendRequest struct {
	wrID         uint64
	next, sgList uintptr
	numSGE       int32
	opcode       uint32
	sendFlags    uint32
	_            [4]byte

	// The rest of struct ibv_send_wr is for other opcodes and for datagram QPs.
	// With the SGEs there, a post of one buffer reads only the first 64 bytes: one cache line.
	sge, second cSGE
	_           [56]byte
}

// SendRequests views memory, aligned to 8 bytes, as the requests that fit in it.
func SendRequests(memory []byte) []SendRequest { return carve[SendRequest](memory) }

// Init makes r, whatever it held, an unsignalled request with ID 0 and no
// successor, for a buffer in the region with this key.
func (r *SendRequest) Init(buffer []byte, key uint32) {
	*r = SendRequest{sgList: uintptr(unsafe.Pointer(&r.sge)), numSGE: 1, opcode: wrSend, sge: sgeOf(buffer, key)}
}

// SetBuffer gives an initialised r another buffer, and leaves the rest as it is.
func (r *SendRequest) SetBuffer(buffer []byte, key uint32) { r.sge = sgeOf(buffer, key) }

// SetSecondBuffer makes another buffer follow the first, unless it is empty. The QP needs [QPConfig.Gathers].
func (r *SendRequest) SetSecondBuffer(buffer []byte, key uint32) {
	r.numSGE = 1
	if len(buffer) > 0 {
		r.numSGE, r.second = 2, sgeOf(buffer, key)
	}
}

// SetID sets the number that r's completion will carry.
func (r *SendRequest) SetID(id uint64) { r.wrID = id }

// SetNext chains next after r. Nil ends the chain.
func (r *SendRequest) SetNext(next *SendRequest) { r.next = uintptr(unsafe.Pointer(next)) }

// SetSignalled says whether r gives a completion when it succeeds. Only polling
// such a completion frees the queue slots of r and of the requests before it.
func (r *SendRequest) SetSignalled(on bool) { r.setFlag(sendSignaled, on) }

// SetInline says whether posting copies the bytes too, at most [QP.InlineBytes].
// The buffer then needs no key and is free as soon as the post returns.
func (r *SendRequest) SetInline(on bool) { r.setFlag(sendInline, on) }

func (r *SendRequest) setFlag(flag uint32, on bool) {
	if on {
		r.sendFlags |= flag
	} else {
		r.sendFlags &^= flag
	}
}

// A RecvRequest lends a QP one buffer to receive into, and always gives a
// completion. It is placed and reused as a [SendRequest] is.
type RecvRequest struct {
	wrID         uint64
	next, sgList uintptr
	numSGE       int32
	sge          cSGE
}

// RecvRequests views memory, aligned to 8 bytes, as the requests that fit in it.
func RecvRequests(memory []byte) []RecvRequest { return carve[RecvRequest](memory) }

// Init makes r, whatever it held, a request with ID 0 and no successor, for a
// buffer in the [LocalWrite] region with this key.
func (r *RecvRequest) Init(buffer []byte, key uint32) {
	*r = RecvRequest{sgList: uintptr(unsafe.Pointer(&r.sge)), numSGE: 1, sge: sgeOf(buffer, key)}
}

// SetID sets the number that r's completion will carry.
func (r *RecvRequest) SetID(id uint64) { r.wrID = id }

// SetNext chains next after r. Nil ends the chain.
func (r *RecvRequest) SetNext(next *RecvRequest) { r.next = uintptr(unsafe.Pointer(next)) }

func sgeOf(buffer []byte, key uint32) cSGE { return cSGE{addressOf(buffer), uint32(len(buffer)), key} }

// A queue posts chains to one side of a QP.
type queue struct {
	step     string
	function uintptr
	args     clib.Args
	refused  uintptr // the library stores the first request that it did not take
}

func (q *queue) post(qp, first, stride uintptr) (taken int, err error) {
	if qp == 0 {
		return 0, failed(q.step, errClosed)
	}
	var end uintptr
	q.refused = first // for a provider that fails without naming a request
	if status := int32(q.args.Call(q.function, qp, first, uintptr(unsafe.Pointer(&q.refused)))); status != 0 {
		end, err = q.refused, failed(q.step, errnoOf(status))
	}
	// Both kinds of request have next at the same offset.
	for request := first; request != end && request != 0; request = clib.At[RecvRequest](request).next {
		// Along an array the processor can run ahead, where it would wait for each pointer.
		for taken++; end == 0 && clib.At[RecvRequest](request).next == request+stride; taken++ {
			request += stride
		}
	}
	return taken, err
}

// PostSend posts the chain that starts at first. Exactly the first taken
// requests were accepted and will be sent, also when there is an error. A full
// queue gives ENOMEM. A successful post allocates nothing.
func (qp *QP) PostSend(first *SendRequest) (taken int, err error) {
	return qp.sends.post(qp.handle, uintptr(unsafe.Pointer(first)), unsafe.Sizeof(*first))
}

// PostRecv posts a chain of receives, with results as for [QP.PostSend].
func (qp *QP) PostRecv(first *RecvRequest) (taken int, err error) {
	return qp.receives.post(qp.handle, uintptr(unsafe.Pointer(first)), unsafe.Sizeof(*first))
}
