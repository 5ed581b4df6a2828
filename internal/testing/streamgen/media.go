package streamgen

import (
	"bytes"
	"cmp"
	"math/bits"

	"github.com/udpreplay/udpreplay/pcap"
)

// MPEGTS sends, in each step, one video frame and its sound, in datagrams of seven cells.
type MPEGTS struct {
	FirstTime         uint64 // at 90 kHz
	FrameTicks        uint64 // 3600 if 0
	DatagramsPerFrame int
	InRTP             bool
	VideoOnly         bool // every cell has the video's PID and a payload
	// Early gives the ticks by which a step's cells, and so its PCR, come before their usual time. It may be nil.
	Early func(step int) uint64
}

// Datagrams implements Sender.
func (m MPEGTS) Datagrams(steps int) []pcap.Datagram {
	const video, audio, null = 0x100, 0x101, 0x1fff
	var out wire
	counters := map[uint16]byte{video: 5, audio: 14}
	cell := func(pid uint16, adaptation, payload []byte) []byte {
		header := append(be.AppendUint16([]byte{0x47}, pid), 0)
		if len(payload) > 1 {
			header[1] |= 0x40
		}
		if payload != nil {
			counters[pid]++
			header[3] = 0x10
		}
		if pid != null {
			header[3] |= counters[pid] & 15
		}
		if adaptation != nil {
			header[3] |= 0x20
			if payload == nil {
				adaptation = append(adaptation, bytes.Repeat([]byte{0xff}, 183-len(adaptation))...)
			}
			header = append(append(header, byte(len(adaptation))), adaptation...)
		}
		return withData(append(header, payload...), 188)[:188]
	}
	pesTime := func(prefix byte, t uint64) []byte {
		return be.AppendUint16(be.AppendUint16([]byte{prefix<<4 | byte(t>>30&7)<<1 | 1}, uint16(t>>15)<<1|1), uint16(t)<<1|1)
	}
	for step := range steps {
		ticks := cmp.Or(m.FrameTicks, 3600)
		now := m.FirstTime + uint64(step)*ticks
		sent := now
		if m.Early != nil {
			sent -= m.Early(step)
		}
		pcr := be.AppendUint16(be.AppendUint32([]byte{0x10}, uint32(sent>>1)), uint16(sent&1)<<15|0x7e00|299)
		pes := append(append([]byte{0, 0, 1, 0xe0, 0, 0, 0x80, 0xc0, 10}, pesTime(3, now+5*ticks)...), pesTime(1, now+4*ticks)...)
		var cells []byte
		if m.VideoOnly {
			cells = cell(video, pcr, pes)
		} else {
			cells = bytes.Join([][]byte{cell(video, pcr, nil), cell(video, nil, pes), cell(null, nil, []byte{0xff}),
				cell(audio, nil, append([]byte{0, 0, 1, 0xc0, 0, 178, 0x80, 0x80, 5}, pesTime(2, now+ticks)...))}, nil)
		}
		for len(cells) < cmp.Or(m.DatagramsPerFrame, 1)*7*188 {
			cells = append(cells, cell(video, nil, []byte{1})...)
		}
		for ; len(cells) > 0; cells = cells[7*188:] {
			var header []byte
			if m.InRTP {
				header = be.AppendUint32(be.AppendUint32(be.AppendUint16([]byte{0x80, 33}, uint16(65500+len(out))), uint32(now)), 0x1000)
			}
			out.send(0, 0, append(header, cells[:7*188]...))
		}
	}
	return out
}

// VITA49 sends, in each step, a data packet for each stream.
type VITA49 struct {
	Streams     int
	FirstSecond uint32
	FirstCount  int
	Ticks       uint64 // of a step; 1,000,000 if 0
	// The timestamps count picoseconds, unless they count samples: in each second at Rate,
	// or without seconds.
	Rate         uint64
	FreeRunning  bool
	Class        bool
	ContextEvery int // steps; 0 for no context packets
}

