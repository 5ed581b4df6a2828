package record

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// lookAgain is how often a writer that waits for a pipe's reader checks whether to give up.
	lookAgain = 50 * time.Millisecond
	// StopPatience is how long a pipe may stand still once a run has been interrupted.
	StopPatience = 500 * time.Millisecond
)

var errStalled = errors.New("the pipe's reader has stopped reading")

// open returns a file to write from its start, and whether it is new. For a named
// pipe it waits until that has a reader, or the context ends.
func open(ctx context.Context, name string, force bool) (_ *os.File, created bool, err error) {
	flags := os.O_WRONLY | os.O_CREATE | os.O_EXCL
	info, err := os.Stat(name)
	if force || err == nil && !info.Mode().IsRegular() { // a pipe or a device has nothing to lose
		flags = os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	}
	if err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		flags |= unix.O_NONBLOCK
	}
	for {
		switch file, err := os.OpenFile(name, flags, 0o666); {
		case errors.Is(err, fs.ErrExist):
			return nil, false, fmt.Errorf("record to %s: %w (--force replaces it)", name, fs.ErrExist)
		case errors.Is(err, unix.ENXIO) && flags&unix.O_NONBLOCK != 0:
		case err != nil:
			return nil, false, fmt.Errorf("record: %w", err)
		default:
			return file, flags&os.O_EXCL != 0, nil
		}
		select {
		case <-ctx.Done():
			return nil, false, ctx.Err()
		case <-time.After(lookAgain):
		}
	}
}

// reopen gives a file another descriptor. A pipe is opened anew where that is allowed, so
// that waiting for its reader can have a deadline.
func reopen(file *os.File) (*os.File, error) {
	if info, err := file.Stat(); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETPIPE_SZ, 2*bufferSize) // its reader then wakes less often
		if own, err := os.OpenFile(fmt.Sprint("/proc/self/fd/", file.Fd()), os.O_WRONLY|unix.O_NONBLOCK, 0); err == nil {
			return own, nil
		}
	}
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), file.Name()), nil
}

// SetPatience says for how long a pipe may stand still from now on, before that is an
// error. With 0, as at first, it may do so for ever. Any goroutine may call it.
func (w *Writer) SetPatience(patience time.Duration) { w.patience.Store(int64(patience)) }

// write returns how much of data is in the file.
func (w *Writer) write(data []byte) (written int, err error) {
	for moved := time.Now(); ; {
		_ = w.file.SetWriteDeadline(time.Now().Add(lookAgain)) // a regular file has none
		n, err := w.file.Write(data[written:])
		patience := time.Duration(w.patience.Load())
		written += n
		switch {
		case err == nil || !errors.Is(err, os.ErrDeadlineExceeded):
			return written, err
		case n > 0 || patience == 0:
			moved = time.Now()
		case time.Since(moved) > patience:
			return written, errStalled
		}
	}
}
