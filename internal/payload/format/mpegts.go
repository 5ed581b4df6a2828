package format

import (
	"encoding/binary"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// An MPEG transport stream (ISO/IEC 13818-1) is cells of one size, of which a datagram holds several.
const (
	cellSize, cellSync = 188, 0x47
	longCellSize       = cellSize + 16 // with a trailer
	nullPID            = 0x1fff
	// Its times count at this rate in Hz, and wrap at this width. A PCR also has a finer part.
	mpegRate, mpegTimeBits = 90_000, 33
)

// mpegTS is that stream, bare or inside RTP.
type mpegTS struct{}

func parseMPEGTS(options string) (loop.Loopable, error) {
	return mpegTS{}, stream.Options{}.Parse(options)
}

func (mpegTS) String() string { return "MPEG-TS" }

// findCells returns where a payload's cells begin and end. They begin after 0 only inside RTP.
func findCells(payload []byte) (start, end int, ok bool) {
	end = len(payload)
	if (rtp{}).Recognises(payload) {
		start, end = rtpBody(payload)
	}
	if end <= start || cellStride(payload[start:end]) == 0 {
		return 0, 0, false
	}
	return start, end, true
}

// cellStride is the distance from each cell to the next, or 0 if these are not cells.
func cellStride(cells []byte) int {
	for _, stride := range [...]int{cellSize, longCellSize} {
		at := 0
		for at+stride <= len(cells) && cells[at] == cellSync {
			at += stride
		}
		if at == len(cells) {
			return stride
		}
	}
	return 0
}

func (mpegTS) Recognises(payload []byte) bool {
	_, _, ok := findCells(payload)
	return ok
}

func (mpegTS) AppendFields(fields []stream.Range, payload []byte) []stream.Range {
	start, end, ok := findCells(payload)
	if start > 0 || !ok {
		fields = rtp{}.AppendFields(fields, payload)
	}
	return append(fields, stream.Range{From: uint64(start), To: uint64(end)})
}

func (mpegTS) ReadTime(payload []byte) (stream.Header, bool) {
	start, end, _ := findCells(payload)
	if start > 0 {
		return rtp{}.ReadTime(payload)
	}
	for stride := cellStride(payload[start:end]); start < end; start += stride {
		if c := (*cell)(payload[start:]); c.pcr() != nil {
			return stream.Header{ID: stream.Identity{uint64(c.pid())}, Count: readPCR(c.pcr()), Bits: mpegTimeBits}, true
		}
	}
	return stream.Header{}, false
}

type cell [cellSize]byte

func (c *cell) pid() uint16 { return binary.BigEndian.Uint16(c[1:]) & 0x1fff }

// continuity is the PID's counter. It rises only in cells that have a payload.
func (c *cell) continuity() uint8 { return c[3] & 15 }
func (c *cell) hasPayload() bool  { return c[3]&0x10 != 0 }

// startsUnit reports whether a PES packet or a table begins in the cell.
func (c *cell) startsUnit() bool { return c[1]&0x40 != 0 }

// adaptation returns the adaptation field, without its length.
func (c *cell) adaptation() []byte {
	if c[3]&0x20 == 0 {
		return nil
	}
	return c[5:min(5+int(c[4]), cellSize)]
}

func (c *cell) announcesDiscontinuity() bool {
	field := c.adaptation()
	return len(field) > 0 && field[0]&0x80 != 0
}

// pcr returns the bytes of the program clock reference, or nil.
func (c *cell) pcr() []byte {
	if field := c.adaptation(); len(field) >= 7 && field[0]&0x10 != 0 {
		return field[1:7]
	}
	return nil
}

func (c *cell) payload() []byte {
	switch {
	case !c.hasPayload():
		return nil
	case c[3]&0x20 == 0:
		return c[4:]
	}
	return c[5+len(c.adaptation()):]
}

// A pesHeader begins a video frame, or some audio frames. Its times are nil if it has none.
type pesHeader struct {
	streamID byte
	pts, dts []byte
	cut      bool // its times may lie in the next cell
}

func (c *cell) pesHeader() (h pesHeader) {
	const timesAt, timeSize = 9, 5
	data := c.payload()
	scrambled := c[3]&0xc0 != 0
	if !c.startsUnit() || scrambled || len(data) < 4 || string(data[:3]) != "\x00\x00\x01" {
		return h
	}
	h.streamID = data[3]
	switch h.streamID {
	case 0xbc, 0xbe, 0xbf, 0xf0, 0xf1, 0xf2, 0xf8, 0xff: // these have no further header
		return h
	}
	h.cut = len(data) < timesAt
	if h.cut || data[7]&0x80 == 0 {
		return h
	}
	times := 1 + int(data[7]>>6&1)
	h.cut = len(data) < timesAt+times*timeSize
	if h.cut {
		return h
	}
	h.pts = data[timesAt:][:timeSize]
	if times == 2 {
		h.dts = data[timesAt+timeSize:][:timeSize]
	}
	return h
}

var fiveBytes = stream.Field{Width: 5}

func readPCR(field []byte) uint64 { return fiveBytes.Get(field) >> 7 }

// A PTS or DTS is cut into 3, 15 and 15 bits, with a marker bit after each part.
const pesTimeMask = 7<<33 | 0x7fff<<17 | 0x7fff<<1

func readPESTime(field []byte) uint64 {
	n := fiveBytes.Get(field)
	return n>>33&7<<30 | n>>17&0x7fff<<15 | n>>1&0x7fff
}

// advance adds to the continuity counter, and to every time.
func (c *cell) advance(continuity uint8, ticks uint64) {
	c[3] = c[3]&0xf0 | (c[3]+continuity)&15
	if field := c.pcr(); field != nil {
		fiveBytes.Add(field, ticks<<7)
	}
	h := c.pesHeader()
	for _, field := range [...][]byte{h.pts, h.dts} {
		if field != nil {
			t := readPESTime(field) + ticks
			fiveBytes.Set(field, fiveBytes.Get(field)&^pesTimeMask|t>>30&7<<33|t>>15&0x7fff<<17|t&0x7fff<<1)
		}
	}
}
