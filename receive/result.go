package receive

import (
	"errors"
	"fmt"
	"strings"
	"time"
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
	// For SPEAD, Missing is IncompleteHeaps + MissedSteps.
	Missing, Duplicated, Reordered uint64
	// Unexpected payloads are not in Config.Expect.
	Unexpected uint64

	// The rest is for Config.Sequence.

	// Checked counts the packets that were followed. No rule fits the Foreign ones.
	// Unchecked ones fit a rule, but had a wild count or came from too many sources.
	Checked, Foreign, Unchecked  uint64
	IncompleteHeaps, MissedSteps uint64
	// MissingPackets is Missing, but for SPEAD it is the packets that those heaps and steps
	// would have had, if they were like the others.
	MissingPackets uint64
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

	Gaps     *Gaps  // nil if fewer than two packets came
	Clock    string // what stamped the packets: "kernel", "nic" or "software"
	Recorded uint64 // packets in Config.File

	// Verdict is nil if the run passed. It fails if the check found any packet missing,
	// duplicated, reordered or unexpected, or had nothing to check, and if nothing came
	// within Limits.Duration. It also fails by Config.MaxSilence, MinSources and Strict.
	Verdict error
}

func (r *Receiver) judge(result *Result, limits Limits) error {
	switch checked := r.check != nil || r.presence != nil; {
	case result.Packets > 0:
	case result.Invalid > 0 && (limits.Duration != 0 || checked):
		return errors.New("only invalid frames arrived, such as IP fragments")
	case limits.Duration != 0:
		return fmt.Errorf("nothing arrived within %v", limits.Duration)
	case checked:
		return errors.New("nothing arrived, so the check failed")
	}
	var found []string
	for i, count := range []uint64{result.Missing, result.Duplicated, result.Reordered, result.Unexpected} {
		if count > 0 {
			found = append(found, fmt.Sprint(count, []string{" missing", " duplicated", " reordered", " unexpected"}[i]))
		}
	}
	if len(found) > 0 {
		found = []string{strings.Join(found, ", ")}
	}
	if r.presence != nil {
		found = append(found, r.judgePresence(result)...)
	}
	switch {
	case !r.config.Strict:
	case result.DropsUnknown:
		found = append(found, "this device does not count its drops")
	case result.Dropped+result.Invalid > 0:
		found = append(found, fmt.Sprintf("this host dropped %d, and %d frames were invalid", result.Dropped, result.Invalid))
	}
	switch {
	case len(found) > 0:
		return fmt.Errorf("the check failed: %s", strings.Join(found, "; "))
	case len(r.config.Sequence) > 0 && result.Checked == 0:
		return errors.New("no packet fits --sequence, so nothing was checked (udpreplay info suggests a rule for a capture)")
	}
	return nil
}
