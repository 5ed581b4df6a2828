package streamgen

import (
	"cmp"
	"math/bits"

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
			frame, header := v.FirstFrame+step, make([]byte, 32)
			le.PutUint32(header, uint32(v.FirstSecond+frame/fps)%(1<<30))
			if v.Legacy {
				header = header[:16]
				header[3] |= 0x40
			}
			le.PutUint32(header[4:], epoch<<24|uint32(frame%fps))
			le.PutUint32(header[8:], uint32(len(header)+cmp.Or(v.DataSize, 64))/8)
			le.PutUint32(header[12:], 1<<26|uint32(thread)<<16|station)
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
			frame, header := c.FirstFrame+step, make([]byte, 64)
			le.PutUint32(header, uint32(frame%frames))
			le.PutUint32(header[4:], uint32(c.FirstSecond+frame/frames*period))
			copy(header[8:], []byte{40, 8, 4, 7<<5 | 2})
			le.PutUint16(header[14:], uint16(period))
			le.PutUint16(header[16:], uint16(thread))
			le.PutUint16(header[24:], 1)
			le.PutUint32(header[28:], uint32(size/8))
			if !c.NoRate {
				le.PutUint64(header[32:], uint64(frames*size/2))
			}
			le.PutUint32(header[40:], 0xFEEDCAFE)
			out.send(0, 0, withData(header, size))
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
			header := make([]byte, 96)
			le.PutUint64(header, p.FirstNumber+step)
			le.PutUint64(header[8:], attoseconds)
			le.PutUint32(header[16:], p.FirstSecond+uint32(seconds))
			le.PutUint32(header[48:], uint32(24*block))
			le.PutUint16(header[58:], 1)
			le.PutUint32(header[60:], 0xBEADFEED)
			header[64] = 2
			out.send(0, 0, withData(header, p.DataSize))
		}
	}
	return out
}
