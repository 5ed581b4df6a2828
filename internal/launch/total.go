package launch

import "github.com/udpreplay/udpreplay/replay"

// alongside is the total of two shards of one run, which is as slow as the slower of them. It leaves out b's advice.
func alongside(a, b replay.Stats) replay.Stats {
	if a.Start.IsZero() || !b.Start.IsZero() && b.Start.Before(a.Start) {
		a.Start = b.Start
	}
	if a.Elapsed == 0 || b.Elapsed > 0 && b.Scheduled < a.Scheduled { // a shard that has no flow takes no time
		a.Scheduled = b.Scheduled
	}
	a.Elapsed = max(a.Elapsed, b.Elapsed)
	a.Paused = max(a.Paused, b.Paused)
	a.Lag = max(a.Lag, b.Lag)
	a.LongestLag = max(a.LongestLag, b.LongestLag)
	a.PeakPPS += b.PeakPPS // as if the peaks coincided
	a.PeakSpeed = max(a.PeakSpeed, b.PeakSpeed)
	a.Heaps = max(a.Heaps, b.Heaps) // each has those of the whole schedule
	a.NextTimestamp = max(a.NextTimestamp, b.NextTimestamp)

	a.Packets += b.Packets
	a.Bytes += b.Bytes
	a.WireBytes += b.WireBytes
	a.Dropped += b.Dropped
	a.Duplicated += b.Duplicated
	a.Reordered += b.Reordered
	a.Delayed += b.Delayed
	a.Corrupted += b.Corrupted
	a.Skewed += b.Skewed
	a.FaultyHeaps += b.FaultyHeaps
	a.Unsent += b.Unsent
	a.Unconfirmed += b.Unconfirmed
	a.Underruns += b.Underruns
	a.InterfaceDrops += b.InterfaceDrops
	a.OwnDrops += b.OwnDrops

	a.HardwarePaced = a.HardwarePaced || b.HardwarePaced
	a.OutOfReach = a.OutOfReach || b.OutOfReach
	a.NoNeighbour = a.NoNeighbour || b.NoNeighbour
	a.NothingListens = a.NothingListens || b.NothingListens
	return a
}
