package spead

import (
	"math"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// timeOf is nil unless the rule states the rate of the timestamps.
func (s format) timeOf() func(payload []byte) (stream.Instant, bool) {
	if s.Timing == nil || s.Rate == nil {
		return nil
	}
	hertz, _ := s.Rate.Float64()
	return func(payload []byte) (stream.Instant, bool) {
		h, ok := s.ReadTime(payload)
		wrap := min(math.Ldexp(1e9/hertz, int(h.Bits)), 1<<62)
		nanoseconds := math.Mod(float64(h.Count)*1e9/hertz, wrap)
		return stream.Instant{Nanoseconds: int64(nanoseconds), Wrap: time.Duration(wrap)}, ok && !h.Ordinal
	}
}
