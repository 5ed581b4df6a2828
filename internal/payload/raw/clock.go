package raw

import (
	"cmp"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

const (
	// rateReach is how many bytes are searched for the end of a period.
	rateReach = 512 << 20
	// lateFrames is how many frames of the next period may come before the last of this one.
	lateFrames = 256
)

// A clock reads the times of a format's frames.
type clock struct {
	format    stream.Format
	numbering stream.Numbering
	timeOf    func(payload []byte) (stream.Instant, bool) // nil if only the count shows time
	// frames in a period, where the frames do not state that; 0 if it is not known.
	frames     uint64
	statesRate bool
	search     rateSearch
	period     period // of the latest frame
}

// A timedApart format may number its packets within something other than a time, such as a lidar's turn.
type timedApart interface{ CountsApartFromTime() bool }

// A period is a time, mostly a second, within which frames are numbered from 0.
type period struct {
	number   uint64
	rate     stream.FrameRate // as stated
	start    stream.Instant
	perFrame float64 // ns
}

// A rateSearch is how far the frames have been read for the highest number before a new period.
type rateSearch struct {
	offset  int
	periods map[stream.Identity]uint64 // the first of each source, as their clocks may differ
	top     uint64
	later   int // frames of later periods
}

// findClock returns nil if the first format that fits the frame has no times, or none fits.
func findClock(formats []stream.Format, frame []byte) *clock {
	for _, format := range formats {
		if !format.Recognises(frame) {
			continue
		}
		c := &clock{format: format, numbering: format.Numbering(), timeOf: format.Traits().TimeOf}
		if f, ok := format.(timedApart); ok && f.CountsApartFromTime() {
			c.numbering.FrameBits = 0
		}
		if c.timeOf == nil && c.numbering.FrameBits == 0 {
			return nil
		}
		h, _ := format.Read(frame)
		c.statesRate, c.search.periods = h.Rate.Frames != 0, map[stream.Identity]uint64{}
		return c
	}
	return nil
}

func (c *clock) lacksRate() bool { return c.numbering.FrameBits != 0 && !c.statesRate && c.frames == 0 }

// learnRate is given data from the start of the file. It returns false if it needs more.
func (c *clock) learnRate(frames cutter, data []byte, atEnd bool) bool {
	s := &c.search
	for s.later < lateFrames && s.offset < rateReach {
		length, err := frames.cut(data[s.offset:], atEnd)
		if length == 0 && err == nil && !atEnd {
			return false
		} else if length == 0 {
			break
		}
		c.observe(data[s.offset:][:length])
		s.offset += length
	}
	if s.later > 0 {
		c.frames = s.top + 1
	}
	return true
}

func (c *clock) observe(frame []byte) {
	h, ok := c.format.Read(frame)
	if ok && c.timeOf != nil {
		_, ok = c.timeOf(frame)
	}
	if !ok {
		return
	}
	s, period := &c.search, h.Count>>c.numbering.FrameBits
	first, seen := s.periods[h.ID]
	if !seen && len(s.periods) < check.MaxSubstreams {
		s.periods[h.ID] = period
	}
	s.top = max(s.top, stream.LowBits(h.Count, c.numbering.FrameBits))
	if seen && period-first == max(h.Rate.Seconds, 1) {
		s.later++
	}
}

// read reports whether the payload has a time.
func (c *clock) read(payload []byte, at *stream.Instant) (ok bool) {
	frameBits := c.numbering.FrameBits
	if frameBits == 0 {
		*at, ok = c.timeOf(payload)
		return ok
	}
	h, ok := c.format.Read(payload)
	p, number := &c.period, h.Count>>frameBits
	known := number == p.number && h.Rate == p.rate && p.perFrame != 0
	if !ok || !known && !c.enterPeriod(payload, number, h.Rate) {
		return false
	}
	*at = p.start
	at.Nanoseconds += int64(float64(int64(stream.LowBits(h.Count, frameBits)))*p.perFrame + 0.5)
	return true
}

func (c *clock) enterPeriod(payload []byte, number uint64, rate stream.FrameRate) bool {
	start, ok := stream.Instant{Nanoseconds: int64(number) * 1e9}, true
	if c.timeOf != nil {
		start, ok = c.timeOf(payload)
	}
	frames := cmp.Or(rate.Frames, c.frames)
	if !ok || frames == 0 {
		return false
	}
	c.period = period{number: number, rate: rate, start: start, perFrame: float64(max(rate.Seconds, 1)) * 1e9 / float64(frames)}
	return true
}
