// Package stream follows the counters in payloads, for any format: to make a looped
// capture go on like a live stream (Planner), to find loss (Checker) and to tell what a
// capture holds (Survey). It does no I/O, and knows no format by name. Package format has
// those, and builds them from the other exported parts of this one.
package stream

import (
	"fmt"

	"github.com/udpreplay/udpreplay/pcap"
)

// A Rule is a format, with the text that named it and gave it its options.
type Rule struct {
	Text   string
	Format Format
}

// String returns the rule as it was written.
func (r Rule) String() string { return r.Text }

// A Format is a payload layout, with the options that a rule gave it.
type Format interface {
	fmt.Stringer // its name in a sentence
	Recognises(payload []byte) bool
	// AppendFields adds what may advance in a payload that it recognises.
	AppendFields(fields []Range, payload []byte) []Range
	NewPlanner() RulePlanner
	NewChecker() RuleChecker
}

// A NumberedFormat gives every packet a count of its own.
type NumberedFormat interface {
	Format
	Read(payload []byte) (Header, bool)
	Numbering() Numbering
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
	Plan() (*RulePlan, error)
}

// A RulePlan is one rule's part of a Plan.
type RulePlan struct {
	Steps []string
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
