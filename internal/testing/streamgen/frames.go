package streamgen

import (
	"cmp"
	"math/bits"

	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/pcap"
)

// VDIF sends, in each step, one frame of real 2-bit samples for each thread.
type VDIF struct {
	Threads                 int
	Groups                  int // frames are dealt to so many ports
	FPS                     int // 1000 if 0
	FirstSecond, FirstFrame int
	Legacy                  bool
	VTP                     bool // one counter for all threads and groups
	FirstVTP                uint64
	DataSize                int // a multiple of 8
}

// Datagrams implements Sender.
func (v VDIF) Datagrams(steps int) []pcap.Datagram {
	const epoch, station = 40, 0x4b41
	var out wire
	fps := cmp.Or(v.FPS, 1000)
	for step := range steps {
		for thread := range cmp.Or(v.Threads, 1) {
			frame := v.FirstFrame + step
			header := format.VDIFHeader{Epoch: epoch, Seconds: uint32(v.FirstSecond + frame/fps),
				Frame: uint32(frame % fps), Station: station,
				Thread: uint16(thread), Channels: 1, Bits: 2, DataSize: uint32(cmp.Or(v.DataSize, 64)), Legacy: v.Legacy}.Append(nil)
			if v.VTP {
				header = append(le.AppendUint64(nil, v.FirstVTP+uint64(len(out))), header...)
			}
			out.send(0, len(out)%cmp.Or(v.Groups, 1), withData(header, v.DataSize))
		}
	}
	return out
}

// CODIF sends, in each step, one frame of complex 8-bit samples for each thread.
type CODIF struct {
	Threads                 int
	Frames, Period          int // so many frames in so many seconds; 1000 in 27 if 0
	FirstSecond, FirstFrame int
	NoRate                  bool // the header leaves out the samples in a period
	DataSize                int  // a multiple of 8
}

// Datagrams implements Sender.
func (c CODIF) Datagrams(steps int) []pcap.Datagram {
	var out wire
	frames, period, size := cmp.Or(c.Frames, 1000), cmp.Or(c.Period, 27), cmp.Or(c.DataSize, 64)
	for step := range steps {
		for thread := range cmp.Or(c.Threads, 1) {
			frame := c.FirstFrame + step
			header := format.CODIFHeader{Epoch: 40, Bits: 8,
				Seconds: uint32(c.FirstSecond + frame/frames*period), Frame: uint32(frame % frames),
				Period: uint16(period), Thread: uint16(thread), Channels: 1, DataSize: uint32(size)}
			if !c.NoRate {
				header.SamplesPerPeriod = uint64(frames * size / 2)
			}
			out.send(0, 0, withData(header.Append(nil), size))
		}
	}
	return out
}

// PSR sends, in each step, one packet for each block of 24 channels, in the
// revision that has attoseconds and seconds.
type PSR struct {
	Blocks      int
	FirstNumber uint64
	FirstSecond uint32
	Interval    uint64 // attoseconds; those of SKA-Low if 0
	DataSize    int
}

// Datagrams implements Sender.
func (p PSR) Datagrams(steps int) []pcap.Datagram {
	var out wire
	for step := range uint64(steps) {
		high, low := bits.Mul64(step, cmp.Or(p.Interval, 6_635_520e9))
		seconds, attoseconds := bits.Div64(high, low, 1e18)
		for block := range cmp.Or(p.Blocks, 1) {
			header := format.PSRHeader{Number: p.FirstNumber + step, Attoseconds: attoseconds, Seconds: p.FirstSecond + uint32(seconds),
				FirstChannel: uint32(24 * block), Beam: 1}
			out.send(0, 0, withData(header.Append(nil), p.DataSize))
		}
	}
	return out
}
