package loop

import "math"

// A periodFit finds how many frames a period has by the captured times, at whatever speed
// they were captured. It fits parallel lines of time against frame number to the first two periods.
type periodFit struct {
	firstSecond, apart uint64 // the second period began so many seconds after the first
	periods            [2]line
}

func (f *periodFit) add(seconds, frame uint64, nanoseconds float64) {
	p := point{counts: float64(frame), nanoseconds: nanoseconds}
	switch {
	case f.periods[0].points == 0 || seconds == f.firstSecond:
		f.firstSecond = seconds
		f.periods[0].add(p)
	case f.apart == 0 || seconds == f.firstSecond+f.apart:
		f.apart = seconds - f.firstSecond
		f.periods[1].add(p)
	}
}

// frames gives those of a period of so many seconds, and by how many that may be wrong.
func (f *periodFit) frames(period uint64) (frames, doubt float64, known bool) {
	a, b := f.periods[0], f.periods[1]
	both := line{points: a.points + b.points, squares: a.squares + b.squares, products: a.products + b.products,
		timeSquares: a.timeSquares + b.timeSquares}
	if f.apart == 0 || both.points < fewestPoints || both.products <= 0 {
		return 0, 0, false
	}
	perFrame, periods := both.slope(), math.Max(float64(f.apart/period), 1)
	frames = ((b.meanTime-a.meanTime)/perFrame + a.meanCounts - b.meanCounts) / periods
	return frames, 4 * both.scatter() / perFrame, true
}
