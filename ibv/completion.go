package ibv

import "fmt"

// A Completion reports the end of a request. After a failure only ID and Status
// are valid, the request may have been an unsignalled one, and the QP is in the
// error state, where all its other requests end with [StatusFlushed].
type Completion struct { // laid out as struct ibv_wc
	ID        uint64
	Status    Status
	opcode    uint32
	vendorErr uint32
	Bytes     uint32 // the length of what was received, with any padding
	_         [12]byte
	wcFlags   uint32
	_         [8]byte
}

// Received reports whether a successful completion is that of a receive.
func (c *Completion) Received() bool { return c.opcode&wcRecv != 0 }

// ChecksumOK reports whether the device found a received frame's IP and UDP
// checksums right. False is no verdict: many devices check only IPv4, or nothing.
func (c *Completion) ChecksumOK() bool { return c.wcFlags&wcIPCsumOK != 0 }

// Err returns nil for a success, and else an error that wraps the Status.
func (c *Completion) Err() error {
	if c.Status == StatusSuccess {
		return nil
	}
	return c.failure()
}

func (c *Completion) failure() error {
	return failed("failed completion", fmt.Errorf("%w, vendor code %#x", c.Status, c.vendorErr))
}

// A Status is a value of enum ibv_wc_status.
type Status uint32

// The statuses that callers tell apart. There are others.
const (
	StatusSuccess              Status = 0
	StatusLocalLength          Status = 1 // such as a receive buffer that is too short
	StatusLocalProtection      Status = 4 // a wrong key, or bytes outside the region
	StatusFlushed              Status = 5
	StatusRemoteInvalidRequest Status = 9  // the peer's buffer was too short
	StatusRetriesExceeded      Status = 12 // the peer is gone
	StatusRNRRetriesExceeded   Status = 13 // the peer posted no receive
)

const (
	statusLocalQPOperation = 2
	statusRemoteOperation  = 11
	statusFatal            = 19
	statusGeneral          = 21
)

func (s Status) Error() string {
	return nameOf(int(s), "status", []string{
		StatusSuccess:              "success",
		StatusLocalLength:          "local length error",
		statusLocalQPOperation:     "local QP operation error",
		StatusLocalProtection:      "local protection error",
		StatusFlushed:              "flushed from a failed QP",
		StatusRemoteInvalidRequest: "the peer refused the message",
		statusRemoteOperation:      "the peer could not store the message",
		StatusRetriesExceeded:      "the peer does not answer",
		StatusRNRRetriesExceeded:   "the peer has no receive posted",
		statusFatal:                "fatal device error",
		statusGeneral:              "general error",
	})
}
