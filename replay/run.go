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

// Stats say what a run did. They count only packets that have left.
type Stats struct {
	Packets uint64
	Bytes   uint64 // of UDP payload
	// WireBytes adds the mean Ethernet, IP and UDP overhead of a packet, with its
	// preamble and the gap after it, and without IP fragmentation.
	WireBytes uint64

	Start time.Time
	// Elapsed runs until the last packet has left and, at a rate in packets or
	// bits, its place in the schedule has passed.
	Elapsed time.Duration
	// Scheduled is how long the packets that were played should have taken: 0 for
	// a run that has no rate. The less it is than Elapsed, the slower the run was.
	// Only under hardware pacing can it be more.
	Scheduled     time.Duration
	HardwarePaced bool
	// OutOfReach says that a run of a second or more was over 10% short of its rate, because
	// the sender or its link could go no faster. Stalls alone do not set it.
	OutOfReach bool
	// Advice says what held back a run that fell short, or what may help. Its wording may change.
	Advice string
	// Paused is the time for which Run.Pause halted it, which Elapsed leaves out.
	Paused time.Duration

	// These count the faults made on purpose.
	Dropped, Duplicated, Reordered uint64
	Delayed, Corrupted             uint64
	// Skewed packets had their time changed by a clock fault.
	Skewed uint64
	// FaultyHeaps are the SPEAD heaps in which any packet had one. They are counted only
	// if there are Config.FaultRules.
	FaultyHeaps uint64
	// Heaps are the SPEAD heaps of data that the schedule had. They are counted only under
	// Config.WholeSteps.
	Heaps uint64

	// Unsent packets were due while the link was down, under Config.KeepGoing, or were
	// still held by a fault when the run was stopped or its time ran out.
	Unsent uint64
	// Unconfirmed packets count as sent, but may be lost: they left shortly
	// before the link was seen to be down.
	Unconfirmed uint64
	// Lag is how far the run is behind its schedule, and LongestLag the most that it has
	// been. Up to 200 µs counts as 0.
	Lag, LongestLag time.Duration
	// PeakPPS is the highest rate over any 20 ms. PeakSpeed is how many times as fast as its
	// schedule the run went at most over 20 ms, to catch up: 1 if it never had to.
	PeakPPS, PeakSpeed float64
	// Underruns counts the times that packets were late because a streamed source
	// had not been read yet.
	Underruns uint64
	// NextTimestamp follows the last SPEAD timestamp that was sent, so that another run
	// can go on from it with the rule "spead:start=N". It is 0 unless those advance.
	NextTimestamp uint64

	// The kernel can lose a socket's packets after it has taken them. Those count as
	// sent, and these are the signs of it.

	// InterfaceDrops is a lower bound on the packets that the outgoing interfaces, or
	// the devices below them, dropped during the run. It may include other programs'.
	InterfaceDrops uint64
	// OwnDrops is how many of those are proven to be datagrams of this run.
	OwnDrops uint64
	// NoNeighbour says that a next hop did not answer ARP or neighbour discovery, at the
	// start of the run or later, or that a router reported a destination as unreachable.
	NoNeighbour bool
	// NothingListens says that a destination answered that its port is closed.
	NothingListens bool
}

// PPS is the mean number of packets a second.
func (s Stats) PPS() float64 { return s.perSecond(s.Packets) }

// Mbps is the mean rate of UDP payload, in million bits a second.
func (s Stats) Mbps() float64 { return s.perSecond(s.Bytes) * 8 / 1e6 }

// WireMbps is the mean rate on the wire, in million bits a second.
func (s Stats) WireMbps() float64 { return s.perSecond(s.WireBytes) * 8 / 1e6 }

// FellShort reports whether the run was more than 1% under its asked rate.
func (s Stats) FellShort() bool {
	return s.Packets > 0 && s.Scheduled > 0 && float64(s.Scheduled) < 0.99*float64(s.Elapsed)
}

// RanFast reports whether the run was more than 1% over its asked rate, as it
// can be when the card keeps the rate.
func (s Stats) RanFast() bool {
	return s.Packets > 0 && float64(s.Scheduled) > 1.01*float64(s.Elapsed)
}

func (s Stats) perSecond(total uint64) float64 {
	if s.Elapsed <= 0 {
		return 0
	}
	return float64(total) / s.Elapsed.Seconds()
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
