package format

import (
	"math"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A tsTrack is one PID.
type tsTrack struct {
	pid                         uint16
	first, next                 uint8 // continuity counters of cells with a payload
	streamID                    byte
	pcr, presented, decoded     timeRange
	bytes, bytesOfLastPESPacket int // of payload, since the first time
}

// earlyTimesKept is enough to reach past the starts that are tried.
const earlyTimesKept = 256

// A timeRange is the times of one kind that were seen, as ticks since the first, with wrapping undone.
type timeRange struct {
	count         int
	previous      uint64
	at, low, high int64
	longestStep   uint64
	early         []timeAt
}

type timeAt struct{ time, position int64 }

// add takes the position of the time's datagram.
func (r *timeRange) add(time uint64, bits uint8, position int64) {
	if r.count > 0 {
		step := stream.Difference(time, r.previous, bits)
		r.at, r.longestStep = r.at+step, max(r.longestStep, stream.Magnitude(step))
		r.low, r.high = min(r.low, r.at), max(r.high, r.at)
	}
	r.count, r.previous = r.count+1, time
	if len(r.early) < earlyTimesKept {
		r.early = append(r.early, timeAt{r.at, position})
	}
}

// earliestAfter is the lowest time in the datagrams after that position. If it is not remembered, it is no higher.
func (r *timeRange) earliestAfter(position int64) float64 {
	lowest := math.Inf(1)
	for i, t := range r.early {
		if t.position > position || i == earlyTimesKept-1 {
			lowest = min(lowest, float64(t.time))
		}
	}
	return lowest
}

// beginsAfter is the ticks from the other's first time to its own, or 0 if either has none.
func (r *timeRange) beginsAfter(other *timeRange, bits uint8) float64 {
	if r.count == 0 || other.count == 0 {
		return 0
	}
	return float64(stream.Difference(r.previous-uint64(r.at), other.previous-uint64(other.at), bits))
}

func (r *timeRange) span() float64     { return float64(r.high - r.low) }
func (r *timeRange) meanStep() float64 { return r.span() / float64(max(r.count-1, 1)) }

func newTSTrack(c *cell) *tsTrack {
	t := &tsTrack{pid: c.pid(), first: c.continuity()}
	if !c.hasPayload() {
		t.first++
	}
	return t
}

func (t *tsTrack) observe(c *cell, h *pesHeader, position int64) {
	t.next = c.continuity() + 1
	if pcr := c.pcr(); pcr != nil {
		t.pcr.add(readPCR(pcr), mpegTimeBits, position)
	}
	if h.pts != nil {
		t.streamID, t.bytesOfLastPESPacket = h.streamID, 0
		presented := readPESTime(h.pts)
		decoded := presented
		if h.dts != nil {
			decoded = readPESTime(h.dts)
		}
		t.presented.add(presented, mpegTimeBits, position)
		t.decoded.add(decoded, mpegTimeBits, position)
	}
	if t.decoded.count > 0 {
		size := len(c.payload())
		t.bytes, t.bytesOfLastPESPacket = t.bytes+size, t.bytesOfLastPESPacket+size
	}
}

func (t *tsTrack) isVideo() bool { return t.streamID>>4 == 0xe }

// isContinuous is false for subtitles and the like, whose last packet need not last as long as the others.
func (t *tsTrack) isContinuous() bool {
	return t.isVideo() || t.streamID>>5 == 0xc0>>5 || t.decoded.count >= 8 && float64(t.decoded.longestStep) < 2*t.decoded.meanStep()
}

type trackTimes struct{ presented, decoded, pcr float64 }

// A trackCut is how far a track has come: to its last PCR, and to the end of what its last PES packet holds.
type trackCut struct {
	trackTimes
	pcrStep          float64 // the mean
	next             uint8
	hasTimes, hasPCR bool
}

func (t *tsTrack) cut() trackCut {
	last := 1.0
	if t.isVideo() {
		last = t.decoded.meanStep()
	} else if others := t.bytes - t.bytesOfLastPESPacket; others > 0 && t.isContinuous() { // a PES packet holds any number of audio frames
		last = t.decoded.span() * float64(t.bytesOfLastPESPacket) / float64(others)
	}
	reached := trackTimes{float64(t.presented.high) + last, float64(t.decoded.high) + last, float64(t.pcr.high)}
	return trackCut{reached, t.pcr.meanStep(), t.next, t.decoded.count > 0, t.pcr.count > 0}
}

// cutOnTimesOf counts from the first times of the same track in another copy of the stream.
func (t *tsTrack) cutOnTimesOf(other *tsTrack) trackCut {
	c := t.cut()
	c.presented += t.presented.beginsAfter(&other.presented, mpegTimeBits)
	c.decoded += t.decoded.beginsAfter(&other.decoded, mpegTimeBits)
	c.pcr += t.pcr.beginsAfter(&other.pcr, mpegTimeBits)
	return c
}

func (t *tsTrack) earliestAfter(position int64) trackTimes {
	return trackTimes{t.presented.earliestAfter(position), t.decoded.earliestAfter(position), t.pcr.earliestAfter(position)}
}

// jumps reports whether the track has a splice, or a clock that was set.
func (t *tsTrack) jumps() bool {
	return t.pcr.longestStep > longestTimeStep || t.isContinuous() && t.decoded.longestStep > longestTimeStep
}
