package loop

import (
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Loopable format is one that a Planner can advance, as every rule's is.
type Loopable interface {
	check.Checkable
	NewPlanner() RulePlanner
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
	Steps   []string
	Clock   *Clock
	HasGaps bool   // some source is known to skip counts between passes
	Trimmed uint64 // about how many datagrams Place trims; may be 0
	// StepIsGiven says that the rule states what a pass adds, so a jump between passes is told and not refused.
	StepIsGiven bool
	Place       Placer
}

// A Placer says when a datagram is sent, and appends an edit for each field that advances.
// It may give d another payload and time, which are then the ones to send.
type Placer func(edits []Edit, index uint64, d *pcap.Datagram) (Role, []Edit)
