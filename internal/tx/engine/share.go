package engine

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/thread"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
)

// A worker that paces spins between packets. This is how it still shares its CPU: with Go's
// runtime, with other workers, and at real-time priority with the host. Times are in ns.
const (
	cpuCheckInterval = int64(time.Millisecond)
	// The runtime preempts a goroutine that has run for 10 ms, which delays a locked thread by
	// tens of µs. One that yields sooner chooses when that happens.
	yieldInterval = int64(9 * time.Millisecond)
	// roomyGap is the shortest gap between packets in which to yield or nap.
	roomyGap = int64(40 * time.Microsecond)
	// A real-time thread naps for one such part of each roomy gap.
	napDivisor = 6
)

// cpuSharing is a worker's part in that.
type cpuSharing struct {
	nextCheck, nextYield int64            // pace.Never unless it paces on the real clock
	sharesCPU            bool             // with another worker
	priority             *thread.Priority // nil unless it is real-time
}

// workerCPUs has the CPU on which each worker was last seen.
type workerCPUs []atomic.Int32

// note reports whether another worker was last seen on that CPU too.
func (c workerCPUs) note(worker int, cpu int32) (shared bool) {
	c[worker].Store(cpu)
	for other := range c {
		shared = shared || other != worker && c[other].Load() == cpu
	}
	return shared
}

func (w *worker) beginSharing() {
	if !w.waits || w.run.realClock == nil {
		w.nextCheck, w.nextYield = pace.Never, pace.Never
		return
	}
	w.checkCPU()
}

// checkCPU is called when nextCheck has come.
func (w *worker) checkCPU() {
	if w.nextCheck = w.now + cpuCheckInterval; len(w.run.cpus) > 1 {
		w.sharesCPU = w.run.cpus.note(w.index, thread.CPU())
	}
	if w.priority != nil {
		w.priority.Keep(w.now)
	}
}

// shareGap is called at the start of a wait of that length.
func (w *worker) shareGap(gap int64) {
	if gap < roomyGap || pace.Sleeps(gap) || w.nextCheck == pace.Never {
		return
	}
	if w.now >= w.nextYield && !w.sharesCPU {
		w.nextYield = w.now + yieldInterval
		runtime.Gosched()
	} else if w.priority != nil {
		w.nap(gap / napDivisor)
	}
}

func (w *worker) nap(ns int64) {
	if w.priority != nil {
		pace.RawNap(ns)
	} else {
		pace.Nap(ns)
	}
}

// waitUntil yields only to other workers. Any other busy thread would keep the CPU for milliseconds.
func (w *worker) waitUntil(at int64) int64 {
	if w.sharesCPU {
		return w.run.realClock.YieldUntil(at)
	}
	return w.run.clock.WaitUntil(at)
}
