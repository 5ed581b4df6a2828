package pcap

import (
	"net/netip"
	"time"
)

// A Datagram is one UDP datagram of a capture.
type Datagram struct {
	// Time is when it was captured: the zero Time if the file does not say.
	Time time.Time
	// Src and Dst are of one address family and have no zone.
	Src, Dst netip.AddrPort
	// Payload is as long as the UDP header says. It is only lent: it is valid
	// until the function that received it returns, and must not be changed.
	Payload []byte
}
