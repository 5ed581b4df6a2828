package engine

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/thread"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
)

// All times are in ns.
const (
	cpuCheckInterval = int64(time.Millisecond)
	// The runtime preempts a goroutine that has run for 10 ms, which delays a locked thread by
	// tens of µs. One that yields sooner chooses when that happens.
	yieldInterval = int64(9 * time.Millisecond)
	// roomyGap is the shortest gap between packets in which to yield or nap.
	roomyGap = int64(40 * time.Microsecond)
	// A real-time thread naps for one such part of each roomy gap.
	napDivisor = 6
	// shortestSleep keeps the cost of waking well below a thread's share of a crowded CPU.
	shortestSleep = int64(100 * time.Microsecond)
)

// A waiter is one thread's view of the run's clock. It spins between packets, and still
// shares its CPU: with Go's runtime, with other workers, and at real-time priority with the host.
// Among other busy threads it sleeps instead.
type waiter struct {
	clock     pace.Clock
	realClock *pace.RealClock // the same, if it is one
	virtual   bool            // the clock does not follow real time
	stop      *pace.Stop
	now       int64 // the last reading

	index                int
	cpus                 workerCPUs
	nextCheck, nextYield int64            // pace.Never unless it paces on the real clock
	sharesCPU            bool             // with another worker
	priority             *thread.Priority // nil unless it is real-time
	crowd                *thread.Crowd    // nil unless it paces at ordinary priority
	crowded              bool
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

// beginPacing is called on the thread, before its first wait for a packet.
func (w *waiter) beginPacing() {
	if w.realClock == nil || w.nextCheck != pace.Never {
		return
	}
	if w.priority == nil {
		w.crowd = thread.NewCrowd()
	}
	w.nextYield = 0
	w.checkCPU()
}

func (w *waiter) readClock() {
	w.now = w.clock.Now()
	if w.now >= w.nextCheck {
		w.checkCPU()
	}
}

func (w *waiter) checkCPU() {
	w.nextCheck = w.now + cpuCheckInterval
	if len(w.cpus) > 1 {
		w.sharesCPU = w.cpus.note(w.index, thread.CPU())
	}
	if w.priority != nil {
		w.priority.Keep(w.now)
	} else {
		w.crowded = w.crowd.IsThere(w.now)
	}
}

// shareGap is called at the start of a wait of that length.
func (w *waiter) shareGap(gap int64) {
	if gap < roomyGap || pace.Sleeps(gap) || w.crowded || w.nextCheck == pace.Never {
		return
	}
	if w.now >= w.nextYield && !w.sharesCPU {
		w.nextYield = w.now + yieldInterval
		runtime.Gosched()
	} else if w.priority != nil {
		w.nap(gap / napDivisor)
	}
}

// nap blocks the thread for about so long, whatever the run's clock does.
func (w *waiter) nap(ns int64) {
	if w.priority != nil {
		pace.RawNap(ns)
	} else {
		pace.Nap(ns)
	}
}

// doze waits for about so long on the run's clock, without spinning.
func (w *waiter) doze(ns int64) {
	if w.realClock == nil {
		w.waitUntil(w.now + ns)
	} else {
		w.nap(ns)
	}
}

// waitUntil returns sooner if the run is stopped. It yields only to other workers, since
// any other busy thread would keep the CPU for milliseconds.
func (w *waiter) waitUntil(at int64) {
	switch {
	case w.crowded:
		w.now = w.realClock.SleepUntil(at, shortestSleep)
	case w.sharesCPU:
		w.now = w.realClock.YieldUntil(at)
	default:
		w.now = w.clock.WaitUntil(at)
	}
}
