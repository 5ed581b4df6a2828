// Package stream knows how the counters in a payload format move, and so how
// to make a looped capture go on like a live stream (Planner), what is loss
// (Checker) and what a capture holds (Survey). It does no I/O.
package stream

import (
	"fmt"

	"github.com/udpreplay/udpreplay/pcap"
)

// A format is a payload layout, with the options that a rule gave it.
type format interface {
	fmt.Stringer // its name in a sentence
	recognises(payload []byte) bool
	// appendFields adds what may advance in a payload that it recognises.
	appendFields(fields []area, payload []byte) []area
	newPlanner() planner
	newChecker() checker
}

// A numberedFormat gives every packet a count of its own: all but SPEAD do.
type numberedFormat interface {
	format
	read(payload []byte) (header, bool)
	numbering() numbering
}

// A splitter is a format that can tell where a merged payload's first datagram
// ends. It returns len(payload) unless another datagram is seen to follow.
type splitter interface {
	firstLength(payload []byte) int
}

// An identity holds the header fields that tell a format's sources apart. In
// VDIF, CODIF and PSR, sources that differ in the last do not tick together.
type identity [3]uint64

// A header is what all formats have in common.
type header struct {
	id    identity
	lane  uint16 // like a port: sources that differ in it may share a count
	count uint64
	bits  uint8     // count wraps at this width
	start int       // payload offset of the format's own header
	rate  frameRate // as far as the header or the rule states it
}

// A numbering says how a format counts.
type numbering struct {
	// step is a multiple of the stride, which is learned: 1 leaves nothing to
	// learn, and 0 says nothing.
	step uint64
	// frameBits is not 0 if a count is seconds<<frameBits | frame number.
	frameBits  uint8
	rateOption string // the rule that states how many frames a period has
	label      func(identity) string
}

// A planner works out one rule's part of a Plan.
type planner interface {
	// observe reports whether the datagram is of the format.
	observe(index uint64, d *pcap.Datagram) bool
	plan() (*rulePlan, error)
}

// A rulePlan changes up to two fields in each packet.
type rulePlan struct {
	steps []string
	edits [2][]edit // all that place can return, for each field
	place func(index uint64, d *pcap.Datagram) (Role, [2]edit)
}

// A checker finds the faults that one rule shows.
type checker interface {
	// observe reports whether the datagram is of the format.
	observe(d *pcap.Datagram) bool
	// report visits every source. Names are costly, so they are made on demand.
	report(visit func(counts Counts, describe func() (name, note string)))
	unchecked() uint64
}
