package pace

import (
	"math"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Clock tells the time of a run, in nanoseconds after its start.
type Clock interface {
	Now() int64
	// WaitUntil returns the time once it is at or later, or sooner if the run is stopped.
	WaitUntil(at int64) int64
}

const (
	// spin is the last part of a wait, which is not slept: waking takes about
	// 50 µs on an idle core, and several times that from a deep sleep state.
	spin = int64(250 * time.Microsecond)

	futexWaitPrivate = 128
	futexWakePrivate = 129
)

// A Stop ends a run, and wakes its sleeping threads. The zero Stop is not yet set.
type Stop struct{ word atomic.Uint32 }

// Set may be called from any goroutine, and many times.
func (s *Stop) Set() {
	s.word.Store(1)
	_, _, _ = unix.Syscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&s.word)), futexWakePrivate, math.MaxInt32)
}

// IsSet reports whether Set was called.
func (s *Stop) IsSet() bool { return s.word.Load() != 0 }

// sleep blocks the thread itself, since Go's timers are a millisecond coarse.
// It may return early.
func (s *Stop) sleep(ns int64, raw bool) {
	timeout := unix.NsecToTimespec(ns)
	word := unsafe.Pointer(&s.word)
	if raw {
		_, _, _ = unix.RawSyscall6(unix.SYS_FUTEX, uintptr(word), futexWaitPrivate, 0, uintptr(unsafe.Pointer(&timeout)), 0, 0)
		return
	}
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(word), futexWaitPrivate, 0, uintptr(unsafe.Pointer(&timeout)), 0, 0)
}

// Sleeps reports whether a RealClock sleeps in a wait of so many ns.
func Sleeps(ns int64) bool { return ns > spin }

// Nap blocks the thread for about that many nanoseconds, without spinning.
func Nap(ns int64) {
	pause := unix.NsecToTimespec(ns)
	_ = unix.Nanosleep(&pause, nil) // a signal only makes it shorter
}

// RawNap is Nap for a real-time thread: it does not tell Go's scheduler. A thread that
// returns from an ordinary system call may spin until the runtime's monitor has let go of
// it, and the monitor cannot run while a real-time thread spins on its CPU.
func RawNap(ns int64) {
	pause := unix.NsecToTimespec(ns)
	_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&pause)), 0, 0)
}

// A RealClock is the monotonic clock, less the time for which it was frozen. It sleeps,
// then spins. Any goroutine may use it.
type RealClock struct {
	Start     time.Time // must have a monotonic reading
	Stop      *Stop
	RawSleeps bool // as in RawNap
	// state has the frozen bit, and above it the time at which it stands if that is set,
	// and else how far it is behind.
	state atomic.Int64
}

const frozen = 1

// Now implements Clock.
func (c *RealClock) Now() int64 {
	state := c.state.Load()
	if state&frozen != 0 {
		return state >> 1
	}
	return int64(time.Since(c.Start)) - state>>1
}

// Freeze makes the clock stand still, until Thaw is called or a wait finds the run stopped.
func (c *RealClock) Freeze() {
	if state := c.state.Load(); state&frozen == 0 {
		c.state.CompareAndSwap(state, c.Now()<<1|frozen)
	}
}

// FreezeAtStart makes the clock stand at 0.
func (c *RealClock) FreezeAtStart() { c.state.Store(frozen) }

// Thaw lets it go on from where it stood.
func (c *RealClock) Thaw() {
	if state := c.state.Load(); state&frozen != 0 {
		c.state.CompareAndSwap(state, (int64(time.Since(c.Start))-state>>1)<<1)
	}
}

// ThawAfter lets it go on, as if it had stood still for that long in all. If that is longer
// than it has, it is set back.
func (c *RealClock) ThawAfter(frozen time.Duration) { c.state.Store(int64(frozen) << 1) }

// Frozen is how long it has stood still in all.
func (c *RealClock) Frozen() time.Duration {
	state := c.state.Load()
	if state&frozen != 0 {
		return time.Since(c.Start) - time.Duration(state>>1)
	}
	return time.Duration(state >> 1)
}

// WaitUntil implements Clock.
func (c *RealClock) WaitUntil(at int64) int64 { return c.wait(at, false) }

// YieldUntil is like WaitUntil, but offers the CPU to other threads where that would spin.
func (c *RealClock) YieldUntil(at int64) int64 { return c.wait(at, true) }

// SleepUntil is like WaitUntil, but never spins. If it waits at all, it sleeps at least so many ns.
func (c *RealClock) SleepUntil(at, least int64) int64 {
	now := c.Now()
	for ; now < at && !c.Stop.IsSet(); now = c.Now() {
		c.Stop.sleep(max(at-now, least), c.RawSleeps)
	}
	return now
}

func (c *RealClock) wait(at int64, yields bool) int64 {
	for {
		now := c.Now()
		switch {
		case now >= at:
			return now
		case c.Stop.IsSet():
			c.Thaw()
			return now
		case c.state.Load()&frozen != 0:
			c.Stop.sleep(int64(time.Millisecond), c.RawSleeps)
		case at-now > spin:
			c.Stop.sleep(at-now-spin, c.RawSleeps)
		case yields:
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		}
	}
}

// A VirtualClock never waits: it jumps to the time asked for.
type VirtualClock struct{ Time int64 }

// Now implements Clock.
func (c *VirtualClock) Now() int64 { return c.Time }

// WaitUntil implements Clock.
func (c *VirtualClock) WaitUntil(at int64) int64 {
	c.Time = max(c.Time, at)
	return c.Time
}
