// Package thread gives a loop a thread, a CPU and a priority of its own.
package thread

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// CheckCPUs refuses, before a long load, a CPU that threads cannot be pinned to.
// Only trying tells: isolated CPUs lie outside a process's own affinity.
func CheckCPUs(cpus []int) error {
	if len(cpus) == 0 {
		return nil
	}
	result := make(chan error)
	go func() {
		var err error
		for i := 0; i < len(cpus) && err == nil; i++ {
			err = Dedicate(cpus, i)
		}
		result <- err
	}()
	return <-result
}

// Dedicate gives the calling goroutine a thread for good, which ends with
// it, and pins that to cpus[index] if there are any.
func Dedicate(cpus []int, index int) error {
	runtime.LockOSThread()
	// By default the kernel may wake a sleeper 50 µs late, to save power.
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0)
	if len(cpus) == 0 {
		return nil
	}
	var set unix.CPUSet
	if cpus[index] >= 0 {
		set.Set(cpus[index])
	}
	if err := unix.SchedSetaffinity(0, &set); err != nil {
		return fmt.Errorf("pin a thread to CPU %d: %w (is it online, and in this job's cpuset?)", cpus[index], err)
	}
	return nil
}

// CPU is the one on which the calling thread runs.
func CPU() int32 {
	var cpu int32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0) // it fails only for a bad pointer
	return cpu
}
