package replay

import (
	"context"
	"sort"

	"github.com/udpreplay/udpreplay/internal/slab"
)

// A position is how far a stream has come, over all its passes.
type position struct {
	packets, bytes uint64
	time           uint64 // captured ns
}

// A segment is one slab's turn in a run.
type segment struct {
	slab *slab.Slab
	from int // the first packet to play
	// base.packets is the place of the slab's packet 0. The other two are what
	// each packet's own Bytes and Time count from.
	base position
	// seam is the time from the slab's last packet to the next pass, if that follows.
	seam uint64
	// passes is how far the packets' counters must have advanced.
	passes uint64
}

// position is that of packet i, or of what follows the slab if i is its length.
func (s *segment) position(i int) position {
	p := s.slab.At(min(i, s.slab.Len()-1))
	at := position{s.base.packets + uint64(i), s.base.bytes + p.Bytes, s.base.time + uint64(p.Time)}
	if i == s.slab.Len() {
		at.bytes += uint64(p.Size)
		at.time += s.seam
	}
	return at
}

// A tape gives a run its segments, numbered from 0. Each lane walks all of them.
type tape interface {
	// cue prepares a run of the places from start up to end, for that many lanes.
	// stop must be called after the run, and gives the error that ended the tape.
	cue(ctx context.Context, start, end uint64, lanes int) (stop func() error, err error)
	// segment fills in segment n if the answer is segmentReady.
	segment(n uint64, into *segment) segmentState
	// recycled is the number of slabs that are filled again and again. If there
	// are any, each lane must release each segment, in order, once its own packets
	// in it have completed.
	recycled() int
	release(n uint64)
}

type segmentState int

const (
	segmentReady segmentState = iota
	segmentPending
	tapeEnded
)

// A loop is the tape of a source that is all in memory. It never ends.
type loop struct {
	slabs  []*slab.Slab
	firsts []uint64 // for each slab, the packets before it
	// A turn of the loop is several passes if the source is laid out several times.
	turn   position
	passes uint64
	seam   uint64

	start      uint64 // the place at which the run begins
	startIndex int    // the slab that holds it
}

func newLoop(slabs []*slab.Slab, p *pass, copies uint64) *loop {
	l := &loop{slabs: slabs, passes: copies, seam: uint64(p.timeline.typicalGap()),
		turn: position{copies * p.Packets, copies * p.Bytes, copies * uint64(p.period())}}
	packets := uint64(0)
	for _, s := range slabs {
		l.firsts = append(l.firsts, packets)
		packets += uint64(s.Len())
	}
	return l
}

func (l *loop) cue(_ context.Context, start, _ uint64, _ int) (func() error, error) {
	l.start = start
	l.startIndex = sort.Search(len(l.firsts), func(i int) bool { return l.firsts[i] > start%l.turn.packets }) - 1
	return func() error { return nil }, nil
}

func (l *loop) segment(n uint64, into *segment) segmentState {
	steps, slabs := uint64(l.startIndex)+n, uint64(len(l.slabs))
	turns, index := l.start/l.turn.packets+steps/slabs, steps%slabs
	*into = segment{
		slab:   l.slabs[index],
		base:   position{turns*l.turn.packets + l.firsts[index], turns * l.turn.bytes, turns * l.turn.time},
		passes: turns * l.passes,
	}
	if n == 0 {
		into.from = int(l.start - into.base.packets)
	}
	if index == slabs-1 {
		into.seam = l.seam
	}
	return segmentReady
}

func (*loop) recycled() int  { return 0 }
func (*loop) release(uint64) {}

// layOutAgain repeats a short pass in its slab, and returns how many times it is
// there. Then batches are long, neighbours touch for GSO, and a packet whose
// counters advance has left the queue before its next turn.
func layOutAgain(s *slab.Slab, p *pass, depth int, a *advancer) (copies uint64) {
	// Few enough bytes that they can be pinned under the usual 8 MiB memlock limit.
	const packetsWanted, bytesAllowed = 1024, 3 << 20
	count, taken := s.Len(), len(s.Memory())-s.Free()
	wanted := (max(packetsWanted, 2*depth) + count - 1) / count
	// Padding to a boundary can at most double what a copy takes.
	copies = uint64(max(min(wanted, bytesAllowed/taken, s.Free()/(2*taken)), 1))
	period := p.period()
	if period > 1<<62/int64(copies) {
		return 1
	}
	for n := uint64(1); n < copies; n++ {
		for i := range count {
			original := s.At(i)
			again := s.Append(int(original.Head), original.Payload())
			copy(again.Frame(), original.Frame()[:original.Head])
			again.Path, again.Flow = original.Path, original.Flow
			again.Time, again.Bytes = original.Time+int64(n)*period, original.Bytes+n*p.Bytes
			if a != nil {
				*a.state(again) = *a.state(original)
				a.add(again, n)
			}
		}
	}
	return copies
}
