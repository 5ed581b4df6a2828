// Package recv counts, times and checks the datagrams that a Backend receives.
package recv

import (
	"time"

	"github.com/udpreplay/udpreplay/pcap"
)

// Patience is about the longest that a Backend waits in one Receive.
const Patience = 10 * time.Millisecond

// A Packet is one received datagram.
type Packet struct {
	pcap.Datagram      // its Time is that of its arrival
	AfterDrop     bool // this host is known to have dropped the one before it
}

// A Backend receives packets. One goroutine uses it.
type Backend interface {
	// Receive lends a batch, in the order of arrival, and takes back the last
	// one. An empty batch means that nothing is waiting. The error is io.EOF
	// after the last batch.
	Receive() ([]Packet, error)
	// Stop ends the intake. Receive still gives what came before.
	Stop() error
	// Counters may cost system calls. Dropped stands still after Stop.
	Counters() Counters
	// Clock says what stamps the packets: "kernel", "nic" or "software".
	Clock() string
	// Close is safe twice.
	Close() error
}

// Counters are a Backend's own running totals.
type Counters struct {
	Dropped uint64 // lost by this host, in the socket buffer or the receive queue
	// Bypassed are those of the dropped that reached the kernel, and not the queue pair.
	Bypassed uint64
	Invalid  uint64 // frames that held no whole, undamaged datagram
	Sleeps   uint64 // times that a spinning receiver went to sleep
}
