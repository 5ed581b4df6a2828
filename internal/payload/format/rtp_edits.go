package format

import (
	"fmt"
	"math"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// finish makes the plan, once each stream has its ends and its ticks.
func (p *rtpPlanner) finish(streams []*rtpStream, clock *loop.Clock) (*loop.RulePlan, error) {
	seconds := clock.Measured / 1e9
	if clock.Tick != nil {
		seconds, _ = clock.Seconds(clock.Ticks).Float64()
	}
	reports := map[uint64][]loop.Edit{} // by SSRC
	for _, s := range streams {
		edit := s.editor()
		for _, source := range s.sources {
			p.numbers.Add(&source.Series, source.leg, s.describe(source), edit)
			for _, again := range source.retransmissions {
				p.numbers.Follow(&again.Series, source.leg, fmt.Sprintf("retransmissions, which follow SSRC 0x%08x", source.ssrc()), edit)
			}
		}
		var octets uint64
		for _, f := range s.starter.Substreams {
			octets += p.tracks[f.Index].octets
		}
		packets := s.Span() + 1
		reports[s.starter.ssrc()] = []loop.Edit{
			loop.EditOf(reportTime, uint64(math.Round(seconds*(1<<32)))), loop.EditOf(reportTimestamp, s.ticks),
			loop.EditOf(reportTimestamp, s.clockStep()).On(loop.EachStep),
			loop.EditOf(reportPackets, packets), loop.EditOf(reportOctets, stream.RoundedQuotient(octets*packets, s.starter.Counts().Packets)),
		}
	}
	plan, err := p.numbers.Finish(p.strays, clock)
	if err != nil {
		return nil, err
	}
	place := plan.Place
	plan.Place = func(edits []loop.Edit, index uint64, d *pcap.Datagram) (loop.Role, []loop.Edit) {
		if isSenderReport(d.Payload) {
			return loop.Body, append(edits, reports[rtcpSSRC.Get(d.Payload)]...)
		}
		return place(edits, index, d)
	}
	return plan, nil
}

func (s *rtpStream) describe(source *rtpSource) string {
	step := fmt.Sprintf("each pass adds %d to the sequence number and %d to the timestamp", s.Span()+1, s.ticks)
	if s.rate != 0 {
		step += fmt.Sprintf(", at %d Hz", s.rate)
	}
	trimmed := source.leg.Shared(source.Low) < s.Low || source.leg.Shared(source.High) > s.High
	switch {
	case trimmed && s.essence != otherEssence:
		step += ", trimmed to whole frames"
	case trimmed:
		step += ", trimmed to fit"
	}
	return step
}

// clockStep is in ticks.
func (s *rtpStream) clockStep() uint64 { return uint64(math.Round(s.meanStep())) }

func (s *rtpStream) editor() loop.Editor {
	packets := s.Span() + 1
	number, timestamp := loop.EditOf(rtpNumber, packets), loop.EditOf(rtpTimestamp, s.ticks)
	skew := loop.EditOf(rtpTimestamp, s.clockStep()).On(loop.EachStep)
	extends := s.starter.track.pictures.extendsNumbers()
	var frames uint64
	if s.essence == jpegXS && s.starter.track.pictures.countsFrames() {
		frames = uint64(s.lastPicture.xsCount()-s.starter.firstPicture.xsCount()+1) & xsCounterMask
	}
	return func(edits []loop.Edit, payload []byte) []loop.Edit {
		switch start, end := rtpBody(payload); {
		case end-start < 4:
		case extends:
			both := loop.Edit{Encoding: extendedNumber, Offset: number.Offset, Width: int32(start+2) - number.Offset, Step: packets}
			return append(edits, both, timestamp, skew)
		case frames != 0:
			edits = append(edits, loop.Edit{Encoding: xsCounter, Offset: int32(start), Width: 4, Step: frames})
		}
		return append(edits, number, timestamp, skew)
	}
}
