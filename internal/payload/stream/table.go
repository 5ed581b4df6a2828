package stream

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/pcap"
)

// MaxSubstreams limits the memory that a Table can take.
const MaxSubstreams = 1 << 14

var ErrTooManySources = fmt.Errorf("the capture has more than %d sources; pick some with --match", MaxSubstreams)

// A Key tells substreams apart.
type Key struct {
	frame.Flow
	ID    Identity
	group uint16
}

func keyOf(d *pcap.Datagram, h *Header) Key {
	return Key{frame.Flow{Src: d.Src, Dst: d.Dst}, h.ID, h.Group}
}

// A Substream is the packets of one identity from one socket to another.
type Substream struct {
	Sequence
	Key      Key
	Index    int // substreams are numbered as they appear
	Family   *family
	Packets  uint64
	size     int // of the first payload
	Start    int
	Rate     FrameRate // as stated
	topFrame uint64

	// A count far from the others is held back until the next one confirms it.
	held    uint64
	holding bool
}

// A family is the substreams of one identity from one host. They may each have a
// count, or have one dealt among them. Both possibilities are followed, and
// the one with less loss is picked at the end.
type family struct {
	substreams []*Substream
	Joined     Sequence // unused while there is one substream
}

type familyKey struct {
	host netip.Addr
	id   Identity
}

// A Table follows the counts of one format, in each substream.
type Table struct {
	Numbering
	Substreams []*Substream
	families   []*family
	byKey      map[Key]*Substream
	byFamily   map[familyKey]*family
	latest     *Substream
	Overflow   uint64 // packets beyond MaxSubstreams
	checks     bool
}

func NewTable(n Numbering) *Table {
	return &Table{Numbering: n, byKey: map[Key]*Substream{}, byFamily: map[familyKey]*family{}}
}

// NewCheckTable is for packets that may be corrupted. It takes a lone count that lies
// between the steps of a steady source for wild, and not for a finer stride.
func NewCheckTable(n Numbering) *Table {
	t := NewTable(n)
	t.checks = true
	return t
}

// Observe takes a packet. It returns nil if there is no room for its substream.
func (t *Table) Observe(d *pcap.Datagram, h *Header) *Substream {
	f := t.Find(keyOf(d, h), h.Bits)
	if f == nil {
		return nil
	}
	if f.Packets == 0 {
		f.size, f.Start, f.Rate = len(d.Payload), h.Start, h.Rate
	}
	t.Add(f, h.Count)
	return f
}

func (t *Table) Find(key Key, bits uint8) *Substream {
	if t.latest != nil && t.latest.Key == key {
		return t.latest
	}
	f := t.byKey[key]
	if f == nil {
		if len(t.Substreams) == MaxSubstreams {
			t.Overflow++
			return nil
		}
		f = &Substream{Sequence: Sequence{Bits: bits, Stride: t.Step}, Key: key, Index: len(t.Substreams)}
		t.byKey[key], t.Substreams = f, append(t.Substreams, f)
		t.adopt(f)
	}
	t.latest = f
	return f
}

func (t *Table) adopt(f *Substream) {
	key := familyKey{f.Key.Src.Addr(), f.Key.ID}
	kin := t.byFamily[key]
	if kin == nil {
		kin = &family{}
		t.byFamily[key], t.families = kin, append(t.families, kin)
	}
	if len(kin.substreams) == 1 {
		kin.Joined = kin.substreams[0].Sequence
		kin.Joined.holes = slices.Clone(kin.Joined.holes)
	}
	kin.substreams, f.Family = append(kin.substreams, f), kin
}

func (t *Table) Add(f *Substream, count uint64) {
	f.Packets++
	wasHolding := f.holding
	f.holding = false
	if f.Distinct >= 8 && t.apart(f, count, f.Count(f.High)) {
		if !wasHolding || t.apart(f, count, f.held) {
			f.held, f.holding = count, true
			return
		}
		t.accept(f, f.held)
	}
	t.accept(f, count)
}

// apart reports whether two counts are a million strides, or 256 s, apart; or, in a check,
// out of step where that is rare.
func (t *Table) apart(f *Substream, a, b uint64) bool {
	distance := Magnitude(Difference(a, b, f.Bits))
	return distance>>max(20, t.FrameBits+8) > f.Stride ||
		t.checks && distance != f.Stride && f.Stride > 1 && distance%f.Stride != 0 && f.Distinct >= settledAfter && f.Steady() && f.Wild() <= f.Distinct/8
}

func (t *Table) accept(f *Substream, count uint64) {
	if f.Distinct > 0 && Magnitude(f.position(count)) > maxPosition {
		return
	}
	f.add(count)
	f.topFrame = max(f.topFrame, LowBits(count, t.FrameBits))
	if kin := f.Family; len(kin.substreams) > 1 && Magnitude(kin.Joined.position(count)) <= maxPosition {
		kin.Joined.add(count)
	}
}

// Wild is how many of the substream's counts belong nowhere near the others.
func (f *Substream) Wild() uint64 { return f.Packets - f.Distinct - f.Duplicated }
