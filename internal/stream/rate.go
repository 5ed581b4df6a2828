package stream

import (
	"cmp"
	"slices"
)

// A frameRate says that frame numbers return to 0 after so many frames, which
// last so many seconds.
type frameRate struct {
	frames, seconds uint64
	guessed         bool // frames is only more than every frame number seen
}

// seenRates holds, by payload size, the frames that came before a new period.
type seenRates map[int][]uint64

func (t *flowTable) crossesPeriod(s *sequence) bool {
	return s.count(s.low)>>t.frameBits != s.count(s.high)>>t.frameBits
}

func (t *flowTable) seenRates() seenRates {
	if t.frameBits == 0 {
		return nil
	}
	rates := seenRates{}
	for _, f := range t.flows {
		crosses := t.crossesPeriod(&f.sequence) || len(f.family.flows) > 1 && t.crossesPeriod(&f.family.joined)
		if crosses && !slices.Contains(rates[f.size], f.topFrame+1) {
			rates[f.size] = append(rates[f.size], f.topFrame+1)
		}
	}
	return rates
}

// rateOf takes the rate that is stated, or else the one that a boundary shows.
// A source may have lost its last frame before the boundary, or have ended
// there, so those like it have a say. Rates that truly differ do so twofold.
func (t *flowTable) rateOf(s *source, rates seenRates) frameRate {
	first := s.flows[0]
	rate := frameRate{frames: first.rate.frames, seconds: cmp.Or(first.rate.seconds, 1)}
	if rate.frames != 0 {
		return rate
	}
	own, crosses := s.topFrame()+1, t.crossesPeriod(s.sequence)
	for _, frames := range rates[first.size] {
		if frames >= own && (!crosses || frames < 2*own) {
			rate.frames = max(rate.frames, frames)
		}
	}
	if rate.frames == 0 {
		rate.frames, rate.guessed = own, !crosses
	}
	return rate
}

func (s *source) topFrame() (top uint64) {
	for _, f := range s.flows {
		top = max(top, f.topFrame)
	}
	return top
}
