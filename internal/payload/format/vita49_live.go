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
func stampVITA(rule vita49, clock *loop.Clock, all []*vitaStream, streamOf func(*pcap.Datagram, *vitaHeader) *vitaStream) error {
	lead := all[max(slices.IndexFunc(all, func(s *vitaStream) bool { return s.first.isData() && s.pass != 0 }), 0)]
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
	clock.TickOf = func(d *pcap.Datagram) (uint64, bool) {
		h, ok := readVITA(d.Payload)
		ticks, _ := rule.between(&lead.first, &h)
		return uint64(max(ticks, 0)), ok && streamOf(d, &h) == lead
	}
	return nil
}
