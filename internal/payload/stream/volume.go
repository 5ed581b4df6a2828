package stream

import (
	"github.com/udpreplay/udpreplay/pcap"
)

// A Volume counts datagrams and their payload.
type Volume struct{ Datagrams, Bytes uint64 }

func (v *Volume) Add(d *pcap.Datagram) {
	v.Datagrams++
	v.Bytes += uint64(len(d.Payload))
}
