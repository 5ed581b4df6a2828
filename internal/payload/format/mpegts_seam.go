package format

import (
	"cmp"
	"math"
	"slices"
)

// Pictures and sound are sent ahead of their time, by more or less. Where they are further
// ahead at a capture's end than at its start, they cover more time than the PCRs beside
// them, and a loop has a hole in its PCR. Other ends may close it.

// longestPCRStep is what the standard allows, in ticks.
const longestPCRStep = mpegRate / 10

// So many of a stream's first frames are tried as its start, and of its last as its end.
const startsKept, endsKept = 32, 128

// A tsCut is a place between two datagrams, with what came before it.
type tsCut struct {
	after     int64 // the position of the datagram before it
	cutsFrame bool  // the next datagram begins with the last cells of a frame
	rtpTime   float64
	tracks    []trackCut // of those that had begun
}

// cutHere reuses the memory of c.
func (f *tsFlow) cutHere(c *tsCut) *tsCut {
	*c = tsCut{after: f.high, rtpTime: float64(f.rtpTimes.high), tracks: c.tracks[:0]}
	for _, t := range f.tracks {
		c.tracks = append(c.tracks, t.cut())
	}
	return c
}

// noteCutBefore notes a cut if the next datagram begins a frame of the leading track.
func (f *tsFlow) noteCutBefore(cells []byte, stride int) {
	cutsFrame := false
	for ; f.lead != nil && len(cells) > 0; cells = cells[stride:] {
		c := (*cell)(cells)
		if c.pid() != f.lead.pid {
			continue
		}
		if !c.startsUnit() {
			cutsFrame = cutsFrame || c.hasPayload()
			continue
		}
		slot := f.cutsNoted
		if slot >= startsKept {
			slot = startsKept + (slot-startsKept)%endsKept
		}
		if slot == len(f.cuts) {
			f.cuts = append(f.cuts, &tsCut{})
		}
		f.cutHere(f.cuts[slot]).cutsFrame = cutsFrame
		f.cutsNoted++
		return
	}
}

// A tsWindow is a part of a stream that a pass could hold. Its times are in ticks.
type tsWindow struct {
	start, end *tsCut
	covered    float64 // by the track that covers most
	pcrSpan    float64 // the shortest; infinite if there is no PCR
}

// windowsFrom lists those with that start, the longest first.
func (s *tsStream) windowsFrom(start *tsCut) (windows []tsWindow) {
	var lows []trackTimes
	for _, t := range s.starter.tracks {
		lows = append(lows, t.earliestAfter(start.after))
	}
	for _, end := range s.ends {
		w := tsWindow{start: start, end: end, covered: end.rtpTime - start.rtpTime, pcrSpan: math.Inf(1)}
		for i, low := range lows {
			reached := trackCut{}
			if i < len(end.tracks) {
				reached = end.tracks[i]
			}
			if reached.hasTimes {
				w.covered = max(w.covered, reached.presented-low.presented, reached.decoded-low.decoded)
			}
			if reached.hasPCR {
				w.covered = max(w.covered, reached.pcr+reached.pcrStep-low.pcr)
			}
			if s.starter.tracks[i].pcr.count > 0 {
				w.pcrSpan = min(w.pcrSpan, max(reached.pcr-low.pcr, 0))
			}
		}
		if end.after > start.after {
			windows = append(windows, w)
		}
	}
	return windows
}

// pcrStep is from the last PCR of a pass of so many ticks to the first of the next.
func (w *tsWindow) pcrStep(ticks float64) float64 { return max(ticks-w.pcrSpan, 0) }

// tsFrame is the ticks of a frame of the slowest video, or 0.
type tsFrame float64

func (frame tsFrame) roundUp(ticks float64) float64 {
	if frame > 0 {
		ticks = math.Ceil(ticks/float64(frame)-0.01) * float64(frame)
	}
	return math.Round(ticks)
}

// chooseWindows gives each stream its window, and returns the ticks of a pass: enough for
// every stream, in whole frames. It trims only to close a hole in a PCR. A decoder loses
// least if the start stays, and if the end lies between frames.
func chooseWindows(streams []*tsStream, frame tsFrame) uint64 {
	var untrimmed float64
	choices := make([][]tsWindow, len(streams))
	for i, s := range streams {
		choices[i] = s.windowsFrom(s.starts[0])
		choices[i][0].covered = max(choices[i][0].covered, s.leastTicks())
		s.window = choices[i][0]
		untrimmed = max(untrimmed, frame.roundUp(s.window.covered))
	}
	ticks, closed := closeHoles(streams, choices, frame, 0.8*untrimmed, false)
	if !closed {
		ticks, closed = closeHoles(streams, choices, frame, untrimmed/2, true)
	}
	if !closed {
		for i, s := range streams {
			for _, start := range s.starts[1:] {
				choices[i] = append(choices[i], s.windowsFrom(start)...)
			}
		}
		ticks, closed = closeHoles(streams, choices, frame, untrimmed/2, true)
	}
	if !closed {
		return uint64(untrimmed)
	}
	return uint64(ticks)
}

// closeHoles finds the longest pass, of at least so many ticks, for which every stream has a
// window without a hole. If there is one, the streams get those windows.
func closeHoles(streams []*tsStream, choices [][]tsWindow, frame tsFrame, least float64, mayCutFrames bool) (ticks float64, found bool) {
	var lengths []float64
	for _, w := range slices.Concat(choices...) {
		if length := frame.roundUp(w.covered); length >= least {
			lengths = append(lengths, length)
		}
	}
	slices.SortFunc(lengths, func(a, b float64) int { return cmp.Compare(b, a) })
	for _, ticks := range slices.Compact(lengths) {
		fits := func(w tsWindow) bool {
			return w.pcrStep(ticks) <= longestPCRStep && frame.roundUp(w.covered) <= ticks && (mayCutFrames || !w.end.cutsFrame)
		}
		if slices.ContainsFunc(choices, func(windows []tsWindow) bool { return !slices.ContainsFunc(windows, fits) }) {
			continue
		}
		for i, s := range streams {
			s.window = choices[i][slices.IndexFunc(choices[i], fits)]
		}
		return ticks, true
	}
	return 0, false
}
