package loop

import "math"

// A point is a packet that brought a new highest count.
type point struct {
	counts, nanoseconds float64 // since the track's first packet
	bytes               uint64  // of the whole capture, before it
}

// A line is a least-squares fit of time against count, by Welford's method.
type line struct{ points, meanCounts, meanTime, squares, products, timeSquares float64 }

func (l *line) add(p point) {
	l.points++
	distance, later := p.counts-l.meanCounts, p.nanoseconds-l.meanTime
	l.meanCounts += distance / l.points
	l.meanTime += later / l.points
	l.squares += distance * (p.counts - l.meanCounts)
	l.products += distance * (p.nanoseconds - l.meanTime)
	l.timeSquares += later * (p.nanoseconds - l.meanTime)
}

// slope is in ns for each count.
func (l *line) slope() float64 { return l.products / l.squares }

// scatter is how many ns the points typically lie off the line.
func (l *line) scatter() float64 {
	return math.Sqrt(max(l.timeSquares-l.slope()*l.products, 0) / max(l.points-2, 1))
}

// fewestPoints is how many a line needs before its scatter means anything.
const fewestPoints = 8
