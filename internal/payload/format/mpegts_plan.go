package format

import (
	"errors"
	"fmt"
	"math"
	"math/big"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// longestTimeStep is in ticks. A longer step in a PID's times is a splice, or a clock that was set.
const longestTimeStep = 10 * mpegRate

type tsPlanner struct {
	rtp    *rtpPlanner // for the datagrams inside RTP
	flows  map[check.Key]*tsFlow
	order  []*tsFlow
	tracks int
	err    error
}

func (mpegTS) NewPlanner() loop.RulePlanner {
	around := rtp{step: 1, rate: mpegRate}.newPlanner()
	around.opaque = true
	return &tsPlanner{rtp: around, flows: map[check.Key]*tsFlow{}}
}

// tsKey takes the offset of the first cell.
func tsKey(d *pcap.Datagram, start int) check.Key {
	key := check.Key{Flow: frame.Flow{Src: d.Src, Dst: d.Dst}}
	if start > 0 {
		key.ID = stream.Identity{rtpSSRC.Get(d.Payload), 1}
	}
	return key
}

func isFECPacket(payload []byte) bool { return rtp{}.Recognises(payload) && isFEC(bodyOfRTP(payload)) }

func (p *tsPlanner) Observe(index uint64, d *pcap.Datagram) bool {
	start, end, ok := findCells(d.Payload)
	if !ok {
		return isSenderReport(d.Payload) || isFECPacket(d.Payload) && p.rtp.Observe(index, d)
	}
	if p.tracks+len(p.flows) > check.MaxSubstreams {
		p.err = check.ErrTooManySources
	}
	if p.err != nil {
		return true
	}
	key, cells := tsKey(d, start), d.Payload[start:end]
	f := p.flows[key]
	if f == nil {
		f = &tsFlow{key: key, inRTP: start > 0, high: -1, earliest: d.Time, pids: map[uint16]*tsTrack{}, leg: &loop.Leg{}}
		p.flows[key], p.order = f, append(p.order, f)
	}
	f.latest = d.Time
	position := f.high + 1
	if f.inRTP {
		_, position = p.rtp.observe(index, d)
	} else {
		f.leg.Add(bareCount(cells), position, index, cells)
	}
	if position > f.high {
		before := len(f.tracks)
		p.err = f.observe(position, d.Payload, cells)
		p.tracks += len(f.tracks) - before
	}
	return true
}

// streams groups the flows. Those in RTP are as its planner found them.
func (p *tsPlanner) streams(inRTP []*rtpStream) (streams []*tsStream) {
	var (
		groups []*loop.Copies
		bare   []*loop.Leg
	)
	byLeg := map[*loop.Leg]*tsFlow{}
	flowOf := func(f *check.Substream) *tsFlow {
		return p.flows[check.Key{Flow: f.Key.Flow, ID: stream.Identity{f.Key.ID[0], 1}}]
	}
	for _, f := range p.order {
		if !f.inRTP {
			f.leg.High = f.high
			bare, byLeg[f.leg] = append(bare, f.leg), f
		}
	}
	for _, s := range inRTP {
		for _, source := range s.sources {
			if f := flowOf(source.Substreams[0]); f != nil {
				f.leg, byLeg[source.leg] = source.leg, f
			}
		}
		if byLeg[s.First] != nil && byLeg[s.Last] != nil {
			groups = append(groups, s.Copies)
		}
	}
	byCopies := map[*loop.Copies]*tsStream{}
	for _, copies := range append(loop.GroupLegs(bare), groups...) {
		s := &tsStream{Copies: copies, starter: byLeg[copies.First]}
		s.listCuts(byLeg[copies.Last])
		streams, byCopies[copies] = append(streams, s), s
	}
	for _, f := range p.order {
		f.stream = byCopies[f.leg.Copies]
	}
	for _, s := range inRTP {
		for _, source := range s.sources {
			for _, again := range source.retransmissions {
				if f := flowOf(again.Substreams[0]); f != nil {
					f.stream = byCopies[s.Copies]
				}
			}
		}
	}
	return streams
}

// longestFrame also refuses streams whose times jump.
func longestFrame(streams []*tsStream) (ticks tsFrame, _ error) {
	for _, s := range streams {
		for _, t := range s.starter.tracks {
			if t.jumps() {
				return 0, fmt.Errorf("%s: its times jump by more than %d s; take the part on one side, with --from or --until",
					check.FlowName(s.starter.key.Flow), longestTimeStep/mpegRate)
			}
			if t.isVideo() {
				ticks = max(ticks, tsFrame(t.decoded.meanStep()))
			}
		}
	}
	return ticks, nil
}

func (p *tsPlanner) Plan(meter *loop.Meter) (_ *loop.RulePlan, err error) {
	switch {
	case p.err != nil:
		return nil, p.err
	case len(p.flows) == 0:
		return nil, errors.New("there are RTCP reports or FEC, but no MPEG-TS; `udpreplay info` suggests a rule")
	}
	var inRTP []*rtpStream
	if len(p.rtp.tracks) > 0 {
		inRTP, err = p.rtp.streams(meter)
		if err != nil {
			return nil, err
		}
	}
	streams := p.streams(inRTP)
	frame, err := longestFrame(streams)
	if err != nil {
		return nil, err
	}
	ticks := chooseWindows(streams, frame)
	for _, s := range streams {
		s.settle()
	}
	clock := &loop.Clock{Ordinal: true}
	if ticks > 0 {
		measured := meter.Time(func(check.Key, bool) uint64 { return ticks })
		clock = &loop.Clock{Ticks: ticks, Tick: big.NewRat(1, mpegRate), Measured: measured}
	}
	step := clockStep(streams, frame, ticks)
	for _, s := range inRTP {
		s.ticks, s.givenStep = ticks, max(step, 1)
	}
	plan, err := p.rtp.finish(inRTP, clock)
	if err != nil {
		return nil, err
	}
	var steps loop.StepList
	for _, f := range p.order {
		if f.stream != nil && f.leg.Copies != nil {
			steps.Add(check.FlowName(f.key.Flow), f.stream.describe(ticks))
			plan.HasGaps = plan.HasGaps || f.stream.HasGaps
		}
		if !f.inRTP {
			plan.Trimmed += stream.SaturatingSub(uint64(f.high), f.stream.Span())
		}
	}
	plan.Steps, plan.Place = append(steps.Lines(), plan.Steps...), p.placeWithin(plan.Place, ticks, step)
	return plan, nil
}

// clockStep is a frame of video, or else the mean time of a datagram, in a pass of so many ticks.
func clockStep(streams []*tsStream, frame tsFrame, ticks uint64) uint64 {
	if frame > 0 || len(streams) == 0 {
		return uint64(math.Round(float64(frame)))
	}
	return stream.RoundedQuotient(ticks, streams[0].Span()+1)
}

func hasTimes(cells []byte) bool {
	for stride := cellStride(cells); stride != 0 && len(cells) > 0; cells = cells[stride:] {
		if c := (*cell)(cells); c.pcr() != nil || c.pesHeader().pts != nil {
			return true
		}
	}
	return false
}

func (s *tsStream) describe(ticks uint64) string {
	step := "each pass continues the counters of " + units.Count(len(s.continuitySteps), "PID")
	if ticks > 0 {
		step += fmt.Sprintf(", and adds %.6g s to PCR, PTS and DTS", float64(ticks)/mpegRate)
	}
	if s.isTrimmed() {
		step += "; it is trimmed, so that the PCR has no hole"
	}
	if seam := s.window.pcrStep(float64(ticks)); seam > longestPCRStep {
		step += fmt.Sprintf("; the PCR steps by %.0f ms at the seam, where the standard allows 100", 1e3*seam/mpegRate)
	}
	return step
}

// placeWithin is given the placing of the RTP around the cells.
func (p *tsPlanner) placeWithin(placeRTP loop.Placer, ticks, step uint64) loop.Placer {
	return func(edits []loop.Edit, index uint64, d *pcap.Datagram) (role loop.Role, _ []loop.Edit) {
		start, end, ok := findCells(d.Payload)
		if start > 0 || !ok {
			role, edits = placeRTP(edits, index, d)
		}
		f := p.flows[tsKey(d, start)]
		switch {
		case !ok || f == nil || f.stream == nil:
			return role, edits
		case !f.inRTP && !f.leg.Keeps(f.leg.PlaceNext(index)):
			return loop.Trimmed, edits
		}
		cells := loop.Edit{Encoding: f.stream.encoding, Offset: int32(start), Width: int32(end - start), Step: ticks}
		edits = append(edits, cells)
		if step != 0 && hasTimes(d.Payload[start:end]) {
			cells.When, cells.Step = loop.EachStep, step
			edits = append(edits, cells)
		}
		return role, edits
	}
}
