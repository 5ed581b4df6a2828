package source

import (
	"context"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/pcap"
)

// heldChunkBytes is a multiple of the page size, with room for any datagram.
const heldChunkBytes = 256 << 10

// A heldDatagram stands before each payload in a chunk, at a multiple of 8.
type heldDatagram struct {
	seconds     int64
	nanoseconds int32
	flow        uint32 // an index of Held.flows
	size        int
}

const heldDatagramBytes = int(unsafe.Sizeof(heldDatagram{}))

// A Held pipe keeps its datagrams in memory, so that they can be read again.
type Held struct {
	Pipe     Reader
	Budget   int64 // bytes
	TooLarge error // for a pipe that needs more
	// Spent makes the next reading the last. It gives the memory back as it goes, so that
	// what it fills can take its place.
	Spent bool

	filled bool
	chunks [][]byte
	flows  []frame.Flow
	report pcap.Report
	err    error
}

// ReadsOnce implements Source.
func (h *Held) ReadsOnce() bool { return h.Spent }

// Read implements Source.
func (h *Held) Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error) {
	if !h.filled {
		h.filled = true
		h.report, h.err = h.fill(ctx)
	}
	if h.err != nil {
		return h.report, h.err
	}
	for i, chunk := range h.chunks {
		if err := ctx.Err(); err != nil {
			return h.report, err
		}
		if err := h.readChunk(chunk, yield); err != nil {
			return h.report, err
		}
		if h.Spent {
			_ = unix.Madvise(chunk[:cap(chunk)], unix.MADV_DONTNEED) // or else the garbage collector frees it
			h.chunks[i] = nil
		}
	}
	return h.report, nil
}

func (h *Held) readChunk(chunk []byte, yield func(*pcap.Datagram) error) error {
	var d pcap.Datagram
	for len(chunk) > 0 {
		held := (*heldDatagram)(unsafe.Pointer(&chunk[0]))
		flow := h.flows[held.flow]
		d = pcap.Datagram{Time: time.Unix(held.seconds, int64(held.nanoseconds)), Src: flow.Src, Dst: flow.Dst}
		d.Payload = chunk[heldDatagramBytes:][:held.size:held.size]
		if err := yield(&d); err != nil {
			return err
		}
		chunk = chunk[heldBytes(held.size):]
	}
	return nil
}

func heldBytes(payload int) int { return (heldDatagramBytes + payload + 7) &^ 7 }

func (h *Held) fill(ctx context.Context) (pcap.Report, error) {
	numbers := map[frame.Flow]uint32{}
	return h.Pipe.Read(ctx, func(d *pcap.Datagram) error {
		flow := frame.Flow{Src: d.Src, Dst: d.Dst}
		number, known := numbers[flow]
		if !known {
			number = uint32(len(h.flows))
			numbers[flow], h.flows = number, append(h.flows, flow)
		}
		room := h.reserve(heldBytes(len(d.Payload)))
		if room == nil {
			return h.TooLarge
		}
		*(*heldDatagram)(unsafe.Pointer(&room[0])) = heldDatagram{d.Time.Unix(), int32(d.Time.Nanosecond()), number, len(d.Payload)}
		copy(room[heldDatagramBytes:], d.Payload)
		return nil
	})
}

// reserve returns nil if the budget is used up.
func (h *Held) reserve(bytes int) []byte {
	if n := len(h.chunks); n == 0 || len(h.chunks[n-1])+bytes > cap(h.chunks[n-1]) {
		if int64(n+1)*heldChunkBytes > h.Budget {
			return nil
		}
		h.chunks = append(h.chunks, make([]byte, 0, max(heldChunkBytes, bytes)))
	}
	last := &h.chunks[len(h.chunks)-1]
	used := len(*last)
	*last = (*last)[:used+bytes]
	return (*last)[used:]
}
