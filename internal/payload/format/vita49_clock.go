package format

import (
	"errors"
	"math"
	"math/big"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/pcap"
)

// stampVITA moves all streams on by whole packets of the first that has data, as if they had run until now.
func stampVITA(clock *loop.Clock, all []*vitaStream) error {
	lead := firstWithData(all)
	for _, s := range all {
		if s == lead || s.pass != 0 {
			if !s.first.carries() || s.first.fractionKind == noFraction || s.perSecond != lead.perSecond || s.first.isGPS != lead.first.isGPS {
				return errors.New("now needs timestamps of seconds and a fraction, of the same kind in all streams")
			}
			s.unit = uint64(max(math.Round(lead.step), 1))
		}
	}
	first := new(big.Rat).Add(loop.Fraction(uint64(lead.first.seconds), 1), loop.Fraction(lead.first.fraction, uint64(lead.perSecond)))
	if lead.first.isGPS {
		first.Add(first, big.NewRat(gpsEpoch, 1))
	}
	clock.Stamped, clock.Step, clock.Unit, clock.Epoch = true, lead.unit, lead.unit, func(time.Time) *big.Rat { return first }
	return nil
}

func firstWithData(all []*vitaStream) *vitaStream {
	return all[max(slices.IndexFunc(all, func(s *vitaStream) bool { return s.first.isData() && s.pass != 0 }), 0)]
}

// vitaTicks gives a Clock.TickOf that follows the first stream with data, and those that have the same timestamps.
func vitaTicks(rule vita49, all []*vitaStream, streamOf func(*pcap.Datagram, *vitaHeader) *vitaStream) func(*pcap.Datagram) (uint64, bool) {
	lead, together := firstWithData(all), map[*vitaStream]bool{}
	for _, s := range all {
		offset, known := rule.between(&lead.first, &s.first)
		isAlike := s.first.isData() && s.first.fractionKind == lead.first.fractionKind && math.Abs(s.step-lead.step) < lead.step/100
		// A capture may begin in the middle of a step.
		together[s] = s == lead || isAlike && known && (offset == 0 || math.Abs(math.Abs(offset)-lead.step) < lead.step/100)
	}
	return func(d *pcap.Datagram) (uint64, bool) {
		h, ok := readVITA(d.Payload)
		ticks, known := rule.between(&lead.first, &h)
		return uint64(max(ticks, 0)), ok && known && together[streamOf(d, &h)]
	}
}
