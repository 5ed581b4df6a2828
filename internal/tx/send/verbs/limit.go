package verbs

import (
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/tx/send"
)

// longestQueue bounds how long the frames in flight take at the limited rate,
// since a run that is stopped has to wait for them.
const longestQueue = 200 * time.Millisecond

// LimitRate implements send.RateLimiter.
func (b *Backend) LimitRate(limit send.RateLimit) (burstKept bool, err error) {
	s := b.senders[0]
	if s.frameTime != 0 { // an earlier run's limit must not outlive a refusal
		if err := s.qp.SetRateLimit(ibv.RateLimit{}); err != nil {
			return false, err
		}
		s.frameTime, s.depth, s.batch = 0, b.options.Depth, b.options.Batch
	}
	kbps := math.Round(limit.BitsPerSecond / 1e3)
	switch least, most := float64(max(s.limits.MinRateKbps, 1)), float64(s.limits.MaxRateKbps); {
	case limit.BitsPerSecond == 0:
		return true, nil
	case most == 0:
		return false, fmt.Errorf("%s has no rate limiter: %w", b.description, errors.ErrUnsupported)
	case kbps < least || kbps > most:
		return false, fmt.Errorf("%s of frames is outside the card's range, %s to %s",
			units.Rate(limit.BitsPerSecond, "b/s"), units.Rate(least*1e3, "b/s"), units.Rate(most*1e3, "b/s"))
	}
	burstKept = true
	err = s.qp.SetRateLimit(ibv.RateLimit{Kbps: uint32(kbps), BurstBytes: uint32(limit.BurstBytes),
		TypicalBytes: uint16(min(limit.TypicalFrame, math.MaxUint16))})
	if errors.Is(err, unix.EINVAL) { // a card without burst control refuses both sizes
		burstKept, err = false, s.qp.SetRateLimit(ibv.RateLimit{Kbps: uint32(kbps)})
	}
	if err == nil {
		s.frameTime = time.Duration(math.Ceil(float64(limit.LargestFrame) * 8e6 / kbps))
		s.depth = min(s.depth, max(int(longestQueue/s.frameTime), 2))
		s.batch = min(s.batch, max(s.depth/2, 1))
	}
	return burstKept, err
}
