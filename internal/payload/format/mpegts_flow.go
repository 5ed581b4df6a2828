package format

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
)

var errCutPESHeader = errors.New("a PES header lies in two cells, so its times cannot be advanced; " +
	"--advance rtp advances only the RTP around it")

// A tsFlow is a transport stream as one flow carries it. Its positions are those of RTP's
// sequence numbers, or else count its datagrams.
type tsFlow struct {
	key              check.Key
	inRTP            bool
	high             int64
	earliest, latest time.Time // captured
	pids             map[uint16]*tsTrack
	tracks           []*tsTrack
	lead             *tsTrack // the first with video, or else with times
	rtpTimes         timeRange
	parity           *parityCode // nil unless its cells end with that

	cuts      []*tsCut // the first, and then a ring of the latest
	cutsNoted int

	leg    *loop.Leg
	stream *tsStream // nil if it is not advanced
}

// observe takes the cells of the datagram that has the highest position so far.
func (f *tsFlow) observe(position int64, payload, cells []byte) error {
	stride := cellStride(cells)
	for at := 0; stride == longCellSize && position == 0 && at < len(cells) && f.parity == nil; at += stride {
		f.parity = parityCodeOf(cells[at:])
	}
	f.noteCutBefore(cells, stride)
	f.high = position
	if f.inRTP {
		f.rtpTimes.add(rtpTimestamp.Get(payload), 32, position)
	}
	var t *tsTrack
	for ; len(cells) > 0; cells = cells[stride:] {
		c := (*cell)(cells)
		if c.pid() == nullPID {
			continue
		}
		if t == nil || t.pid != c.pid() {
			t = f.trackOf(c)
		}
		h := c.pesHeader()
		if h.cut {
			return errCutPESHeader
		}
		t.observe(c, &h, position)
		if h.pts != nil && (f.lead == nil || t.isVideo() && !f.lead.isVideo()) {
			f.lead = t
		}
	}
	return nil
}

func (f *tsFlow) trackOf(c *cell) *tsTrack {
	t := f.pids[c.pid()]
	if t == nil {
		t = newTSTrack(c)
		f.pids[t.pid], f.tracks = t, append(f.tracks, t)
	}
	return t
}

// bareCount stands in for the count that a datagram without RTP lacks. It is the same in every copy.
func bareCount(cells []byte) (count uint64) {
	for stride := cellStride(cells); len(cells) > 0; cells = cells[stride:] {
		count = count*31 + binary.BigEndian.Uint64(cells) + binary.BigEndian.Uint64(cells[cellSize-8:])
	}
	return count
}

// A tsStream is a flow and its redundant copies.
type tsStream struct {
	*loop.Copies
	starter *tsFlow // it begins where the stream does, and the cuts are its own
	// The first start and the first end trim nothing. The others trim more and more.
	starts, ends []*tsCut
	window       tsWindow // of a pass

	continuitySteps map[uint16]uint8 // by PID
	encoding        *loop.Encoding
}

// listCuts is given the flow that ends where the stream does.
func (s *tsStream) listCuts(ender *tsFlow) {
	f := s.starter
	start, end := &tsCut{after: -1, rtpTime: float64(f.rtpTimes.low) - f.rtpTimes.meanStep()}, f.cutHere(&tsCut{})
	for i, t := range f.tracks {
		if last := ender.pids[t.pid]; last != nil {
			end.tracks[i] = last.cutOnTimesOf(t)
		}
	}
	end.rtpTime = float64(ender.rtpTimes.high) + ender.rtpTimes.beginsAfter(&f.rtpTimes, 32)
	end.after = max(s.High-f.leg.Shared(0), 0)
	s.starts, s.ends = []*tsCut{start}, []*tsCut{end}
	for i, c := range f.cuts {
		if s.HasGaps || c.after >= end.after {
			continue
		}
		s.ends = append(s.ends, c)
		if i < startsKept {
			s.starts = append(s.starts, c)
		}
	}
	slices.SortFunc(s.ends, func(a, b *tsCut) int { return cmp.Compare(b.after, a.after) })
}

// leastTicks is the captured time of a stream that has times, but too few to show its pace. Otherwise it is 0.
func (s *tsStream) leastTicks() float64 {
	f := s.starter
	showsPace := func(t *tsTrack) bool { return t.pcr.count > 1 || t.decoded.count > 2 }
	hasTime := func(t *tsTrack) bool { return t.pcr.count+t.decoded.count > 0 }
	if f.high == 0 || f.rtpTimes.span() > 0 || slices.ContainsFunc(f.tracks, showsPace) || !slices.ContainsFunc(f.tracks, hasTime) {
		return 0
	}
	return f.latest.Sub(f.earliest).Seconds() * mpegRate * float64(f.high+1) / float64(f.high)
}

func (s *tsStream) isTrimmed() bool {
	return s.window.start != s.starts[0] || s.window.end != s.ends[0]
}

// settle is called once the stream has its window.
func (s *tsStream) settle() {
	start, end := s.window.start, s.window.end
	if s.isTrimmed() {
		s.Low, s.High = s.starter.leg.Shared(start.after+1), s.starter.leg.Shared(end.after)
	}
	s.continuitySteps, s.encoding = map[uint16]uint8{}, &loop.Encoding{Add: s.advance}
	for i, reached := range end.tracks {
		t := s.starter.tracks[i]
		s.continuitySteps[t.pid] = reached.next - t.first
		if i < len(start.tracks) {
			s.continuitySteps[t.pid] = reached.next - start.tracks[i].next
		}
	}
}

// advance is the Encoding of the stream's cells.
func (s *tsStream) advance(e *loop.Edit, cells []byte, passes uint64) {
	stride := cellStride(cells)
	for ; stride != 0 && len(cells) > 0; cells = cells[stride:] {
		c := (*cell)(cells)
		step, known := s.continuitySteps[c.pid()]
		if !known {
			continue
		}
		if e.When == loop.EachStep { // only the times move
			step = 0
		}
		c.advance(step*uint8(passes), e.Step*passes)
		if parity := s.starter.parity; parity != nil && stride == longCellSize {
			parity.set(cells)
		}
	}
}
