package thread

import (
	"fmt"
	"runtime"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A real-time thread that never sleeps starves its CPU, until the kernel stops it for 50 ms.
// So if it has used more than busyLimit in the first part of a period, it spends the last
// part at ordinary priority. All are in ns.
const (
	firstPart = int64(90 * time.Millisecond)
	lastPart  = int64(10 * time.Millisecond)
	busyLimit = int64(84 * time.Millisecond)
)

// A Priority keeps one thread at the lowest real-time priority, as far as that starves
// nothing. Only that thread may use it.
type Priority struct {
	raised     bool
	inLastPart bool
	partEnds   int64
	usedBefore int64 // CPU time, at the start of the period

	// These are system calls, which tests replace.
	set     func(realtime bool) error
	cpuTime func() int64
}

// NewPriority changes nothing yet.
func NewPriority() *Priority { return &Priority{inLastPart: true, set: setRealtime, cpuTime: cpuTime} }

// Keep is called every few milliseconds in which the thread runs, with a time in ns from 0 on.
func (p *Priority) Keep(now int64) {
	switch {
	case now < p.partEnds:
	case p.inLastPart:
		p.inLastPart, p.partEnds, p.usedBefore = false, now+firstPart, p.cpuTime()
		p.raised = p.raised || p.set(true) == nil // CheckRealtime has shown that it may
	default:
		p.inLastPart, p.partEnds = true, now+lastPart
		if p.cpuTime()-p.usedBefore > busyLimit {
			p.Release()
		}
	}
}

// Release returns the thread to ordinary priority.
func (p *Priority) Release() {
	if p.raised {
		p.raised = p.set(false) != nil
	}
}

func setRealtime(on bool) error {
	const resetOnFork = 0x40000000 // so that no other thread inherits it
	policy, priority := uintptr(unix.SCHED_NORMAL), int32(0)
	if on {
		policy, priority = unix.SCHED_FIFO, 1
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SCHED_SETSCHEDULER, 0, policy|resetOnFork, uintptr(unsafe.Pointer(&priority))); errno != 0 {
		return errno
	}
	return nil
}

func cpuTime() int64 {
	var used unix.Timespec
	// Every kernel has that clock.
	_, _, _ = unix.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_THREAD_CPUTIME_ID, uintptr(unsafe.Pointer(&used)), 0)
	return used.Nano()
}

// CheckRealtime reports why so many threads, on those CPUs if there are any, cannot have a Priority.
func CheckRealtime(threads int, cpus []int) error {
	available := runtime.NumCPU()
	if len(cpus) > 0 {
		available = len(slices.Compact(slices.Sorted(slices.Values(cpus[:threads]))))
	}
	if available < threads {
		return fmt.Errorf("real-time threads need a CPU each, and these %d have %d: use fewer threads", threads, available)
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // so that it ends with the goroutine
		err := setRealtime(true)
		if err == nil {
			err = setRealtime(false)
		}
		result <- err
	}()
	if err := <-result; err != nil {
		return fmt.Errorf("get real-time priority: %w (it needs CAP_SYS_NICE or `ulimit -r 1`, and a cgroup that allows it)", err)
	}
	return nil
}
