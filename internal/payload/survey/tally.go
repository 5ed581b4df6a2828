package survey

import "time"

// windows are the spans over which peaks are measured. Which one suits the
// capture is known only at its end, so all are kept.
var windows = [...]time.Duration{
	10 * time.Microsecond, 100 * time.Microsecond, time.Millisecond, 10 * time.Millisecond, 100 * time.Millisecond, time.Second,
}

const noWindow = -1

// chooseWindow takes the shortest window that holds 100 datagrams on average,
// so that one more or less hardly shows, or else the longest that fits ten times.
func chooseWindow(duration, meanGap time.Duration) int {
	chosen := noWindow
	for i := 0; i < len(windows) && windows[i] <= duration/10; i++ {
		chosen = i
		if windows[i]/100 >= meanGap {
			break
		}
	}
	return chosen
}

type amount struct{ packets, bytes uint64 }

func (a *amount) add(more amount) {
	a.packets += more.packets
	a.bytes += more.bytes
}

func (a amount) per(seconds float64) Rate {
	return Rate{PPS: float64(a.packets) / seconds, Mbps: float64(a.bytes) * 8 / 1e6 / seconds}
}

// A tally counts the datagrams of one flow, or of all.
type tally struct {
	all, timed       amount
	minSize, maxSize int
	peaks            [len(windows)]peak
}

// A peak follows one of the windows along the capture.
type peak struct {
	start         time.Duration
	current, most amount
}

func (t *tally) add(size int) {
	if t.all.packets == 0 {
		t.minSize = size
	}
	t.minSize, t.maxSize = min(t.minSize, size), max(t.maxSize, size)
	t.all.add(amount{1, uint64(size)})
}

func (t *tally) addTimed(at time.Duration, size int) {
	one := amount{1, uint64(size)}
	t.timed.add(one)
	for i := range t.peaks {
		p, width := &t.peaks[i], windows[i]
		if at < p.start && at >= p.start-width {
			continue // slightly out of order: it must not end this window, or swell it
		} else if at < p.start || at-p.start >= width {
			p.start, p.current = floorDiv(at, width)*width, amount{}
		}
		p.current.add(one)
		p.most = amount{max(p.most.packets, p.current.packets), max(p.most.bytes, p.current.bytes)}
	}
}

func (t *tally) traffic(seconds float64, window int) Traffic {
	mean := t.timed.per(seconds)
	peak := mean
	if window != noWindow {
		busiest := t.peaks[window].most.per(windows[window].Seconds())
		peak = Rate{max(mean.PPS, busiest.PPS), max(mean.Mbps, busiest.Mbps)}
	}
	return Traffic{Packets: t.all.packets, Bytes: t.all.bytes, MinSize: t.minSize, MaxSize: t.maxSize, Mean: mean, Peak: peak}
}

func floorDiv(a, b time.Duration) time.Duration {
	if a < 0 {
		return (a+1)/b - 1
	}
	return a / b
}
