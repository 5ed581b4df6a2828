package described

import (
	"fmt"
	"math/big"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// planSerials advances the numbers that run through all packets of a sender, as VTP's do.
func (p *planner) planSerials(threads []*thread) error {
	serials := p.serials.Series(check.JoinIfNoWorse)
	serialOf := map[check.Key]int{}
	for i, serial := range serials {
		for _, s := range serial.Substreams {
			serialOf[s.Key] = i
		}
	}
	sharing := make([][]*thread, len(serials))
	for _, t := range threads {
		ends := loop.EndsOf(p.serialEnds, &t.Series)
		if i, has := serialOf[check.Key{Flow: t.Substreams[0].Key.Flow}]; has && (ends.Low != ends.High || t.Substreams[0].Start != 0) {
			sharing[i] = append(sharing[i], t)
		}
	}
	for i, threads := range sharing {
		if len(threads) == 0 {
			continue
		}
		if p.lostEndOfSecond(threads) {
			return fmt.Errorf("%s: the frame rate is not known, as the serial number shows that the last frames of a second were lost; pass %s",
				p.Table.Name(&threads[0].Series), p.Table.RateOption)
		}
		step := p.serialStep(&serials[i], threads)
		for _, t := range threads {
			t.Step += fmt.Sprintf(", and %d to the serial number", step)
			// Rounding up keeps it from falling back from one live run to the next.
			perUnit := (step*p.Shared.Unit + t.Window.Span - 1) / t.Window.Span
			t.moves = append(t.moves, move{of: theSerial, ticks: new(big.Int).SetUint64(step)})
			if p.Live() {
				t.moves = append(t.moves, move{of: theSerial, when: loop.EachUnit, ticks: new(big.Int).SetUint64(perUnit)})
			}
		}
	}
	return nil
}

// lostEndOfSecond reports whether threads that share a serial number were inferred
// too low a rate: it counts a few more frames of each than that rate has room
// for. A thread that was not captured would make it many more.
func (p *planner) lostEndOfSecond(threads []*thread) bool {
	for _, t := range threads {
		frames, ends := p.Table.StepsBetween(&t.Series, t.Low, t.High), loop.EndsOf(p.serialEnds, &t.Series)
		surplus := stream.SaturatingSub(ends.High-ends.Low, frames*uint64(len(threads)))
		inferred := p.Table.FrameBits != 0 && t.Substreams[0].Rate.Frames == 0 && p.Table.CrossesPeriod(t.Sequence)
		if !inferred || surplus < uint64(len(threads)) || surplus > frames/2 {
			return false
		}
	}
	return true
}

// serialStep is how far a live sender's number moves in the time of one pass.
func (p *planner) serialStep(serial *check.Series, threads []*thread) uint64 {
	var kept, lost, counted, elapsed uint64
	for _, t := range threads {
		frames, ends := p.Table.StepsBetween(&t.Series, t.Low, t.High), loop.EndsOf(p.serialEnds, &t.Series)
		kept += min(frames+1, t.Frames())
		lost += t.Missing + 1
		counted += stream.LowBits(ends.High-ends.Low, serial.Bits)
		elapsed += frames
	}
	if elapsed == 0 || serial.Missing <= lost && serial.Duplicated <= serial.Distinct/8 {
		return kept
	}
	// It also numbers threads that were not captured, or each has its own.
	return max(stream.RoundedQuotient(counted, elapsed), 1) * threads[0].Frames()
}
