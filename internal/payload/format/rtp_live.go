package format

import (
	"errors"
	"math"
	"math/big"
	"math/bits"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// These are the Unix times at which the clocks of PTP, GPS and NTP were 0, with the leap seconds up to 2017.
const ptpEpoch, gpsEpoch, ntpEpoch = -37, 315964800 - 18, -2208988800

// fixedPoint adds a Step that has 64 more bits in its Fraction, so that very many of them stay exact.
var fixedPoint = &loop.Encoding{Add: func(e *loop.Edit, field []byte, times uint64) {
	carried, _ := bits.Mul64(e.Fraction, times)
	stream.Field{Width: len(field)}.Add(field, e.Step*times+carried)
}}

// stampPresent makes the timestamps count from PTP's epoch, as ST 2110 has them, with frames on its grid.
func (p *rtpPlanner) stampPresent(plan *loop.RulePlan, streams []*rtpStream) error {
	if slices.ContainsFunc(streams, func(s *rtpStream) bool { return s.rate == 0 }) {
		return errors.New("the timestamps' rate is not known; pass rtp:now,rate=HZ")
	}
	clock, lead := plan.Clock, streams[max(slices.IndexFunc(streams, func(s *rtpStream) bool { return s.essence != otherEssence }), 0)]
	frame := loop.Fraction(lead.ticksUpTo(lead.lastTime), lead.steps(lead.lastTime)*lead.rate) // in seconds
	if lead.essence != otherEssence {
		frame.Mul(frame, big.NewRat(int64(lead.stepsInFrame()), 1))
	}
	// A unit is whole frames, and whole ticks of every stream.
	unit := clock.Seconds(frame.Quo(frame, clock.Tick).Num().Uint64())
	ticksIn := func(s *rtpStream) uint64 { return new(big.Rat).Mul(unit, loop.Fraction(s.rate, 1)).Num().Uint64() }
	*clock = loop.Clock{Ticks: lead.ticks, Tick: loop.Fraction(1, lead.rate), Measured: clock.Measured, Step: max(lead.clockStep(), 1),
		Unit: ticksIn(lead), Stamped: true, Epoch: func(time.Time) *big.Rat { return big.NewRat(ptpEpoch, 1) }}
	clock.TickOf = p.ticksOf(lead)
	bySSRC := map[uint64]*rtpStream{}
	for _, s := range streams {
		for _, source := range s.sources {
			for _, own := range append([]*rtpSource{source}, source.retransmissions...) {
				bySSRC[own.ssrc()] = s
			}
		}
	}
	ntpUnit := new(big.Int).Div(new(big.Int).Lsh(unit.Num(), 32+64), unit.Denom())
	ntpEdit := loop.Edit{When: loop.EachUnit, Encoding: fixedPoint, Offset: int32(reportTime.Offset), Width: 8,
		Fraction: ntpUnit.Uint64(), Step: new(big.Int).Rsh(ntpUnit, 64).Uint64()}
	place, rewinds := plan.Place, rewindsOf(lead, streams)
	plan.Place = func(edits []loop.Edit, index uint64, d *pcap.Datagram) (loop.Role, []loop.Edit) {
		before := len(edits)
		role, edits := place(edits, index, d)
		if len(edits) == before {
			return role, edits
		}
		isReport, ssrc, timestamp := isSenderReport(d.Payload), rtpSSRC, rtpTimestamp
		if isReport {
			ssrc, timestamp = rtcpSSRC, reportTimestamp
		}
		s := bySSRC[ssrc.Get(d.Payload)]
		rewind := rewinds[s]
		for _, e := range edits[before:] {
			if e.When == loop.EachPass && int(e.Offset) != timestamp.Offset && !isReport { // counters must not fall back between runs
				e.Step = (e.Step*clock.Unit + clock.Ticks - 1) / clock.Ticks
				edits = append(edits, e.On(loop.EachUnit))
			}
		}
		if isReport {
			since := int64(int32(timestamp.Get(d.Payload)+rewind)) << 32 / int64(s.rate)
			ntp := uint64(ptpEpoch-ntpEpoch)<<32 + uint64(since)
			edits = append(edits, loop.EditOf(reportTime, ntp-reportTime.Get(d.Payload)).On(loop.Once), ntpEdit)
		}
		return role, append(edits, loop.EditOf(timestamp, rewind).On(loop.Once), loop.EditOf(timestamp, ticksIn(s)).On(loop.EachUnit))
	}
	return nil
}

// rewindsOf gives what takes each stream's timestamps back to a clock that is 0 when the lead begins. Streams that
// are on one clock already keep their distance. Only the captured times can place any other.
func rewindsOf(lead *rtpStream, streams []*rtpStream) map[*rtpStream]uint64 {
	const mostDelay = 0.1 // seconds between the packets of one timestamp
	rewinds, clocks := map[*rtpStream]uint64{}, []*rtpStream{}
	for _, s := range slices.Concat([]*rtpStream{lead}, streams) {
		i := slices.IndexFunc(clocks, func(other *rtpStream) bool {
			byTimestamps := float64(int32(s.firstTime-other.firstTime)) / float64(s.rate)
			return s.rate == other.rate && math.Abs(s.began()-other.began()-byTimestamps) < mostDelay
		})
		if i >= 0 {
			rewinds[s] = rewinds[clocks[i]]
			continue
		}
		rewinds[s] = uint64(int64(math.Round((s.began()-lead.began())*float64(s.rate)))) - uint64(s.firstTime)
		clocks = append(clocks, s)
	}
	return rewinds
}

// began is when the stream's first timestamp was captured, in seconds after the capture's first.
func (s *rtpStream) began() float64 {
	return s.starter.track.began.Seconds() + float64(int32(s.firstTime-uint32(s.starter.times.Origin)))/float64(s.rate)
}
