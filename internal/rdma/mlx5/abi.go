package mlx5

// This file mirrors infiniband/mlx5dv.h, against which TestABI holds it. Fields
// that the card reads or writes are big-endian, and the host is little-endian.

const (
	objectQP = 1 << 0
	objectCQ = 1 << 1

	// The words of doorbell records.
	recordReceive, recordSend = 0, 1
	recordConsumer, recordArm = 0, 1
	// armRegister is the offset of the CQs' doorbell in their page of registers.
	armRegister = 0x20

	sendWQEBytes = 64
	opcodeSend   = 0x0a
	flagSignal   = 2 << 2
	// inlineHeaderBytes is how much of a frame some cards need in the WQE itself.
	inlineHeaderBytes = 18

	cqeSent         = 0
	cqeReceived     = 2
	cqeSendError    = 13
	cqeReceiveError = 14
	cqeInvalid      = 15
	cqeOwner        = 1
	// With these the received bytes are in the entry, or in the half before it.
	cqeScatter32, cqeScatter64 = 4, 8

	verdictL3, verdictL4 = 1 << 1, 1 << 2
	headerIPv6           = 1
	headerIPv4           = 2
)

type cRing struct {
	buf            uintptr
	wqeCnt, stride uint32
}

type cQP struct {
	dbrec  uintptr
	sq, rq cRing
	bf     struct {
		reg  uintptr
		size uint32
	}
	compMask uint64
	_        [8]uint64 // written only on request
}

type cCQ struct {
	buf, dbrec      uintptr
	cqeCnt, cqeSize uint32
	cqUAR           uintptr
	cqn             uint32
	compMask        uint64
}

// cObject is the start of struct mlx5dv_obj. The rest is for other kinds of object.
type cObject struct {
	qp, cq struct{ in, out uintptr }
}

// A Segment names the bytes of one request: struct mlx5_wqe_data_seg.
type Segment struct {
	byteCount, lkey uint32
	addr            uint64
}

// A sendWQE is a control segment, an Ethernet segment and a Segment. With an
// inline header, the Ethernet segment takes the place of data[0] too.
type sendWQE struct {
	// control is the index, opcode, QP number and size. The doorbell repeats it.
	control  uint64
	flags    uint64
	ethernet [16]byte
	data     [2]Segment
}

const (
	flagsShift       = 24 // of fm_ce_se in sendWQE.flags
	inlineSizeOffset = 12 // in the Ethernet segment; the header follows its two bytes
)

// A cqe is struct mlx5_cqe64. For an error, the timestamp ends in the two syndromes.
type cqe struct {
	_                      [28]byte
	hdsIPExt, l4HdrTypeEtc uint8
	_                      [14]byte
	byteCnt                uint32
	timestamp              uint64
	sopDropQPN             uint32
	// last holds wqe_counter and op_own, which gives the entry to the host.
	last uint32
}

// cCompletion is struct ibv_wc, and so is ibv.Completion.
type cCompletion struct {
	wrID                               uint64
	status, opcode, vendorErr, byteLen uint32
	_                                  [3]uint32
	wcFlags                            uint32
	_                                  uint64
}

const wcRecv, wcIPCsumOK = 1 << 7, 1 << 2

// These are the starts of struct ibv_qp, ibv_cq, ibv_comp_channel and ibv_context.
type (
	cVerbsQP      struct{ context, _, _, sendCQ, recvCQ uintptr }
	cVerbsCQ      struct{ _, channel uintptr }
	cVerbsContext struct{ device uintptr }
	cVerbsChannel struct {
		_  uintptr
		fd int32
	}
)

// statusOf turns a CQE's syndrome into a value of enum ibv_wc_status.
func statusOf(syndrome uint8) uint32 {
	const general = 21
	if status, known := statuses[syndrome]; known {
		return status
	}
	return general
}

const syndromeFlushed, syndromeRetriesExceeded = 0x05, 0x15

var statuses = map[uint8]uint32{
	0x01: 1, 0x02: 2, 0x04: 4, syndromeFlushed: 5, 0x06: 6, 0x10: 7, 0x11: 8,
	0x12: 9, 0x13: 10, 0x14: 11, syndromeRetriesExceeded: 12, 0x16: 13, 0x22: 16,
}
