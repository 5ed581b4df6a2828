// Package clib loads C libraries at run time and calls them, without cgo. The
// build tag noverbs leaves the loader out, which makes a program fully static.
package clib

import (
	"errors"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrNoLoader is what Open gives in a build with the tag noverbs.
var ErrNoLoader = errors.New("this program was built without verbs")

// A Library is a loaded shared library.
type Library struct{ handle uintptr }

// At turns the address of memory that Go does not manage into a pointer.
func At[T any](address uintptr) *T { return *(**T)(unsafe.Pointer(&address)) }

// Args is the reused argument list of calls that must not allocate. It lives in
// an object on the heap.
type Args struct {
	function, result uintptr
	values           [3]uintptr
}

// Call calls a function of up to three arguments, which must not block: the garbage
// collector may have to wait for it.
func (args *Args) Call(function, a, b, c uintptr) uintptr {
	args.function, args.values[0], args.values[1], args.values[2] = function, a, b, c
	call(args)
	return args.result
}

// Readable waits for input on a library's descriptor. A signal ends the wait early.
func Readable(fd int32, timeout time.Duration) (bool, error) {
	fds := [1]unix.PollFd{{Fd: fd, Events: unix.POLLIN}}
	if timeout == 0 { // it cannot block, so Go's scheduler need not know
		var limit unix.Timespec
		ready, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&fds)), 1, uintptr(unsafe.Pointer(&limit)), 0, 0, 0)
		if errno == 0 {
			return ready > 0, nil
		}
	}
	limit := unix.NsecToTimespec(int64(timeout))
	ready, err := unix.Ppoll(fds[:], &limit, nil)
	if errors.Is(err, unix.EINTR) {
		return false, nil
	}
	return ready > 0, err
}
