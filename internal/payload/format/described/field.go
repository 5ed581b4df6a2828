package described

import (
	"encoding/binary"
	"math/bits"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// window is the bytes of one load. No packet is shorter.
const window = 8

// A field is a stream.Field that is read with one load. Its offsets are negative if it counts from
// the end. The zero field is absent, and reads as 0.
type field struct {
	stream.Field
	at    int   // of its window, which reaches no further than it must
	shift uint8 // within that
	mask  uint64
	own   uint64 // its bits, in the window as a big-endian number
	bcd   bool
	wrap  uint64 // 0 if it wraps at its width
}

func newField(place stream.Field) field {
	f := field{Field: place, at: place.End() - window, mask: place.Most()}
	if f.Offset >= 0 {
		f.at = max(f.at, 0)
	}
	f.shift = f.Shift + uint8(8*(f.at+window-f.End()))
	if f.LittleEndian {
		f.shift = f.Shift + uint8(8*(f.Offset-f.at))
	}
	f.own = f.placed(f.mask)
	return f
}

func (f *field) exists() bool { return f.mask != 0 }

func (f *field) bits() uint8 { return uint8(bits.Len64(f.mask)) }

func (f *field) overlaps(other *field) bool {
	if f.at > other.at {
		f, other = other, f
	}
	return f.own<<(8*uint(other.at-f.at))&other.own != 0
}

// in is the field as it lies in a payload of that size.
func (f field) in(size int) field {
	if f.Offset < 0 {
		f.Offset, f.at = f.Offset+size, f.at+size
	}
	return f
}

// get does not decode BCD, so that it is inlined.
func (f *field) get(payload []byte) uint64 {
	n := binary.LittleEndian.Uint64(payload[f.at+f.at>>63&len(payload):])
	if !f.LittleEndian {
		n = bits.ReverseBytes64(n)
	}
	return n >> (f.shift & 63) & f.mask
}

// decode takes what get gives.
func (f *field) decode(n uint64) uint64 {
	if f.bcd {
		return rebase(n, 16, 10)
	}
	return n
}

// rebase reads a number's digits in one base as those of another.
func rebase(n, from, to uint64) (value uint64) {
	for worth := uint64(1); n != 0; n, worth = n/from, worth*to {
		value += n % from * worth
	}
	return value
}

// placed gives a window that holds only a value, as a big-endian number.
func (f *field) placed(value uint64) uint64 {
	n := value & f.mask << (f.shift & 63)
	if f.LittleEndian {
		return bits.ReverseBytes64(n)
	}
	return n
}

// A writer changes a payload, and sums up what that does to the checksums.
type writer struct {
	payload   []byte // may be only its head
	base      int    // is added to each offset
	change    frame.Change
	crc       *crcAmender // may be nil
	crcChange uint64
}

// set takes a field whose offset is not negative.
func (w *writer) set(f *field, value uint64) {
	if f.bcd {
		value = rebase(value, 10, 16)
	}
	at := w.base + f.at
	bytes := w.payload[at : at+window]
	before := binary.BigEndian.Uint64(bytes)
	after := before&^f.own | f.placed(value)
	if after == before { // a store would stall the load of a window that overlaps this one
		return
	}
	binary.BigEndian.PutUint64(bytes, after)
	w.change = w.change.With(at, before, after)
	if w.crc != nil {
		w.crcChange = w.crc.note(w.crcChange, at, before, after)
	}
}

// put is set for a binary field, in a packet that has no checksum of its own.
func (f *field) put(payload []byte, change frame.Change, value uint64) frame.Change {
	bytes := payload[f.at : f.at+window]
	before := binary.BigEndian.Uint64(bytes)
	after := before&^f.own | f.placed(value)
	binary.BigEndian.PutUint64(bytes, after)
	return change.With(f.at, before, after)
}

// finish amends the CRC.
func (w *writer) finish() frame.Change {
	if crc := w.crc; crc != nil {
		w.base, w.crc = 0, nil
		w.set(&crc.at, crc.amended(w.payload, w.crcChange))
	}
	return w.change
}

// A stated number is fixed, or else the header gives it: by a list, or by a factor and an offset.
type stated struct {
	field
	times, plus uint64
	values      []uint64
}

func (s *stated) isKnown() bool { return s.exists() || s.plus != 0 }

// of is 0 if the list has no such entry.
func (s *stated) of(payload []byte) uint64 {
	n := s.get(payload)
	if s.values == nil {
		return min(n, 1<<32)*s.times + s.plus
	}
	if n < uint64(len(s.values)) {
		return s.values[n]
	}
	return 0
}
