// Package stream follows the counters in payloads, for any format: to make a looped
// capture go on like a live stream (Planner), to find loss (Checker) and to tell what a
// capture holds (Survey). It does no I/O, and knows no format by name. Package format has
// those, and builds them from the other exported parts of this one.
package stream

import (
	"fmt"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Rule is a format, with the text that named it and gave it its options.
type Rule struct {
	Text   string
	Format Format
	Flows  endpoint.Filter // those that it applies to
}

func (r *Rule) appliesTo(d *pcap.Datagram) bool {
	return len(r.Flows) == 0 || r.Flows.Passes(d.Src, d.Dst, true)
}

// String returns the rule as it was written.
func (r Rule) String() string { return r.Text }

// A Format is a payload layout, with the options that a rule gave it.
type Format interface {
	fmt.Stringer // its name in a sentence
	Recognises(payload []byte) bool
	// AppendFields adds what may advance in a payload that it recognises.
	AppendFields(fields []Range, payload []byte) []Range
	// ReadTime gives the count that best shows the passing of time.
	ReadTime(payload []byte) (Header, bool)
	NewPlanner() RulePlanner
	NewChecker() RuleChecker
}

// A NumberedFormat gives every packet a count of its own.
type NumberedFormat interface {
	Format
	Read(payload []byte) (Header, bool)
	Numbering() Numbering
}

// An Identified format has named fields that tell its sources apart.
type Identified interface {
	SourceFields() []string
	// SourceField finds one of those in a payload, which may be of any format.
	SourceField(payload []byte, name string) (Field, bool)
	// Describe adds what a payload of the format shows.
	Describe(payload []byte, details *Details)
}

// A Headed format has a header before its data.
type Headed interface {
	// HeaderSize is 0 for a payload of another format.
	HeaderSize(payload []byte) int
}

// A Follower is a format in which other fields depend on a source field.
type Follower interface {
	// Follow amends them, after the named field has grown by change.
	Follow(payload []byte, name string, change uint64)
}

// An Indexed format may number the values of a source field from 0, in a second field.
type Indexed interface {
	IndexField(payload []byte, name string) (Field, bool)
}

// A Serial format may have a number that runs through all packets of a sending host.
type Serial interface {
	SerialField(payload []byte) (Field, bool)
}

// A Heaped format sends heaps of several packets, of which only the first need have the source fields.
type Heaped interface {
	HeapOf(payload []byte) (Heap, bool)
}

// A Heap is what one packet shows of the heap that it belongs to.
type Heap struct {
	Counter Field
	ID      Identity
	First   bool // the packet is the heap's first
	// Common says that the heap is for the whole stream, as descriptors and stop heaps are.
	Common bool
}

// A Splitter is a format that can tell where a merged payload's first datagram
// ends. It returns len(payload) unless another datagram is seen to follow.
type Splitter interface {
	FirstLength(payload []byte) int
}

// A NamedSplitter's datagrams state their sizes, which may differ. So merged ones are
// split by the format's name, and not by one size.
type NamedSplitter interface {
	Splitter
	SplitName() string
}

// A Guessed format has no magic number, so any payload may seem to fit it by chance.
type Guessed interface{ HasNoMagicNumber() }

// A MergeSearcher is like a splitter, but has to read the whole payload, which is too slow
// for every datagram.
type MergeSearcher interface {
	SearchFirstLength(payload []byte) int
}

// An Identity holds the header fields that tell a format's sources apart. For a
// FramePlanner, sources that differ in the last do not tick together.
type Identity [3]uint64

// A Header is what all formats have in common.
type Header struct {
	ID    Identity
	Group uint16 // like a port: sources that differ in it may share a count
	Count uint64
	Bits  uint8     // count wraps at this width
	Start int       // payload offset of the format's own header
	Rate  FrameRate // as far as the header or the rule states it
	// Ordinal says that the count numbers packets or heaps, and so is no measure of time.
	Ordinal bool
}

// A Numbering says how a format counts.
type Numbering struct {
	// Step is a known multiple of the stride between counts, or 0 if none is known.
	// The stride itself is learned.
	Step uint64
	// FrameBits is not 0 if a count is seconds<<frameBits | frame number.
	FrameBits  uint8
	RateOption string // the rule that states how many frames a period has
	Label      func(Identity) string
	// MustRunOn says that a Survey believes in the format only if the counts rise steadily.
	MustRunOn bool
}

// A RulePlanner works out one rule's part of a Plan.
type RulePlanner interface {
	// Observe reports whether the datagram is of the format.
	Observe(index uint64, d *pcap.Datagram) bool
	// Plan is given a Meter that has seen the same datagrams.
	Plan(meter *Meter) (*RulePlan, error)
}

// A RulePlan is one rule's part of a Plan.
type RulePlan struct {
	Steps []string
	Clock *Clock
	// Place says when a datagram is sent, and appends an edit for each field that advances.
	Place func(edits []Edit, index uint64, d *pcap.Datagram) (Role, []Edit)
}

// A RuleChecker finds the faults that one rule shows.
type RuleChecker interface {
	// Observe reports whether the datagram is of the format.
	Observe(d *pcap.Datagram) bool
	// Report visits every source. Names are costly, so they are made on demand.
	Report(visit func(counts Counts, describe func() (name, note string)))
	Unchecked() uint64
}
