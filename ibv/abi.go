package ibv

// This file mirrors infiniband/verbs.h. Fields keep their C names, in camel
// case, by which TestABI holds each of them against the header.

const (
	accessLocalWrite      = 1
	accessRelaxedOrdering = 1 << 20

	qptRC        = 2
	qptRawPacket = 8

	qpsInit = 1
	qpsRTR  = 2
	qpsRTS  = 3
	qpsErr  = 6

	qpState           = 1 << 0
	qpAccessFlags     = 1 << 3
	qpPkeyIndex       = 1 << 4
	qpPort            = 1 << 5
	qpAV              = 1 << 7
	qpPathMTU         = 1 << 8
	qpTimeout         = 1 << 9
	qpRetryCnt        = 1 << 10
	qpRNRRetry        = 1 << 11
	qpRQPSN           = 1 << 12
	qpMaxQPRdAtomic   = 1 << 13
	qpMinRNRTimer     = 1 << 15
	qpSQPSN           = 1 << 16
	qpMaxDestRdAtomic = 1 << 17
	qpDestQPN         = 1 << 20

	wrSend       = 2
	sendSignaled = 1 << 1
	sendInline   = 1 << 3
	wcRecv       = 1 << 7
	wcIPCsumOK   = 1 << 2

	wcExWithByteLen             = 1 << 0
	wcExWithCompletionTimestamp = 1 << 7
	valuesMaskRawClock          = 1

	transportIB       = 0
	linkLayerEthernet = 2
	qpfGRHRequired    = 1
	mtu256            = 1 // each step doubles it
	mtu4096           = 5

	flowSpecEth  = 0x20
	flowSpecIPv4 = 0x30
	flowSpecIPv6 = 0x31
	flowSpecUDP  = 0x41
)

// An extension is a call in struct verbs_context, given by how many bytes its
// pointer lies before the ibv_context.
type extension uintptr

const (
	extSize              extension = 8 // no call, but the size of the whole
	extCreateFlow        extension = 80
	extDestroyFlow       extension = 96
	extQueryDeviceEx     extension = 104
	extCreateCQEx        extension = 120
	extQueryRTValues     extension = 128
	extModifyQPRateLimit extension = 216
	extQueryPort         extension = 320
)

type cDevice struct {
	_             [20]byte
	transportType int32
	name          [64]byte
	_             [64 + 256]byte
	ibdevPath     [256]byte
}

type cContext struct {
	_   uintptr
	ops struct {
		_                   [11]uintptr
		pollCQ, reqNotifyCQ uintptr
		_                   [12]uintptr
		postSend, postRecv  uintptr
		_                   [5]uintptr
	}
	_, asyncFD int32
	_          [8 + mutexBytes]byte
	abiCompat  uintptr
}

type cDeviceAttrEx struct {
	origAttr struct {
		fwVer       [64]byte
		_           [6]uint64
		maxQPWR     int32
		_           [4]int32
		maxCQE      int32
		_           [91]byte
		physPortCnt uint8
	}
	_                       [4]uint64
	completionTimestampMask uint64
	hcaCoreClock            uint64
	_                       [52]byte
	packetPacingCaps        struct{ qpRateLimitMin, qpRateLimitMax, supportedQPTs uint32 }
	_                       [56]byte
}

type cPortAttr struct {
	state, _, activeMTU, gidTblLen int32
	_                              [18]byte
	lid                            uint16
	_                              [7]byte
	activeWidth, activeSpeed, _    uint8
	linkLayer, flags               uint8
	_                              uint32
}

type cGIDEntry struct {
	gid                        [16]byte
	_, _, gidType, ndevIfindex uint32
}

type cAsyncEvent struct {
	element   uint64
	eventType int32
}

type cValuesEx struct {
	compMask uint32
	rawClock struct{ tvSec, tvNsec uint64 }
}

type cMR struct {
	_       [4]uintptr
	_, lkey uint32
	_       uint32
}

type cCompChannel struct {
	_     uintptr
	fd, _ int32
}

type cCQInitAttrEx struct {
	cqe        uint32
	_, channel uintptr
	_          uint32
	wcFlags    uint64
	_          [2]uint64
}

// cCQEx begins as struct ibv_cq does. Later headers add to its end.
type cCQEx struct {
	_                            [32 + mutexBytes + 48 + 12]byte
	status                       Status
	wrID                         uint64
	startPoll, nextPoll, endPoll uintptr
	readOpcode, readVendorErr    uintptr
	readByteLen                  uintptr
	_                            [3]uintptr
	readWCFlags                  uintptr
	_                            [3]uintptr
	readCompletionTS             uintptr
}

type cQPCap struct{ maxSendWR, maxRecvWR, maxSendSGE, maxRecvSGE, maxInlineData uint32 }

type cQPInitAttr struct {
	_, sendCQ, recvCQ, _ uintptr
	cap                  cQPCap
	qpType, _            int32
}

// cQP is the start of struct ibv_qp.
type cQP struct {
	_        [6]uintptr
	_, qpNum uint32
}

type cAHAttr struct {
	grh struct {
		dgid                              [16]byte
		_                                 uint32
		sgidIndex, hopLimit, trafficClass uint8
	}
	dlid              uint16
	_                 [3]uint8
	isGlobal, portNum uint8
}

type cQPAttr struct {
	qpState, _, pathMTU, _     int32
	_, rqPSN, sqPSN, destQPNum uint32
	_                          [3]uint64
	ahAttr, _                  cAHAttr
	pkeyIndex                  uint16
	_                          [6]byte
	minRNRTimer, portNum       uint8
	timeout, retryCnt          uint8
	rnrRetry                   uint8
	_                          [2]uint32
}

type cQPRateLimitAttr struct {
	rateLimit, maxBurstSz uint32
	typicalPktSz          uint16
	_                     uint32
}

type cSGE struct {
	addr         uintptr
	length, lkey uint32
}

type cFlowAttr struct {
	_                [2]uint32
	size, _          uint16
	numOfSpecs, port uint8
	_                uint32
}

type cFlowSpec[Filter cEthFilter | cIPv4Filter | cIPv6Filter | cUDPFilter] struct {
	kind      uint32 // "type" in C
	size      uint16
	val, mask Filter
}

// The filters hold big-endian values.
type (
	cEthFilter struct {
		dstMAC, _  [6]byte
		_, vlanTag [2]byte
	}
	cIPv4Filter struct {
		_     uint32
		dstIP [4]byte
	}
	cIPv6Filter struct {
		_, dstIP [16]byte
		_        [2]uint32
	}
	cUDPFilter struct{ dstPort, _ [2]byte }
)
