package thread

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// All times are in ns.
const (
	// A CPU is crowded if other threads have taken it so often, and for so long in all,
	// with no more than crowdedSpan between one time and the next.
	crowdedTimes = 3
	crowdedLoss  = int64(4 * time.Millisecond)
	crowdedSpan  = int64(25 * time.Millisecond)
	// A thread that sleeps cannot tell whether the crowd has gone. So it tries again, at first
	// soon, and then less and less often.
	firstTrial, lastTrial = int64(time.Second), int64(8 * time.Second)
	// shortSlice is the least that the scheduler takes. It runs a thread with a short slice
	// sooner after that wakes.
	shortSlice = uint64(100 * time.Microsecond)
)

// A Crowd tells one thread whether busy ones share its CPU. If so, spinning would use up the
// time that the thread needs for its work. Only that thread may use it.
type Crowd struct {
	crowded    bool
	ends, span int64 // of being crowded
	// These are of the latest series of stalls.
	times        int
	loss, latest int64
	preemptions  int64

	// These are system calls, which tests replace.
	countPreemptions func() int64
	setSlice         func(ns uint64)
}

// NewCrowd changes nothing yet.
func NewCrowd() *Crowd { return &Crowd{countPreemptions: countPreemptions, setSlice: setSlice} }

// Stalled says that the thread has just lost so much time.
func (c *Crowd) Stalled(now, loss int64) {
	if c.crowded {
		return
	}
	before := c.preemptions
	c.preemptions = c.countPreemptions()
	if c.preemptions == before { // no other thread took the time
		return
	}
	if now-loss-c.latest > crowdedSpan {
		c.times, c.loss = 0, 0
	}
	c.times, c.loss, c.latest = c.times+1, c.loss+loss, now
	if c.times < crowdedTimes || c.loss < crowdedLoss {
		return
	}
	if now-c.ends > firstTrial {
		c.span = 0
	}
	c.span = min(max(2*c.span, firstTrial), lastTrial)
	c.crowded, c.ends = true, now+c.span
	c.setSlice(shortSlice)
}

// IsThere reports whether the thread should sleep where it would spin.
func (c *Crowd) IsThere(now int64) bool {
	if c.crowded && now >= c.ends {
		c.crowded = false
		c.setSlice(0)
	}
	return c.crowded
}

func countPreemptions() int64 {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &usage) // it fails only for a bad pointer
	return usage.Nivcsw
}

// setSlice takes 0 for the usual one. Kernels before 6.12 ignore it.
func setSlice(ns uint64) {
	var attr unix.SchedAttr
	_, _, errno := unix.RawSyscall6(unix.SYS_SCHED_GETATTR, 0, uintptr(unsafe.Pointer(&attr)), unix.SizeofSchedAttr, 0, 0, 0)
	if errno == 0 && attr.Policy == unix.SCHED_NORMAL {
		attr.Runtime = ns
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_SETATTR, 0, uintptr(unsafe.Pointer(&attr)), 0) // it is only a hint
	}
}
