package feed

import (
	"context"
	"sort"

	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/internal/tx/timing"
)

// A Position is how far a stream has come, over all its passes. A packet's place
// is the number of packets before it.
type Position struct {
	Packets, Bytes uint64
	Time           uint64 // in the units of the feed's Timing; it wraps
}

// A Segment is one slab's turn in a run.
type Segment struct {
	Slab *slab.Slab
	From int // the first packet to play
	// Base.Packets is the place of the slab's packet 0. The other two are what
	// each packet's own Bytes and Time count from.
	Base Position
	// Passes is how far the packets' counters must have advanced.
	Passes uint64
	// gapAfter is the time from the slab's last packet to the next pass, if that follows.
	gapAfter uint64
}

// Position is that of packet i, or of what follows the slab if i is its length.
func (s *Segment) Position(i int) Position {
	p := s.Slab.At(min(i, s.Slab.Len()-1))
	at := Position{s.Base.Packets + uint64(i), s.Base.Bytes + p.Bytes, s.Base.Time + uint64(p.Time)}
	if i == s.Slab.Len() {
		at.Bytes += uint64(p.Size)
		at.Time += s.gapAfter
	}
	return at
}

// A Status says whether a segment can be played.
type Status int

// The answers of Playlist.Segment.
const (
	Ready   Status = iota
	Pending        // the producer is still filling it
	Ended          // there is no such segment
)

// A Playlist gives the segments of one run, numbered from 0. Every thread goes
// through all of them.
type Playlist interface {
	// Segment fills in segment n if it is Ready.
	Segment(n uint64, into *Segment) Status
	// Release says that the caller's packets in segment n have left. If the feed is
	// streamed, every thread must release every segment, in order.
	Release(n uint64)
	// Stop must be called after the run. It returns the error that ended the list early.
	Stop() error
}

// Play prepares a run of the places from start up to end, for that many threads.
// If the feed is streamed, it waits until all slabs are full, and attach is called
// with each slab after it is refilled.
func (f *Feed) Play(ctx context.Context, start, end uint64, threads int, attach func(*slab.Slab) error) (Playlist, error) {
	demand := demand{end: end, threads: int32(threads), attach: attach}
	switch f.Kind {
	case Resident:
		return f.residentFrom(start), nil
	case StreamedFile:
		if err := f.producer.restart(ctx, &f.Pass, start, demand); err != nil {
			return nil, err
		}
	default:
		f.producer.resume(demand)
	}
	return &f.producer, nil
}

// resident is the endless playlist of a source that is all in memory.
type resident struct {
	segments []Segment
	// One turn through the segments is several passes if the source is stored several times.
	turn   Position // without its time
	passes uint64
	timing *timing.Fit

	start      uint64 // the place at which the run begins
	startIndex int    // of the segment that holds it
}

func (f *Feed) residentFrom(start uint64) *resident {
	r := &resident{segments: f.producer.segments, passes: f.copies, start: start, timing: f.Timing(),
		turn: Position{Packets: f.copies * f.Packets, Bytes: f.copies * f.Bytes}}
	r.startIndex = sort.Search(len(r.segments), func(i int) bool { return r.segments[i].Base.Packets > start%r.turn.Packets }) - 1
	return r
}

func (r *resident) Segment(n uint64, into *Segment) Status {
	steps, count := uint64(r.startIndex)+n, uint64(len(r.segments))
	turns := r.start/r.turn.Packets + steps/count
	*into = r.segments[steps%count]
	into.Base = Position{into.Base.Packets + turns*r.turn.Packets, turns * r.turn.Bytes, r.timing.PassStart(turns * r.passes)}
	into.Passes = turns * r.passes
	if n == 0 {
		into.From = int(r.start - into.Base.Packets)
	}
	return Ready
}

func (*resident) Release(uint64) {}
func (*resident) Stop() error    { return nil }
