package sweep

import (
	"context"
	"fmt"
	"math"
	"time"
)

// Many receivers count data only when a whole chunk of it is complete, and keep their last
// chunks open until more comes. Such a counter rises by whole chunks, and lags by a few.

const (
	// A trial that is off by no more than this share may only have met such a receiver.
	doubtfulShare = 0.25
	mostProbes    = 64
	// openChunks is more than a receiver keeps open. A warm-up pushes so many through.
	openChunks = 8
)

// mayBeHeldBack reports whether a trial gives reason to look for chunks.
func (r *Rig) mayBeHeldBack(t Trial) bool {
	off := math.Abs(float64(t.Received)/float64(t.Sent.Packets) - 1)
	return r.LooksForChunks && !r.probed && off > 0 && off <= doubtfulShare
}

// probeChunks sends a little at a time, at half a trial's rate, to learn how the counter rises.
func (r *Rig) probeChunks(ctx context.Context, after Trial) error {
	r.probed = true
	rate, length := after.reached(r.Unit)/2, time.Nanosecond
	perCount := 2 * float64(after.Sent.Elapsed) / r.CounterUnit.expected(after.Sent) // ns, at that rate
	var exact, still, previous uint64
	for range mostProbes {
		probe, err := r.run(ctx, rate, length)
		if err != nil {
			return err
		}
		switch counted := probe.Counted; {
		case counted == 0:
			if still++; previous == 0 || still%4 == 0 {
				length = 2 * max(length, probe.Sent.Scheduled)
			}
		case still == 0 && probe.Received == probe.Sent.Packets:
			if exact++; exact == 2 {
				r.flushPackets = openChunks * float64(probe.Sent.Packets)
				return nil
			}
		case counted == previous && still > 0:
			r.chunk, r.flushPackets = counted, openChunks*float64(counted)*float64(after.Sent.Packets)/r.CounterUnit.expected(after.Sent)
			r.Notify(fmt.Sprintf("the counter rises %d at a time, so the receiver holds chunks open: trials begin with a warm-up, and pass if it rises by whole chunks, to within one", counted))
			return nil
		default:
			previous, length = counted, max(min(length, time.Duration(perCount*float64(counted)/3)), 1)
		}
		if length > 2*r.Length {
			break
		}
	}
	return nil
}

// allowForChunks gives the rise that a trial stands for. A counter that has risen by part
// of a chunk has seen loss, however near to what was sent it is.
func (r *Rig) allowForChunks(t *Trial) float64 {
	counted, expected := float64(t.Counted), r.CounterUnit.expected(t.Sent)
	switch {
	case r.chunk == 0:
	case t.Counted%r.chunk != 0:
		return min(counted, max(expected-float64(r.chunk-t.Counted%r.chunk), 0))
	case t.Counted > 0 && math.Abs(counted-expected) < float64(r.chunk):
		return expected
	}
	return counted
}

// warmupAt is how long to send before a trial at that rate.
func (r *Rig) warmupAt(rate float64) time.Duration {
	if r.flushPackets == 0 || rate == 0 {
		return r.Warmup
	}
	pps := rate * r.last.Sent.PPS() / r.last.reached(r.Unit)
	return max(r.Warmup, time.Duration(min(r.flushPackets/pps*1e9, 4*float64(r.Length))))
}
