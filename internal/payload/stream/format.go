// Package stream is the one model of what payloads hold, whatever their format: a packet's
// identity, count and time. Packages check, loop and identify are written once over it, and
// package format has the formats. None of the first four knows a format by name.
package stream

import (
	"fmt"
	"strconv"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Rule is a format, with the text that named it and gave it its options.
type Rule struct {
	Text   string
	Format Format
	Flows  endpoint.Filter // those that it applies to
}

func (r *Rule) AppliesTo(d *pcap.Datagram) bool {
	return len(r.Flows) == 0 || r.Flows.Passes(d.Src, d.Dst, true)
}

// SourceOf gives the identity that a datagram names, by the first of the rules that finds one.
func SourceOf(rules []Rule, d *pcap.Datagram) (id Identity, named bool) {
	for i := range rules {
		if h, ok := rules[i].Format.Read(d.Payload); ok && !h.Anonymous && rules[i].AppliesTo(d) {
			return h.ID, true
		}
	}
	return Identity{}, false
}

// String returns the rule as it was written.
func (r Rule) String() string { return r.Text }

// A Format is a payload layout, with the options that a rule gave it.
type Format interface {
	fmt.Stringer // its name in a sentence
	Recognises(payload []byte) bool
	// Read gives a packet's identity, count and time.
	Read(payload []byte) (Header, bool)
	// ReadTime is like Read, but its count is the one that best shows the passing of time.
	ReadTime(payload []byte) (Header, bool)
	// AppendFields adds what may advance in a payload that it recognises.
	AppendFields(fields []Range, payload []byte) []Range
	Numbering() Numbering
	Traits() Traits
}

// Traits are what only some formats have. Any of them may be zero. Unless it says
// otherwise, a function takes a payload of any format.
type Traits struct {
	SourceFields []SourceField
	// HeaderSize is 0 for a payload of another format.
	HeaderSize func(payload []byte) int
	// SerialField finds a number that runs through all packets of a sending host.
	SerialField func(payload []byte) (Field, bool)
	// Checksum is nil unless the payload has a checksum that is right. It then gives the function that writes it anew.
	Checksum func(payload []byte) (mend func(payload []byte))
	// HeapOf is for heaps of several packets, of which only the first need have the source fields.
	HeapOf func(payload []byte) (Heap, bool)
	// Describe adds what a payload of this format shows.
	Describe func(payload []byte, details *Details)

	// HasMagic says that a payload does not fit the format by chance.
	HasMagic bool
	// Follows is for a format without that. It reports whether two of its payloads prove each other.
	Follows func(previous, next []byte) bool
	// SplitName is set if a Splitter's datagrams state their sizes, which may differ. Merged
	// ones are then split by this name, and not by one size.
	SplitName string
	// SearchFirstLength is like a Splitter's FirstLength, but reads the whole payload, which
	// is too slow for every datagram.
	SearchFirstLength func(payload []byte) int

	// FrameLength gives the length of the frame with which data begins, which may be more than data holds. It is 0
	// if data begins with none, or is too short to tell. Without it, a recording's frames are taken to be of one size.
	FrameLength func(data []byte) int
	// LayoutsCompete says that FrameLength may change its mind once data holds the next frame too.
	LayoutsCompete bool
	// FramesPerDatagram is set if a datagram holds several frames of one size.
	FramesPerDatagram int
	// SecondsAndTicks gives the two parts of a time, if Header.Count is made of them and has no frame number.
	SecondsAndTicks func(payload []byte) (seconds, ticks uint64, ok bool)
	// TimeOf gives the time that a payload states. Under Numbering.FrameBits, that is the start of its period.
	TimeOf func(payload []byte) (Instant, bool)
}

// A SourceField is a named field that tells a format's sources apart.
type SourceField struct {
	Name string
	// NamesHost says that sources which differ in it are machines of their own.
	NamesHost bool
	Find      func(payload []byte) (Field, bool)
	// Follow, if set, amends the fields that depend on this one, after it has grown by change.
	Follow func(payload []byte, change uint64)
	// FindIndex, if set, finds a second field, which numbers this one's values from 0.
	FindIndex func(payload []byte) (Field, bool)
}

// A Heap is what one packet shows of the heap that it belongs to.
type Heap struct {
	Counter Field
	ID      Identity
	// Timestamp is 0 unless the packet has one.
	Timestamp uint64
	First     bool // the packet is the heap's first
	// Common says that the heap is for the whole stream, as descriptors and stop heaps are.
	Common bool
}

// A Splitter is a format that can quickly tell where a merged payload's first datagram ends.
type Splitter interface {
	Format
	// FirstLength is len(payload) unless another datagram is seen to follow.
	FirstLength(payload []byte) int
}

// An Identity holds the header fields that tell a format's sources apart. For a
// FramePlanner, sources that differ in the last do not tick together.
type Identity [3]uint64

// A Header is what all formats have in common.
type Header struct {
	ID Identity
	// Anonymous says that the payload does not name its source, so only the sender's address can.
	Anonymous bool
	// Ordinal says that the count numbers packets or heaps, and so is no measure of time.
	Ordinal  bool
	Bits     uint8  // Count wraps at this width; 0 if the packet has no count
	Group    uint16 // like a port: sources that differ in it may share a count
	Messages uint16 // how many counts the packet holds, under Numbering.CountsMessages
	Count    uint64
	Time     Timestamp
	Start    int       // payload offset of the format's own header
	Rate     FrameRate // as far as the header or the rule states it
}

// A Numbering says how a format counts.
type Numbering struct {
	// CountName is the field that holds the count, such as "frame number".
	CountName string
	// Step is a known multiple of the stride between counts, or 0 if none is known.
	// The stride itself is learned.
	Step uint64
	// FrameBits is not 0 if a count is seconds<<frameBits | frame number.
	FrameBits  uint8
	RateOption string // the rule that states how many frames a period has
	Label      func(Identity) string
	// CountsMessages says that a count is that of a packet's first message. Step is then 1.
	CountsMessages bool
	// SharesClock says that the count is a time, which the sources of one array have in common.
	SharesClock bool
	// OriginalOf, if set, gives the source whose packets another one may send again.
	OriginalOf func(Identity) Identity
	// Wrap, unless it is 0, is the count that is written as 0.
	Wrap uint64
	// Jitters says that the count is a time whose steps are only about equal.
	Jitters bool
	// MustRunOn says that a Survey believes in the format only if the counts rise steadily.
	MustRunOn bool
}

// SplitValue is what --split needs for datagrams of that format and size.
func SplitValue(f Splitter, size int) string {
	if name := f.Traits().SplitName; name != "" {
		return name
	}
	return strconv.Itoa(size)
}