// Datagrams implements Sender.
func (v VITA49) Datagrams(steps int) []pcap.Datagram {
	var out wire
	send := func(kind byte, id, count, step int) {
		header := be.AppendUint32([]byte{kind << 4, 0x60 | byte(count+v.FirstCount)&15, 0, 0}, uint32(id))
		if v.Class {
			header[0] |= 8
			header = be.AppendUint64(header, 0x006a621e_0000_0000)
		}
		high, ticks := bits.Mul64(uint64(step), cmp.Or(v.Ticks, 1e6))
		if v.FreeRunning {
			header[1] ^= 0x60 ^ 0x30
		} else {
			var seconds uint64
			seconds, ticks = bits.Div64(high, ticks, cmp.Or(v.Rate, 1e12))
			header = be.AppendUint32(header, v.FirstSecond+uint32(seconds))
			if v.Rate != 0 {
				header[1] ^= 0x20 ^ 0x10
			}
		}
		packet := withData(be.AppendUint64(header, ticks), 0)
		be.PutUint16(packet[2:], uint16(len(packet)/4))
		out.send(0, 0, packet)
	}
	for step := range steps {
		for id := range cmp.Or(v.Streams, 1) {
			if v.ContextEvery > 0 && step%v.ContextEvery == 0 {
				send(4, id, step/v.ContextEvery, step)
			}
			send(1, id, step, step)
		}
	}
	return out
}

// Messages sends MoldUDP64: in each step, one packet with each of Counts messages. A count of 0 is a heartbeat.
type Messages struct {
	First  uint64
	Counts []uint16
}

// Datagrams implements Sender.
func (m Messages) Datagrams(steps int) []pcap.Datagram {
	var out wire
	number := m.First
	for range steps {
		for _, count := range m.Counts {
			out.send(0, 0, withData(be.AppendUint16(be.AppendUint64([]byte("SESSION001"), number), count), 0))
			number += uint64(count)
		}
	}
	return out
}

// An Essence is a payload of ST 2110.
type Essence int

// These are parts 20, 40 and 22 of it.
const (
	RawVideo Essence = iota
	Ancillary
	JPEGXS
)

// ST2110 sends a frame in each step, at 29.97 Hz.
type ST2110 struct {
	Essence           Essence
	Interlaced        bool
	PacketsPerPicture int    // 1 if 0; a picture is a frame, or a field if it is interlaced
	FirstNumber       uint32 // extended
	FirstTimestamp    uint32
	Extension         bool // of the RTP header
	SSRC              uint32
}

// Datagrams implements Sender.
func (v ST2110) Datagrams(steps int) []pcap.Datagram {
	var out wire
	fields, packets := 1, cmp.Or(v.PacketsPerPicture, 1)
	if v.Interlaced {
		fields = 2
	}
	for i := range steps * fields * packets {
		number, picture, packet := v.FirstNumber+uint32(i), i/packets, i%packets
		header := be.AppendUint16([]byte{0x80, 96}, uint16(number))
		header = be.AppendUint32(be.AppendUint32(header, v.FirstTimestamp+uint32(picture*3003/fields)), v.SSRC)
		if packet == packets-1 {
			header[1] |= 0x80
		}
		if v.Extension {
			header[0] |= 0x10
			header = append(header, 0xbe, 0xde, 0, 1, 0x10, 7, 0, 0)
		}
		var field uint32 // 2 for the first, and 3 for the second
		if v.Interlaced {
			field = uint32(2 + picture%2)
		}
		switch v.Essence {
		case RawVideo:
			header = be.AppendUint32(be.AppendUint32(header, number&0xffff0000|64), field&1<<31|uint32(packet)<<16)
		case Ancillary:
			header = be.AppendUint32(be.AppendUint32(header, number&0xffff0000|64), 1<<24|field<<22)
		case JPEGXS:
			header = be.AppendUint32(header, 1<<31|field<<27|uint32(29+picture/fields)%32<<22|uint32(packet))
			if packet == 0 {
				header = append(header, "\x00\x00\x00\x2ajpvs"...)
			}
		}
		out.send(0, 0, withData(header, 64))
	}
	return out
}
