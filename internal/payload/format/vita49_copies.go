package format

import (
	"math"
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
)

// startCopiesTogether trims the starts of the evenly sent streams that share a stream ID and
// most of their time, as redundant copies do. Sharing the time of a pass then trims their ends.
func startCopiesTogether(rule vita49, streams []*vitaStream) {
	data := slices.DeleteFunc(slices.Clone(streams), func(s *vitaStream) bool {
		return !s.first.isData() || s.first.fractionKind == noFraction || s.span <= 0 || !s.isEven()
	})
	for _, copies := range loop.GroupBy(data, func(s *vitaStream) uint32 { return s.first.streamID }) {
		ticksUntil := func(s *vitaStream, start *vitaHeader) float64 {
			ticks, _ := rule.between(&s.first, start)
			return ticks
		}
		latest := copies[0]
		for _, s := range copies {
			if ticksUntil(latest, &s.first) > 0 {
				latest = s
			}
		}
		for _, s := range copies {
			early := ticksUntil(s, &latest.first)
			skipped := math.Round(early / s.step)
			if skipped > 0 && early < s.span/2 && math.Abs(early-skipped*s.step) < s.step/100 {
				s.first, s.span, s.packets, s.trimsStart = latest.first, s.span-early, s.packets-int64(skipped), true
			}
		}
	}
}
