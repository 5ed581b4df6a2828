package check

import (
	"cmp"
	"fmt"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// MaxSubstreams limits the memory that a Table can take.
const MaxSubstreams = 1 << 14

// heldAfter is how many counts a substream needs, to show that another does not belong to it.
const heldAfter = 8

// ErrTooManySources is for a planner whose Table has overflowed.
var ErrTooManySources = fmt.Errorf("the capture has more than %d sources; pick some with --match", MaxSubstreams)

// A Key tells substreams apart.
type Key struct {
	frame.Flow
	ID    stream.Identity
	group uint16
}

func KeyOf(d *pcap.Datagram, h *stream.Header) Key {
	return Key{frame.Flow{Src: d.Src, Dst: d.Dst}, h.ID, h.Group}
}

// A Substream is the packets of one identity from one socket to another.
type Substream struct {
	Sequence
	Key   Key
	Index int // substreams are numbered as they appear
	// Line is the Index of the first substream that is certainly of the same source.
	Line    int
	Family  *family
	Packets uint64 // that have a count
	Start   int
	Rate    stream.FrameRate // as stated
	Size    int              // of the first payload, or heap

	anonymous bool
	sizesVary bool
	topFrame  uint64
	shares    []share    // in the families that have other members
	next      *Substream // the last that followed it, since sources mostly take turns
	fields    []namedValue

	// A count far from the others is held back until the next one confirms it.
	held    stream.Header
	holding bool

	suspects       []suspect // in the order in which they came
	acceptedPacket uint64    // the latest that was believed while there were suspects
	opening        [heldAfter]arrival
	roseAt         int64 // when High last did, in Unix ns
	periodGap      int64 // the shortest wait for a new period, in ns; 0 until there is one
}

func (f *Substream) isOf(d *pcap.Datagram, h *stream.Header) bool {
	k := &f.Key
	return k.ID[0] == h.ID[0] && k.ID[1] == h.ID[1] && k.ID[2] == h.ID[2] && k.group == h.Group && k.Dst == d.Dst && k.Src == d.Src
}

// Wild is how many of the substream's counts belong nowhere near the others.
func (f *Substream) Wild() uint64 { return f.Packets - f.originals - f.Duplicated }

// A Table follows the counts of one format, in each substream.
type Table struct {
	stream.Numbering
	Substreams []*Substream
	Overflow   uint64 // packets beyond MaxSubstreams

	byKey     map[Key]*Substream
	latest    *Substream
	families  map[familyKey]*family
	roots     []*family
	arrivals  *Arrivals
	checks    bool
	unwrapper *Unwrapper // may be nil
}

// NewTable is for planning, in which senders stay apart and no packet is taken for damaged.
func NewTable(n stream.Numbering) *Table {
	return &Table{Numbering: n, byKey: map[Key]*Substream{}, families: map[familyKey]*family{}, arrivals: new(Arrivals),
		unwrapper: NewUnwrapper(n)}
}

// NewCheckTable is for packets that may be corrupted, and for sources that may change their
// address. It takes a lone count between the steps of a steady source for wild, and not for a finer stride.
func NewCheckTable(n stream.Numbering, arrivals *Arrivals) *Table {
	t := NewTable(n)
	t.checks, t.arrivals = true, arrivals
	return t
}

// Observe takes a packet, and unwraps its count if the format needs that. It returns nil if there is no room for its substream.
func (t *Table) Observe(d *pcap.Datagram, h *stream.Header) *Substream {
	if t.unwrapper != nil {
		t.unwrapper.Unwrap(d, h)
	}
	f := t.SubstreamOf(d, h)
	if f == nil {
		return nil
	}
	t.Hear(f)
	if len(d.Payload) != f.Size {
		f.sizesVary = true
	}
	if h.Bits != 0 {
		t.add(f, h)
	}
	return f
}

// SubstreamOf finds a packet's substream, or makes it. It returns nil if there is no room.
func (t *Table) SubstreamOf(d *pcap.Datagram, h *stream.Header) *Substream {
	latest := t.latest
	switch {
	case latest == nil:
	case latest.isOf(d, h):
		return latest
	case latest.next.isOf(d, h):
		t.latest = latest.next
		return t.latest
	}
	key := KeyOf(d, h)
	f := t.byKey[key]
	if f == nil {
		f = t.open(key, h)
		if f == nil {
			return nil
		}
		f.Size = len(d.Payload)
	}
	if latest != nil {
		latest.next = f
	}
	t.latest = f
	return f
}

// Find is like SubstreamOf, for a planner that has only the key.
func (t *Table) Find(key Key, bits uint8) *Substream {
	if f := t.byKey[key]; f != nil {
		return f
	}
	return t.open(key, &stream.Header{Bits: bits})
}

func (t *Table) open(key Key, h *stream.Header) *Substream {
	if len(t.Substreams) == MaxSubstreams {
		t.Overflow++
		return nil
	}
	f := &Substream{Key: key, Index: len(t.Substreams), Start: h.Start, Rate: h.Rate, anonymous: h.Anonymous}
	f.Bits, f.Stride, f.next = h.Bits, t.Step, f
	t.byKey[key], t.Substreams = f, append(t.Substreams, f)
	t.arrivals.welcome(f)
	t.adopt(f)
	return f
}

// Hear notes that a packet of the substream has come. Observe does that too.
func (t *Table) Hear(f *Substream) {
	f.hear(t.arrivals)
	for i := range f.shares {
		f.shares[i].family.Joined.hear(t.arrivals)
	}
}

// Add takes a count of the substream. Observe does that too.
func (t *Table) Add(f *Substream, count uint64) { t.add(f, &stream.Header{Count: count}) }

func (t *Table) add(f *Substream, h *stream.Header) {
	f.Packets++
	wasHolding := f.holding
	f.holding = false
	if f.originals >= heldAfter && t.apart(f, h.Count, f.Count(f.High)) {
		if !wasHolding || t.apart(f, h.Count, f.held.Count) {
			f.held, f.holding = *h, true
			return
		}
		t.accept(f, &f.held)
		t.accept(f, h)
		return
	}
	if t.checks {
		t.screen(f, h)
	} else {
		t.accept(f, h)
	}
}

// apart reports whether two counts are a million strides, or 256 s, apart; or, in a check,
// out of step where that is rare.
func (t *Table) apart(f *Substream, a, b uint64) bool {
	distance := stream.Magnitude(stream.Difference(a, b, f.Bits))
	switch {
	case distance == f.Stride:
		return false
	case distance>>max(20, t.FrameBits+8) > f.Stride:
		return true
	}
	return t.checks && f.Stride > 1 && distance%f.Stride != 0 && f.Distinct >= settledAfter && f.Steady() && f.Wild() <= f.Distinct/8
}

func (t *Table) accept(f *Substream, h *stream.Header) {
	high := f.High
	_, isNew := t.take(&f.Sequence, h)
	if f.High > high {
		if t.FrameBits != 0 && f.Count(high)>>t.FrameBits != f.Count(f.High)>>t.FrameBits {
			f.notePeriodGap(t.arrivals.now - cmp.Or(f.roseAt, f.firstHeard))
		}
		f.roseAt = t.arrivals.now
	}
	if t.FrameBits != 0 {
		f.topFrame = max(f.topFrame, stream.LowBits(h.Count, t.FrameBits))
	}
	for i := range f.shares {
		t.share(&f.shares[i], h, isNew)
	}
}

// take gives a packet to one sequence, and returns its position there.
func (t *Table) take(s *Sequence, h *stream.Header) (at int64, isNew bool) {
	switch {
	case s.originals == 0:
		s.Origin = h.Count
		s.laps.begin(h, t.arrivals.now)
	case s.isNarrow(h):
		at = s.High + s.laps.step(h, t.arrivals.now)
	default:
		at = s.Position(h.Count)
	}
	if stream.Magnitude(at) > MaxPosition {
		return s.High, false
	}
	steps := s.steps
	if t.CountsMessages {
		isNew = s.addRun(at, at+int64(h.Messages))
	} else {
		isNew = s.add(at)
	}
	if s.steps > steps {
		s.longestWait = max(s.longestWait, t.arrivals.packets-s.lastPlace)
	}
	s.lastPlace = t.arrivals.packets
	return at, isNew
}
