package format

import (
	"encoding/binary"
	"fmt"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

func (v vdif) NewPlanner() loop.RulePlanner {
	return &vdifPlanner{FramePlanner: loop.NewFramePlanner(v), now: v.now, vtp: check.NewTable(stream.Numbering{Step: 1})}
}

type vdifPlanner struct {
	loop.FramePlanner
	now     bool
	vtp     *check.Table
	vtpEnds []loop.Ends[uint64]
}

func (p *vdifPlanner) Observe(_ uint64, d *pcap.Datagram) bool {
	h, ok := p.Format.Read(d.Payload)
	if !ok {
		return false
	}
	if f := p.Table.Observe(d, &h); f != nil {
		number := binary.LittleEndian.Uint64(d.Payload)
		p.vtpEnds = loop.NoteEnds(p.vtpEnds, f, h.Count, number)
		if h.Start == vtpSize {
			p.vtp.Observe(d, &stream.Header{Count: number, Bits: 64})
		}
	}
	return true
}

func (p *vdifPlanner) Plan(meter *loop.Meter) (*loop.RulePlan, error) {
	threads, err := p.Threads(meter)
	if err != nil {
		return nil, err
	}
	counters := p.vtp.Series(check.JoinIfNoWorse)
	counterOf := map[check.Key]int{}
	for i, counter := range counters {
		for _, f := range counter.Substreams {
			counterOf[f.Key] = i
		}
	}
	sharing := make([][]*loop.Thread, len(counters))
	for _, t := range threads {
		t.Edits = []loop.Edit{t.TimeEdit(vdifTime, t.Window.Span), t.TimeEdit(vdifTime, t.Window.Stride).On(loop.EachStep)}
		t.Step = fmt.Sprintf("each pass adds %s, at %d a second", units.Count(t.Frames(), "frame"), t.Rate.Frames)
		if f := t.Substreams[0]; f.Start == vtpSize {
			i := counterOf[check.Key{Flow: f.Key.Flow}]
			sharing[i] = append(sharing[i], t)
		}
	}
	for i, threads := range sharing {
		if p.lostEndOfSecond(threads) {
			return nil, fmt.Errorf("%s: the frame rate is not known, "+
				"as the VTP counter shows that the last frames of a second were lost; pass %s",
				p.Table.Name(&threads[0].Series), p.Table.RateOption)
		}
		step := p.vtpStep(&counters[i], threads)
		for _, t := range threads {
			t.Edits = append(t.Edits, loop.Edit{Encoding: loop.LittleEndian, Width: vtpSize, Step: step})
			t.Step += fmt.Sprintf(", and %d to the VTP counter", step)
			if p.now { // so that it does not fall back from one run to the next
				perUnit := (step*p.Shared.Unit + t.Window.Span - 1) / t.Window.Span
				t.Edits = append(t.Edits, loop.Edit{When: loop.EachUnit, Encoding: loop.LittleEndian, Width: vtpSize, Step: perUnit})
			}
		}
	}
	plan, err := p.Finish(threads, meter)
	if err != nil {
		return nil, err
	}
	if p.now {
		err = vdifLayout.stampPresent(&p.FramePlanner, threads, plan.Clock, usualBaseYear)
	}
	return plan, err
}

// lostEndOfSecond reports whether threads that share a VTP counter were inferred
// too low a rate: it counts a few more frames of each than that rate has room
// for. A thread that was not captured would make it many more.
func (p *vdifPlanner) lostEndOfSecond(threads []*loop.Thread) bool {
	for _, t := range threads {
		frames, vtp := p.Table.StepsBetween(&t.Series, t.Low, t.High), loop.EndsOf(p.vtpEnds, &t.Series)
		surplus := stream.SaturatingSub(vtp.High-vtp.Low, frames*uint64(len(threads)))
		if t.Substreams[0].Rate.Frames != 0 || !p.Table.CrossesPeriod(t.Sequence) || surplus < uint64(len(threads)) || surplus > frames/2 {
			return false
		}
	}
	return len(threads) > 0
}

// vtpStep is how far a live sender's counter moves in the time of one pass.
func (p *vdifPlanner) vtpStep(counter *check.Series, threads []*loop.Thread) uint64 {
	var kept, lost, counted, elapsed uint64
	for _, t := range threads {
		frames := p.Table.StepsBetween(&t.Series, t.Low, t.High)
		kept += min(frames+1, t.Frames())
		lost += t.Missing + 1
		vtp := loop.EndsOf(p.vtpEnds, &t.Series)
		counted += vtp.High - vtp.Low
		elapsed += frames
	}
	if elapsed == 0 || counter.Missing <= lost && counter.Duplicated <= counter.Distinct/8 {
		return kept
	}
	// The counter also numbers threads that were not captured, or each has its own.
	return max(stream.RoundedQuotient(counted, elapsed), 1) * threads[0].Frames()
}
