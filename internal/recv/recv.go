// Package recv counts, times and checks the datagrams that a Source receives.
package recv

import (
	"time"

	"github.com/udpreplay/udpreplay/internal/frame"
)

// Patience is about the longest that a Source waits in one Receive.
const Patience = 10 * time.Millisecond

// A Packet is one received datagram.
type Packet struct {
	frame.Datagram
	Time      int64 // of its arrival, in nanoseconds since 1970
	AfterDrop bool  // this host is known to have dropped the one before it
}

// A Source is a back end. One goroutine uses it.
type Source interface {
	// Receive lends a batch, in the order of arrival, and takes back the last
	// one. An empty batch means that nothing is waiting. The error is io.EOF
	// after the last batch.
	Receive() ([]Packet, error)
	// Stop ends the intake. Receive still gives what came before.
	Stop() error
	// Counters may cost system calls. Dropped stands still after Stop.
	Counters() Counters
	Traits() Traits
	// Close is safe twice.
	Close() error
}

// Counters are a Source's own running totals.
type Counters struct {
	Dropped uint64 // lost by this host, in the socket buffer or the receive queue
	// Bypassed are those of the dropped that reached the kernel, and not the queue pair.
	Bypassed uint64
	Invalid  uint64 // frames that held no whole, undamaged datagram
	Sleeps   uint64 // times that a spinning receiver went to sleep
}

// Traits say how far a Source's figures can be trusted.
type Traits struct {
	Backend      string // "socket", "ibv" or "rdma"
	Clock        string // who stamps packets: "kernel", "nic" or "software"
	Approximate  bool   // merged datagrams share a timestamp, and may count as one drop
	DropsUnknown bool   // the device does not count them
}
