package format

import (
	"cmp"
	"math"
	"math/big"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// staticClockRates are those that RFC 3551 gives to payload types, in Hz.
var staticClockRates = map[byte]uint64{
	0: 8000, 3: 8000, 4: 8000, 5: 8000, 6: 16000, 7: 8000, 8: 8000, 9: 8000, 10: 44100, 11: 44100, 12: 8000, 13: 8000, 14: 90000,
	15: 8000, 16: 11025, 17: 22050, 18: 8000, 25: 90000, 26: 90000, 28: 90000, 31: 90000, 32: 90000, 33: 90000, 34: 90000,
}

// videoRate is also that of ancillary data, in Hz.
const videoRate = 90_000

// usualClockRates are tried for the other payload types.
var usualClockRates = []uint64{1000, 8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000, 90000, 96000, 192000, 27_000_000}

// clockRate takes the ns of a tick by the captured times, and their standard error as a share of that.
func (p *rtpPlanner) clockRate(s *rtpSource, measured, spread float64) uint64 {
	if p.rule.rate != 0 {
		return p.rule.rate
	}
	if rate, static := staticClockRates[s.track.payloadType]; static {
		return rate
	}
	// Only video needs several packets for a timestamp.
	if s.firstPicture != nil || s.Distinct > s.times.Distinct && s.track.pictures.markers > 0 && math.Abs(videoRate*measured/1e9-1) < 0.1 {
		return videoRate
	}
	for _, rate := range usualClockRates {
		if math.Abs(float64(rate)*measured/1e9-1) < min(0.002+4*spread, 0.03) {
			return rate
		}
	}
	return 0
}

// ticksOfSteps is how long so many steps between timestamps last. A step need not be a whole
// number of ticks: at 59.94 Hz a frame has 1501.5. So it is taken to be the simplest fraction
// that the span allows. There must be two timestamps.
func ticksOfSteps(times *check.Sequence, count uint64) uint64 {
	span, steps := times.Span(), times.Distinct-1
	if times.Even() {
		return count * times.Stride
	}
	for below := uint64(1); ; below++ { // it ends at the latest when below is steps
		if above := stream.RoundedQuotient(span*below, steps); stream.Magnitude(int64(above*steps-span*below)) < below {
			return stream.RoundedQuotient(above*count, below)
		}
	}
}

// meanStep is the ticks from one of the stream's timestamps to the next.
func (s *rtpStream) meanStep() float64 {
	switch {
	case s.givenStep != 0:
		return float64(s.givenStep)
	case s.times.Even():
		return float64(s.times.Stride)
	}
	return float64(s.times.Span()) / float64(s.times.Distinct-1)
}

// steps is how many timestamps it has from its first up to that one.
func (s *rtpStream) steps(last uint32) uint64 {
	all := s.times.Span()
	span := int64(all) + int64(int32(last-s.firstTime-uint32(all)))
	return uint64(math.Round(float64(max(span, 0))/s.meanStep())) + 1
}

// ticksUpTo is the time from the stream's first timestamp to the end of what that one begins.
func (s *rtpStream) ticksUpTo(last uint32) uint64 {
	if s.givenStep != 0 {
		return uint64(last-s.firstTime) + s.givenStep
	}
	return ticksOfSteps(s.times, s.steps(last))
}

// seconds is 0 if neither a rate nor the captured times show it.
func (s *rtpStream) seconds(ticks uint64) float64 {
	if s.rate != 0 {
		return float64(ticks) / float64(s.rate)
	}
	return float64(ticks) * s.measured / 1e9
}

// shorten trims a stream of frames, or one with a timestamp for each packet, until it lasts at most so many seconds.
func (s *rtpStream) shorten(seconds float64) {
	fits := func(last uint32) bool { return s.seconds(s.ticksUpTo(last)-1) < seconds }
	endWith := func(end *picture) bool {
		high := s.ender.leg.Shared(end.high)
		if high < s.Low || high > s.High || !fits(end.timestamp) {
			return false
		}
		s.High, s.lastTime, s.lastPicture = high, end.timestamp, end
		return true
	}
	pictures, stride := &s.ender.track.pictures, s.times.Stride
	switch {
	case fits(s.lastTime):
	case s.essence != otherEssence:
		for _, end := range pictures.frameEnds() {
			if endWith(end) {
				return
			}
		}
	case s.times.Even() && uint64(s.lastTime-s.firstTime) == s.Span()*stride:
		if packets := int64(seconds/s.seconds(stride) + 1e-6); packets > 0 {
			s.High, s.lastTime = s.Low+packets-1, s.firstTime+uint32(packets-1)*uint32(stride)
		}
	case s.times.Distinct == s.starter.Distinct && len(s.ender.Substreams) == 1: // sound in packets of several lengths
		for age := 1; age < min(pictures.count, picturesKept); age++ {
			if next := pictures.recent(age - 1); s.seconds(uint64(next.timestamp-s.firstTime)) <= seconds && endWith(pictures.recent(age)) {
				return
			}
		}
	}
}

// alignFrames trims all streams to the shortest one that has frames, unless that is far
// shorter than the others. It returns that one, or nil.
func alignFrames(streams []*rtpStream) (shortest *rtpStream) {
	length := func(s *rtpStream) float64 { return s.seconds(s.ticksUpTo(s.lastTime)) }
	var longest float64
	for _, s := range streams {
		longest = max(longest, length(s))
	}
	for _, s := range streams {
		if s.essence != otherEssence && length(s) > longest/3 && (shortest == nil || length(s) < length(shortest)) {
			shortest = s
		}
	}
	for i := 0; i < len(streams) && shortest != nil; i++ {
		streams[i].shorten(length(shortest))
	}
	return shortest
}

// shareTime gives all streams the time of the longest, as a whole number of frames, and of every clock's ticks.
func (p *rtpPlanner) shareTime(streams []*rtpStream) *loop.Clock {
	var (
		common   uint64  // divides every known rate
		longest  float64 // in seconds
		measured float64 // the ns that this took in the capture
	)
	framed := alignFrames(streams)
	for _, s := range streams {
		s.ticks, common = s.ticksUpTo(s.lastTime), stream.GCD(common, s.rate)
		if seconds := s.seconds(s.ticks); seconds > longest {
			longest, measured = seconds, float64(s.ticks)*s.measured
		}
	}
	lengthen := func(seconds float64) { longest, measured = seconds, measured*seconds/longest }
	// Streams that follow one another take longer together than any does alone.
	if whole := float64(p.last - p.first); len(streams) > 1 && framed == nil && measured > 0 && whole > 1.1*measured {
		lengthen(longest * whole / measured)
	}
	if framed != nil && longest > framed.seconds(framed.ticks+1) {
		frame := framed.seconds(framed.ticks) / float64(framed.steps(framed.lastTime)) * framed.stepsInFrame()
		lengthen(math.Ceil(longest/frame-0.01) * frame)
	}
	clock := &loop.Clock{Measured: measured}
	if common != 0 {
		clock.Tick, clock.Ticks = big.NewRat(1, int64(common)), uint64(math.Ceil(longest*float64(common)-1e-6))
		longest = float64(clock.Ticks) / float64(common)
	}
	for _, s := range streams {
		if s.rate != 0 {
			s.ticks = clock.Ticks * (s.rate / common)
		} else if s.measured > 0 {
			s.ticks = max(s.ticks, uint64(math.Round(cmp.Or(measured, longest*1e9)/s.measured)))
		}
	}
	return clock
}

// stepsInFrame is 2 if each field has a timestamp of its own.
func (s *rtpStream) stepsInFrame() float64 {
	ends := s.ender.track.pictures.frameEnds()
	if len(ends) < 2 {
		return float64(s.steps(s.lastTime))
	}
	return max(math.Round(float64(ends[0].timestamp-ends[1].timestamp)/s.meanStep()), 1)
}
