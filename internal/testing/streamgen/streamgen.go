// Package streamgen makes the packets of live senders, for tests. It uses the formats'
// own encoders, but works out each packet's counters itself, so that a mistake in advancing shows.
//
// Except for an Instrument, the zero value of each sender works. Its first n steps are the same however
// many are asked for, and only headers change from step to step. Datagrams go
// from 127.0.0.1 to 127.0.0.1, ports 7148 and up, 100 µs apart.
package streamgen

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/pcap"
)

// A Sender makes a stream.
type Sender interface {
	// Datagrams returns what is sent in so many steps of time.
	Datagrams(steps int) []pcap.Datagram
}

var (
	be = binary.BigEndian
	le = binary.LittleEndian

	loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
)

type wire []pcap.Datagram

func (w *wire) send(sender, group int, payload []byte) {
	*w = append(*w, pcap.Datagram{
		Time:    time.Unix(1_700_000_000, 100_000*int64(len(*w))),
		Src:     netip.AddrPortFrom(loopback, uint16(40000+sender)),
		Dst:     netip.AddrPortFrom(loopback, uint16(7148+group)),
		Payload: payload,
	})
}

// withData appends size bytes of samples, or 64 if size is 0.
func withData(header []byte, size int) []byte {
	for i := range cmp.Or(size, 64) {
		header = append(header, byte(i*37+11))
	}
	return header
}

// Merge joins neighbours of one flow as an offload does: up to most of them,
// all of one size but for a shorter last.
func Merge(datagrams []pcap.Datagram, most int) (merged []pcap.Datagram) {
	var size, count int
	for _, d := range datagrams {
		if n := len(merged); n > 0 && count < most && len(d.Payload) <= size {
			if last := &merged[n-1]; last.Src == d.Src && last.Dst == d.Dst && len(last.Payload) == count*size {
				last.Payload = append(last.Payload, d.Payload...)
				count++
				continue
			}
		}
		d.Payload, size, count = slices.Clone(d.Payload), len(d.Payload), 1
		merged = append(merged, d)
	}
	return merged
}

// Counter sends a packet in each step, with a number in it.
type Counter struct {
	Offset, Width int // in bytes; Width is 8 if 0
	LittleEndian  bool
	First, Stride uint64 // Stride is 1 if 0
	Groups        int    // packets are dealt to so many ports
	DataSize      int    // bytes after the number
}

// Datagrams implements Sender.
func (c Counter) Datagrams(steps int) []pcap.Datagram {
	var out wire
	for step := range steps {
		number := le.AppendUint64(nil, c.First+uint64(step)*cmp.Or(c.Stride, 1))[:cmp.Or(c.Width, 8)]
		if !c.LittleEndian {
			slices.Reverse(number)
		}
		out.send(0, step%cmp.Or(c.Groups, 1), withData(append(make([]byte, c.Offset), number...), c.DataSize))
	}
	return out
}

// RTP sends, in each step, one frame for each SSRC. The payload type is PCMU.
type RTP struct {
	Sources         int // SSRCs, from 0x1000 up
	PacketsPerFrame int // they share a timestamp
	FirstNumber     uint16
	FirstTimestamp  uint32
	TimestampStep   uint32 // 160 if 0
	DataSize        int
}

// Datagrams implements Sender.
func (r RTP) Datagrams(steps int) []pcap.Datagram {
	var out wire
	perFrame := cmp.Or(r.PacketsPerFrame, 1)
	for packet := range steps * perFrame {
		for source := range cmp.Or(r.Sources, 1) {
			header := be.AppendUint16([]byte{0x80, 0}, r.FirstNumber+uint16(packet+1000*source))
			header = be.AppendUint32(header, r.FirstTimestamp+uint32(packet/perFrame)*cmp.Or(r.TimestampStep, 160))
			out.send(0, 0, withData(be.AppendUint32(header, uint32(0x1000+source)), r.DataSize))
		}
	}
	return out
}
