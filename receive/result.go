package receive

import (
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

// Totals count what has arrived.
type Totals struct {
	Packets uint64
	Bytes   uint64        // of UDP payload
	Span    time.Duration // from the first packet to the last
	// Dropped counts the packets that this host lost, in a socket's buffer or the
	// receive queue. DropsUnknown says that the device does not count them.
	Dropped      uint64
	DropsUnknown bool
	// These are for verbs: frames that held no whole, undamaged datagram, and times that
	// the receiver stopped spinning and went to sleep.
	Invalid, Sleeps uint64
}

// Gaps are percentiles of the time between packets.
type Gaps struct{ Min, P50, P90, P99, P999, Max time.Duration }

// Findings are what a check found, in packets unless they say otherwise.
type Findings struct {
	// Missing is in Unit. For SPEAD, it is IncompleteHeaps + MissedSteps.
	Missing, Duplicated, Reordered uint64
	// Unit is "packet", "heap", "step" or "message", or "" for a sum over sources that differ in it.
	Unit string
	// Unexpected payloads are not in Config.Expect.
	Unexpected uint64

	// The rest is for Config.Sequence.

	// Checked counts the packets that were followed. No rule fits the Foreign ones.
	// Unchecked ones fit a rule, but had a wild count or came from too many sources.
	Checked, Foreign, Unchecked  uint64
	IncompleteHeaps, MissedSteps uint64
	// Ragged is like Missing, but is absent where senders began or ended a little apart.
	// It may never have been sent, and so fails no run.
	Ragged uint64
	// MissingPackets is Missing, but for SPEAD it is the packets that those heaps and steps
	// would have had, if they were like the others.
	MissingPackets uint64
}

// DescribeMissing gives Missing with its unit, such as "51 missing heaps (102 packets)".
func (f Findings) DescribeMissing() string {
	if f.Unit == "" {
		return units.Count(f.MissingPackets, "missing packet")
	}
	text := units.Count(f.Missing, "missing "+f.Unit)
	if f.Unit != "packet" && f.Missing > 0 {
		text += " (" + units.Count(f.MissingPackets, "packet") + ")"
	}
	return text
}

// SourceFindings are those of one sender of counters.
type SourceFindings struct {
	Name string // made of addresses and numbers
	Rule string // the one of Config.Sequence that followed it
	Note string // what could not be checked, if anything
	Findings
}

// A Result is what one run received.
type Result struct {
	Totals
	Findings
	Sources  []SourceFindings // for Config.Sequence
	Silences []Silence        // the longest of each source that broke Config.MaxSilence

	// InterfaceDrops is a lower bound on what the interfaces dropped before it reached any
	// socket, including the packets of other programs. It is 0 for verbs.
	InterfaceDrops uint64

	Gaps     *Gaps  // nil if fewer than two packets came
	Clock    string // what stamped the packets: "kernel", "nic" or "software"
	Recorded uint64 // packets in Config.File

	// Verdict is nil if the run passed. It fails if the check found any packet missing,
	// duplicated, reordered or unexpected, or could not check most packets; if this host
	// dropped packets that were to be checked or recorded; and if nothing came within
	// Limits.Duration. It also fails by Config.MaxSilence, MinSources and Strict.
	Verdict error
}
