package survey

import "time"

const (
	// MaxSteps bounds the length of Result.Timeline.
	MaxSteps = 64
	// maxBins is over 10 times MaxSteps, so that a bin is never wider than a step.
	maxBins = 1024
)

// A timeline is a histogram over time, whose bins grow tenfold whenever the
// capture outgrows them. It holds time 0, and grows to both sides.
type timeline struct {
	bins        [maxBins]amount // by number modulo maxBins
	width       time.Duration
	first, last time.Duration // bin numbers
}

func (t *timeline) bin(number time.Duration) *amount { return &t.bins[number&(maxBins-1)] }

func (t *timeline) add(at time.Duration, size int) {
	t.width = max(t.width, 1)
	number := floorDiv(at, t.width)
	for max(t.last, number)-min(t.first, number) >= maxBins {
		t.widen()
		number = floorDiv(at, t.width)
	}
	t.first, t.last = min(t.first, number), max(t.last, number)
	t.bin(number).add(amount{1, uint64(size)})
}

func (t *timeline) widen() {
	old := *t
	*t = timeline{width: old.width * 10, first: floorDiv(old.first, 10), last: floorDiv(old.last, 10)}
	for number := old.first; number <= old.last; number++ {
		t.bin(floorDiv(number, 10)).add(*old.bin(number))
	}
}

// rates joins the bins into steps of a round length, no shorter than window.
// The last step counts only up to one mean gap after the latest datagram, so
// that it shows no false drop.
func (t *timeline) rates(latest, meanGap, window time.Duration) (rates []Rate, step time.Duration) {
	var binsPerStep time.Duration
	for _, binsPerStep = range []time.Duration{1, 2, 5, 10, 20} {
		if (t.last-t.first)/binsPerStep < MaxSteps {
			break
		}
	}
	binsPerStep = max(binsPerStep, window/t.width)
	step = binsPerStep * t.width
	for from := t.first; from <= t.last; from += binsPerStep {
		var sum amount
		for number := from; number < from+binsPerStep && number <= t.last; number++ {
			sum.add(*t.bin(number))
		}
		covered := (latest - from*t.width).Seconds() + max(meanGap, 1).Seconds()
		rates = append(rates, sum.per(min(step.Seconds(), covered)))
	}
	return rates, step
}
