package format

import (
	"errors"
	"fmt"
	"math"
	"math/big"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// longestPCRStep is what the standard allows, in ticks.
const longestPCRStep = mpegRate / 10

// longestTimeStep is in ticks. A longer step in a PID's times is a splice, or a clock that was set.
const longestTimeStep = 10 * mpegRate

type tsPlanner struct {
	rtp    *rtpPlanner // for the datagrams inside RTP
	flows  map[frame.Flow]*tsFlow
	order  []frame.Flow
	tracks int
	err    error
}

// A tsFlow is one transport stream.
type tsFlow struct {
	pids     map[uint16]*tsTrack
	rtpTimes timeRange
	encoding *stream.Encoding
}

// A tsTrack is one PID.
type tsTrack struct {
	first, next                 uint8 // continuity counters of cells with a payload
	streamID                    byte
	pcr, presented, decoded     timeRange
	bytes, bytesOfLastPESPacket int // of payload, since the first time
}

// A timeRange is the times of one kind that were seen, with wrapping undone.
type timeRange struct {
	count         int
	previous      uint64
	at, low, high int64
	longestStep   uint64
}

func (r *timeRange) add(time uint64, bits uint8) {
	if r.count > 0 {
		step := stream.Difference(time, r.previous, bits)
		r.at, r.longestStep = r.at+step, max(r.longestStep, stream.Magnitude(step))
		r.low, r.high = min(r.low, r.at), max(r.high, r.at)
	}
	r.count, r.previous = r.count+1, time
}

func (r *timeRange) span() float64     { return float64(r.high - r.low) }
func (r *timeRange) meanStep() float64 { return r.span() / float64(max(r.count-1, 1)) }

func (mpegTS) NewPlanner() stream.RulePlanner {
	return &tsPlanner{rtp: rtp{step: 1, rate: mpegRate}.newPlanner(), flows: map[frame.Flow]*tsFlow{}}
}

func (p *tsPlanner) Observe(index uint64, d *pcap.Datagram) bool {
	start, end, ok := findCells(d.Payload)
	if !ok {
		return isSenderReport(d.Payload)
	}
	key := frame.Flow{Src: d.Src, Dst: d.Dst}
	flow := p.flows[key]
	if p.tracks+len(p.flows) > stream.MaxSubstreams {
		p.err = stream.ErrTooManySources
		return true
	} else if flow == nil {
		flow = &tsFlow{pids: map[uint16]*tsTrack{}}
		p.flows[key], p.order = flow, append(p.order, key)
	}
	if start > 0 {
		p.rtp.Observe(index, d)
		flow.rtpTimes.add(rtpTimestamp.Get(d.Payload), 32)
	}
	for ; start < end; start += cellSize {
		if c := (*cell)(d.Payload[start:]); c.pid() != nullPID {
			p.observeCell(flow, c)
		}
	}
	return true
}

func (p *tsPlanner) observeCell(flow *tsFlow, c *cell) {
	t := flow.pids[c.pid()]
	if t == nil {
		if t = (&tsTrack{first: c.continuity()}); !c.hasPayload() {
			t.first++
		}
		flow.pids[c.pid()] = t
		p.tracks++
	}
	if t.next = c.continuity() + 1; c.pcr() != nil {
		t.pcr.add(readPCR(c.pcr()), mpegTimeBits)
	}
	if h := c.pesHeader(); h.cut {
		p.err = errors.New("a PES header lies in two cells, so its times cannot be advanced; --advance rtp advances only the RTP around it")
	} else if h.pts != nil {
		t.streamID, t.bytesOfLastPESPacket = h.streamID, 0
		if t.presented.add(readPESTime(h.pts), mpegTimeBits); h.dts == nil {
			h.dts = h.pts
		}
		t.decoded.add(readPESTime(h.dts), mpegTimeBits)
	}
	if t.decoded.count > 0 {
		t.bytes, t.bytesOfLastPESPacket = t.bytes+len(c.payload()), t.bytesOfLastPESPacket+len(c.payload())
	}
}

func (t *tsTrack) isVideo() bool { return t.streamID>>4 == 0xe }

// isContinuous is false for subtitles and the like, whose last packet need not last as long as the others.
func (t *tsTrack) isContinuous() bool {
	return t.isVideo() || t.streamID>>5 == 0xc0>>5 || t.decoded.count >= 8 && float64(t.decoded.longestStep) < 2*t.decoded.meanStep()
}

// covered is the ticks from the track's first time to the end of what its last one begins.
func (t *tsTrack) covered() float64 {
	last := float64(min(t.decoded.count, 1))
	if t.isVideo() {
		last = t.decoded.meanStep()
	} else if others := t.bytes - t.bytesOfLastPESPacket; t.isContinuous() && others > 0 { // a PES packet holds any number of audio frames
		last = t.decoded.span() * float64(t.bytesOfLastPESPacket) / float64(others)
	}
	return max(max(t.presented.span(), t.decoded.span())+last, t.pcr.span()+t.pcr.meanStep())
}

// passTicks is enough for every stream, in whole frames of the slowest video.
func (p *tsPlanner) passTicks() (uint64, error) {
	var ticks, frameTicks float64
	for _, key := range p.order {
		flow := p.flows[key]
		ticks = max(ticks, flow.rtpTimes.span()+flow.rtpTimes.meanStep())
		for _, t := range flow.pids {
			if t.pcr.longestStep > longestTimeStep || t.isContinuous() && t.decoded.longestStep > longestTimeStep {
				return 0, fmt.Errorf("%s: its times jump by more than %d s; take the part on one side, with --from or --until", stream.FlowName(key), longestTimeStep/mpegRate)
			}
			if ticks = max(ticks, t.covered()); t.isVideo() {
				frameTicks = max(frameTicks, t.decoded.meanStep())
			}
		}
	}
	if frameTicks > 0 {
		ticks = math.Ceil(ticks/frameTicks-0.01) * frameTicks
	}
	return uint64(math.Round(ticks)), p.err
}

func (p *tsPlanner) Plan(meter *stream.Meter) (*stream.RulePlan, error) {
	ticks, err := p.passTicks()
	if err != nil {
		return nil, err
	} else if len(p.flows) == 0 {
		return nil, errors.New("there are RTCP reports, but no MPEG-TS; `udpreplay info` suggests a rule")
	}
	clock := &stream.Clock{Ordinal: true}
	if ticks > 0 {
		clock = &stream.Clock{Ticks: ticks, Tick: big.NewRat(1, mpegRate), Measured: meter.Time(func(stream.Key, bool) uint64 { return ticks })}
	}
	around := &stream.RulePlan{}
	if len(p.rtp.tallies) > 0 {
		p.rtp.given = clock
		if around, err = p.rtp.Plan(meter); err != nil {
			return nil, err
		}
	}
	var steps stream.StepList
	for _, key := range p.order {
		flow := p.flows[key]
		flow.encoding = &stream.Encoding{Add: flow.advance}
		step := "each pass continues the counters of " + units.Count(len(flow.pids), "PID")
		if ticks > 0 {
			step += fmt.Sprintf(", and adds %.6g s to PCR, PTS and DTS", float64(ticks)/mpegRate)
		}
		if seam := flow.pcrStepAtSeam(ticks); seam > longestPCRStep {
			step += fmt.Sprintf("; the PCR steps by %.0f ms at the seam, where the standard allows 100", 1e3*seam/mpegRate)
		}
		steps.Add(stream.FlowName(key), step)
	}
	place := func(edits []stream.Edit, index uint64, d *pcap.Datagram) (stream.Role, []stream.Edit) {
		start, end, ok := findCells(d.Payload)
		if around.Place != nil && (start > 0 || isSenderReport(d.Payload)) {
			_, edits = around.Place(edits, index, d)
		}
		if flow := p.flows[frame.Flow{Src: d.Src, Dst: d.Dst}]; ok && flow != nil {
			edits = append(edits, stream.Edit{Encoding: flow.encoding, Offset: int32(start), Width: int32(end - start), Step: ticks})
		}
		return stream.Body, edits
	}
	return &stream.RulePlan{Steps: append(steps.Lines(), around.Steps...), Clock: clock, Place: place}, nil
}

// pcrStepAtSeam is in ticks. Pictures are sent ahead of their time, by more or less, so they
// can cover more time than the PCRs beside them.
func (f *tsFlow) pcrStepAtSeam(passTicks uint64) (longest float64) {
	for _, t := range f.pids {
		if t.pcr.count > 0 {
			longest = max(longest, float64(passTicks)-t.pcr.span())
		}
	}
	return longest
}

// advance is the Encoding of the flow's cells.
func (f *tsFlow) advance(e *stream.Edit, cells []byte, passes uint64) {
	for ; len(cells) > 0; cells = cells[cellSize:] {
		c := (*cell)(cells)
		if t := f.pids[c.pid()]; t != nil {
			c.advance((t.next-t.first)*uint8(passes), e.Step*passes)
		}
	}
}
