package ibv

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// An Error says which step failed, why, and how to mend it. It matches
// [errors.ErrUnsupported] if the host or the device lacks the feature.
type Error struct {
	Step string
	Err  error  // the errno, where there is one
	Fix  string // empty if none is known
}

func (e *Error) Error() string {
	if e.Fix == "" {
		return fmt.Sprintf("%s: %v", e.Step, e.Err)
	}
	return fmt.Sprintf("%s: %v (%s)", e.Step, e.Err, e.Fix)
}

// Unwrap returns e.Err.
func (e *Error) Unwrap() error { return e.Err }

// errClosed is the cause when an object is used after Close.
var errClosed error = closed{}

type closed struct{}

func (closed) Error() string        { return "it is closed" }
func (closed) Is(target error) bool { return target == os.ErrClosed }

// unsupported is a cause that matches errors.ErrUnsupported.
type unsupported string

func (u unsupported) Error() string      { return string(u) }
func (unsupported) Is(target error) bool { return target == errors.ErrUnsupported }

// A remedy is the fix for one errno.
type remedy struct {
	errno unix.Errno
	fix   string
}

// failed returns the Error of a step, with the first remedy that fits, or nil if err is nil.
func failed(step string, err error, remedies ...remedy) error {
	if err == nil {
		return nil
	}
	for _, r := range remedies {
		if errors.Is(err, r.errno) {
			return &Error{step, err, r.fix}
		}
	}
	return &Error{Step: step, Err: err}
}

// raiseMemlock is the remedy for steps that pin memory, as queues and regions do.
// They give ENOMEM, or EPERM if the limit is 0.
func raiseMemlock(errno unix.Errno) remedy {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil || limit.Cur == unix.RLIM_INFINITY {
		return remedy{errno, "the memlock limit, ulimit -l, is unlimited here: free some memory"}
	}
	return remedy{errno, fmt.Sprintf("the memlock limit is %d KiB: raise it with ulimit -l unlimited", limit.Cur/1024)}
}

// grantNetRaw is the remedy for EPERM. The kernel checks the capability before
// it asks the driver, so EPERM says nothing about the device.
func grantNetRaw() remedy {
	program, err := os.Executable()
	if err != nil {
		program = os.Args[0]
	}
	if strings.ContainsAny(program, " \t\n'") {
		program = strconv.Quote(program)
	}
	return remedy{unix.EPERM, "needs CAP_NET_RAW, and a device that can do it: sudo setcap cap_net_raw+ep " + program}
}

// within checks a setting before it is narrowed to a C type.
func within(what string, value, least, most int) error {
	if value >= least && value <= most {
		return nil
	}
	return fmt.Errorf("%w: %s %d is not from %d to %d", unix.EINVAL, what, value, least, most)
}
