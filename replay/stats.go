package replay

import (
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/tx/egress"
	"github.com/udpreplay/udpreplay/internal/tx/engine"
)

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
	// NextTimestamp follows the last timestamp that was sent, so that another run
	// can go on from it with a rule such as "spead:start=N". It is 0 unless plain timestamps advance.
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

// stats has the totals of what was sent.
func (p *Player) stats(progress engine.Progress) Stats {
	sent := progress.Sent
	overhead := float64(p.feed.FrameBytes-p.feed.Bytes)/float64(p.feed.Packets) + frame.WireOverhead
	return Stats{Packets: sent.Packets, Bytes: sent.Bytes, WireBytes: sent.Bytes + uint64(overhead*float64(sent.Packets)+0.5),
		Unsent: progress.Unsent, Lag: progress.Lag, LongestLag: progress.LongestLag, Paused: progress.Suspended}
}

// finalStats has all that the engine and the watch found, but for the Start.
func (p *Player) finalStats(plan *engine.Plan, result engine.Result, losses egress.Losses) Stats {
	stats, faults := p.stats(result.Progress), result.Faults
	stats.Elapsed, stats.Scheduled = result.Elapsed+losses.Drain, result.Scheduled
	stats.HardwarePaced, stats.Underruns = plan.CardPaces, result.Underruns
	stats.PeakPPS = float64(result.PeakPackets) / min(engine.PeakWindow, max(result.Elapsed, 1)).Seconds()
	stats.PeakSpeed = 1 + float64(result.PeakGain)/float64(engine.PeakWindow)

	stats.Dropped, stats.Duplicated, stats.Reordered = faults.Missing, faults.Duplicated, faults.Reordered
	stats.Delayed, stats.Corrupted, stats.Skewed, stats.FaultyHeaps = faults.Delayed, faults.Corrupted, faults.Skewed, faults.Heaps
	stats.Unsent += result.Abandoned

	stats.Unconfirmed, stats.InterfaceDrops, stats.OwnDrops = losses.Unconfirmed, losses.All, losses.Own
	stats.NoNeighbour, stats.NothingListens = losses.NoNeighbour, losses.NothingListens

	if counters := p.feed.Counters; counters != nil {
		stats.NextTimestamp, _ = p.feed.NextTimestamp(result.End, counters.Stamp)
	}
	if plan.WholeSteps {
		stats.Heaps = p.feed.HeapsBefore(result.End) - p.feed.HeapsBefore(result.Start)
	}
	return stats
}
