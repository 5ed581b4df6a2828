package main

import (
	"bufio"
	"encoding/binary"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

const (
	telescopeEndpoint = "239.1.1.1:7148"
	telescopeEngines  = 16
	telescopeHeader   = 64 // bytes of SPEAD before the data
)

// telescopeStream gives packet n of an endless stream: SPEAD of 8,264 bytes from
// 16 engines, whose heaps of 16 packets take turns. It must be asked in order.
func telescopeStream() func(n int) pcap.Datagram {
	const counterItem, timestampItem = 8, 40 // their offsets
	step := streamgen.SPEAD{Engines: telescopeEngines, PacketsPerHeap: 16, Interleave: true, DataSize: 8264 - telescopeHeader}.Datagrams(1)
	return func(n int) pcap.Datagram {
		d := step[n%len(step)]
		if be := binary.BigEndian; n >= len(step) {
			be.PutUint64(d.Payload[counterItem:], be.Uint64(d.Payload[counterItem:])+telescopeEngines)
			be.PutUint64(d.Payload[timestampItem:], be.Uint64(d.Payload[timestampItem:])+4096)
		}
		d.Time = capgen.Start.Add(steady(1e6)(n))
		d.Src, d.Dst = netip.AddrPortFrom(receiver.Addr(), d.Src.Port()), netip.MustParseAddrPort(telescopeEndpoint)
		return d
	}
}

// telescope makes a capture of about that many packets.
func (l *lab) telescope(packets int) capture {
	return l.writeCapture(packets/256*256, telescopeStream())
}

// headersOf makes a pcap of that many frames, which holds only the first bytes of each payload.
func (l *lab) headersOf(packets, kept int, nth func(n int) pcap.Datagram) (path string) {
	path = filepath.Join(l.t.TempDir(), "headers.pcap")
	file, err := os.Create(path)
	testenv.Must(l.t, err)
	defer file.Close()
	out := bufio.NewWriter(file)
	_, _ = out.Write(capgen.Plain.Bytes()) // Flush reports any error
	templates := map[netip.AddrPort][]byte{}
	for n := range packets {
		d := nth(n)
		if templates[d.Src] == nil { // the card is taken at its word for the checksum
			template := frame.NewTemplate(frame.Unrouted(d.Src, d.Dst))
			whole := append(make([]byte, template.Len()), d.Payload...)
			template.Fill(whole, 0)
			templates[d.Src] = whole[:template.Len()]
		}
		headers := templates[d.Src]
		var record [16]byte
		binary.LittleEndian.PutUint32(record[8:], uint32(len(headers)+kept))
		binary.LittleEndian.PutUint32(record[12:], uint32(len(headers)+len(d.Payload)))
		for _, part := range [][]byte{record[:], headers, d.Payload[:kept]} {
			_, _ = out.Write(part)
		}
	}
	testenv.Must(l.t, out.Flush())
	testenv.Must(l.t, file.Sync())
	return path
}
