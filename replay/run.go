package replay

import (
	"math"
	"time"
)

// DefaultCatchUp is the speed at which a run makes up for a lone stall.
const DefaultCatchUp = 1.05

// Pacing says who keeps the rate.
type Pacing int

// The kinds of pacing.
const (
	// PacingAuto lets the NIC keep a rate in Mbps if it can, and is else PacingSoftware.
	PacingAuto Pacing = iota
	// PacingSoftware sleeps, then spins, until each packet is due.
	PacingSoftware
	// PacingHardware fails unless the NIC keeps the rate. PPS needs packets of one size.
	PacingHardware
)

// A Run says how fast and how long to play. The zero Run is one pass, flat out.
type Run struct {
	// At most one of these sets the rate.
	PPS   float64 // packets a second
	Mbps  float64 // million bits of UDP payload a second
	Speed float64 // follows the captured times: 1 as they were, 2 twice as fast

	// Ramp scales that rate: linearly from point to point, and level before the first and
	// after the last. Two points at one time make a step.
	Ramp []RampPoint
	// Burst sends so many packets back to back, at the same mean rate. It needs PPS or Mbps.
	Burst uint64

	// CatchUp is how many times the schedule's own speed the run may go after a
	// stall. It is 1 or more. 0 means DefaultCatchUp after a lone stall, and just
	// fast enough to hold the mean rate when stalls recur.
	CatchUp    float64
	Pacing     Pacing
	BurstBytes int // the NIC's largest burst when it paces; 0 is its default

	// The run ends at the first of the limits that are set. With none, it is one
	// pass, unless Endless is set.
	Repeat   uint64 // passes
	Packets  uint64 // places in the schedule, counted before Shard and Faults
	Duration time.Duration
	Endless  bool

	// StartAt, if set, is when to start on the wall clock. Being late is an error.
	StartAt time.Time
	// AwaitStart makes the run wait for the command "start". It needs Config.Control.
	AwaitStart bool
	Shard      Shard
	Faults     Faults

	// KeepOpen holds back the packets that end an advancing stream, such as SPEAD
	// stop heaps, because another run continues it. [Player.Finish] sends them.
	KeepOpen bool

	// Reopen is for a receiver that has been restarted. An advancing stream goes on with its next
	// pass, sends its opening packets again, and takes any live timestamps anew.
	Reopen bool

	// Pause suspends the run at each true that it receives, until the next false, as the space
	// bar does; it is unrelated to --pause. The rest of the schedule, and any live timestamps,
	// move by that time. ModeFile does not read it.
	Pause <-chan bool

	// OnStart is called when all checks have passed and sending is about to
	// begin, with a line that says what goes where, through what, at what rate.
	OnStart func(description string)
	// OnFault and OnFaultEnd are called each time that a fault with a time begins or ends,
	// from another goroutine.
	OnFault    func(FaultStart)
	OnFaultEnd func(FaultEnd)
}

// A RampPoint gives the rate at a time after the start, as a factor of the run's own.
type RampPoint struct {
	At     time.Duration
	Factor float64
}

// A Shard is one sender's part of a run that several share. The rate is that of
// the whole, and the parts add up to exactly the whole. The zero Shard is all of it.
type Shard struct {
	Index, Count int
	// ByFlow deals whole flows, not single datagrams.
	ByFlow bool
}

// Faults are shares of the packets, from 0 to 1, to mistreat on purpose. Which
// packets depends only on Seed and their place in the run.
type Faults struct {
	Drop      float64 // left out, leaving a gap in time
	Duplicate float64 // sent twice in a row
	Reorder   float64 // held back until the next packet of the flow has gone
	Seed      uint64
}

func (r *Run) paced() bool { return r.PPS+r.Mbps+r.Speed > 0 }

func (r *Run) neverEnds() bool {
	return r.Endless && r.Repeat == 0 && r.Packets == 0 && r.Duration == 0
}

// places is how many places of the schedule the run may take, if a pass has perPass.
func (r *Run) places(perPass uint64) uint64 {
	const unlimited = math.MaxInt64
	places := uint64(unlimited)
	switch {
	case r.Repeat > 0 && r.Repeat <= unlimited/perPass:
		places = r.Repeat * perPass
	case r.Repeat == 0 && r.Packets == 0 && r.Duration == 0 && !r.Endless:
		places = perPass
	}
	if r.Packets > 0 {
		places = min(places, r.Packets)
	}
	return places
}
