package check

import (
	"cmp"
	"math"
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// seenRates holds, by payload size, the frames that came before a new period.
type seenRates map[int][]uint64

func (t *Table) CrossesPeriod(s *Sequence) bool {
	return s.Count(s.Low)>>t.FrameBits != s.Count(s.High)>>t.FrameBits
}

func (t *Table) seenRates() seenRates {
	if t.FrameBits == 0 {
		return nil
	}
	rates := seenRates{}
	for _, f := range t.Substreams {
		crosses := t.CrossesPeriod(&f.Sequence)
		for _, share := range f.shares {
			crosses = crosses || (share.family == f.Family || share.family.collisions == 0) && t.CrossesPeriod(&share.family.Joined)
		}
		if crosses && !slices.Contains(rates[f.Size], f.topFrame+1) {
			rates[f.Size] = append(rates[f.Size], f.topFrame+1)
		}
	}
	return rates
}

// rateOf takes the rate that is stated, or else the one that a boundary shows.
// A source may have lost its last frame before the boundary, or have ended
// there, so sources of the same payload size count too. Real rates differ at least twofold.
func (t *Table) rateOf(s *Series, rates seenRates) stream.FrameRate {
	first := s.Substreams[0]
	rate := stream.FrameRate{Frames: first.Rate.Frames, Seconds: cmp.Or(first.Rate.Seconds, 1)}
	if rate.Frames != 0 {
		return rate
	}
	own, crosses := s.TopFrame()+1, t.CrossesPeriod(s.Sequence)
	for _, frames := range rates[first.Size] {
		if frames >= own && (!crosses || frames < 2*own) {
			rate.Frames = max(rate.Frames, frames)
		}
	}
	if rate.Frames == 0 {
		rate.Frames, rate.Guessed = own, !crosses
	}
	return rate
}

func (s *Series) TopFrame() (top uint64) {
	for _, f := range s.Substreams {
		top = max(top, f.topFrame)
	}
	return top
}

func (f *Substream) notePeriodGap(ns int64) {
	f.periodGap = min(max(ns, 1), cmp.Or(f.periodGap, math.MaxInt64))
}

// mayLoseEndsOfPeriods reports whether a source's frame rate is inferred, and it paused before each new period.
// Its last frames may then always have been lost.
func (s *Series) mayLoseEndsOfPeriods() bool {
	const leastSteps, leastShare = 4, 0.01 // of a period
	f := s.Substreams[0]
	if f.Rate.Frames != 0 || f.periodGap == 0 || len(s.Substreams) > 1 {
		return false
	}
	steps := float64(f.periodGap) * float64(s.Distinct) / float64(max(s.heardAt-s.firstHeard, 1))
	return steps > max(leastSteps, leastShare*float64(s.Rate.Frames))
}
