package feed

import (
	"math/big"
	"sort"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// mostTickMarks bounds the memory of a tickIndex. Beyond it, each mark covers more units.
const mostTickMarks = 1 << 18

// A tickIndex tells how far the timestamps have come at any packet of a pass.
type tickIndex struct {
	marks []tickMark
	width uint64 // ticks
}

// A tickMark says that from a packet on, until the next mark, all ticks are below end.
type tickMark struct{ packet, end uint64 }

func (x *tickIndex) add(packet, tick uint64, clock *stream.Clock) {
	if n := len(x.marks); n > 0 && tick < x.marks[n-1].end {
		return
	}
	if x.width = max(x.width, clock.Unit); len(x.marks) == mostTickMarks {
		for i := range mostTickMarks / 2 {
			x.marks[i] = tickMark{x.marks[2*i].packet, x.marks[2*i+1].end}
		}
		x.marks, x.width = x.marks[:mostTickMarks/2], 2*x.width
	}
	x.marks = append(x.marks, tickMark{packet, min((tick/x.width+1)*x.width, clock.Ticks)})
}

// endBefore is a tick above those of all packets before that one.
func (x *tickIndex) endBefore(packet uint64) uint64 {
	if n := sort.Search(len(x.marks), func(i int) bool { return x.marks[i].packet >= packet }); n > 0 {
		return x.marks[n-1].end
	}
	return 0
}

// Clock is the time that the payloads count, or nil.
func (f *Feed) Clock() *stream.Clock { return f.collector.clock }

// NextTimestamp is the first that none of the packets before a place has reached, or 0
// if the stream has no timestamps that are plain numbers.
func (f *Feed) NextTimestamp(place uint64) uint64 {
	clock := f.Clock()
	if clock == nil || clock.Bits == 0 {
		return 0
	}
	return stream.LowBits(clock.First+f.Counters.Stamp.Units()*clock.Unit+place/f.Packets*clock.Ticks+f.collector.ticks.endBefore(place%f.Packets), clock.Bits)
}

// StampPresent moves a live stream's timestamps on, so that a pass names the first time
// that it can, from start on. It returns when that pass's first packet is due: at an
// instant, and then so many units of a Position's Time later. No run may be sending.
func (f *Feed) StampPresent(start time.Time, pass uint64) (instant time.Time, later uint64, err error) {
	units, seconds, err := f.Clock().Present(start, pass, f.Counters.Stamp.Units())
	if err != nil {
		return time.Time{}, 0, err
	}
	f.Counters.Stamp = stream.StampOf(units)
	// Half a nanosecond more, since due times are rounded down.
	exact := seconds.Mul(seconds, big.NewRat(1e9*finePerNanosecond, 1))
	whole, rest := new(big.Int).DivMod(stream.Ceiling(exact), big.NewInt(1e9*finePerNanosecond), new(big.Int))
	fraction := rest.Uint64() + finePerNanosecond/2
	return time.Unix(whole.Int64(), int64(fraction/finePerNanosecond)), fraction%finePerNanosecond + uint64(f.first.earliest), nil
}
