package pcap

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	stdinPath = "-"
	// pollMilliseconds is how long a read from a silent pipe can outlast its context.
	pollMilliseconds = 50
)

// An input is a path, and what it was found to be.
type input struct {
	path   string
	isPipe bool // or anything else that cannot be read twice
	// members are the files that a folder held when it was opened.
	members []input
}

func (in input) name() string {
	if in.path == stdinPath {
		return "standard input"
	}
	return in.path
}

// findInput does not open the path, as that would wake the writer of a FIFO.
func findInput(path string) (input, error) {
	in := input{path: path}
	if path == stdinPath {
		if _, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS); err == nil {
			return in, errors.New("it is a terminal; pipe a capture into it")
		}
		info, err := os.Stdin.Stat()
		position, _ := os.Stdin.Seek(0, io.SeekCurrent)
		in.isPipe = err != nil || !info.Mode().IsRegular() || position != 0
		return in, withoutPath(err)
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return in, withoutPath(err)
	case info.IsDir():
		in.members, err = listFolder(path)
		return in, err
	}
	in.isPipe = !info.Mode().IsRegular()
	return in, nil
}

// listFolder follows links, and does not look into the folders within.
func listFolder(path string) (files []input, _ error) {
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	for _, entry := range entries {
		// Unlike filepath.Join, this keeps a file named "-" apart from standard input.
		name := strings.TrimSuffix(path, "/") + "/" + entry.Name()
		if info, err := os.Stat(name); err != nil || info.Mode().IsRegular() { // a broken link may stand for a capture
			files = append(files, input{path: name})
		}
	}
	if len(files) == 0 {
		return nil, errors.New("it is a directory with no files in it")
	}
	return files, nil
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// A descriptor is an open input.
type descriptor struct {
	ctx    context.Context
	fd     int
	isPipe bool
	size   int64 // of a file, when it was opened
	offset int64 // of the next Read
}

func (in input) open(ctx context.Context) (*descriptor, error) {
	d := &descriptor{ctx: ctx, isPipe: in.isPipe}
	var err error
	if in.path == stdinPath {
		d.fd, err = unix.FcntlInt(os.Stdin.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	} else {
		// Without O_NONBLOCK, a FIFO would block here, out of the context's reach.
		d.fd, err = retry(func() (int, error) { return unix.Open(in.path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0) })
	}
	if err != nil {
		return nil, err
	}
	if in.isPipe {
		_, _ = unix.FcntlInt(uintptr(d.fd), unix.F_SETPIPE_SZ, 1<<20) // only for speed
	} else if d.size, err = d.currentSize(); err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func (d *descriptor) close() { _ = unix.Close(d.fd) }

func (d *descriptor) currentSize() (int64, error) {
	var stat unix.Stat_t
	err := unix.Fstat(d.fd, &stat)
	return stat.Size, err
}

func (d *descriptor) shrank() bool {
	size, err := d.currentSize()
	return err == nil && size < d.size
}

// Read never returns both bytes and an error.
func (d *descriptor) Read(to []byte) (int, error) {
	for d.ctx.Err() == nil {
		n, err := retry(func() (int, error) { return d.readOnce(to) })
		switch {
		case errors.Is(err, unix.EAGAIN):
			continue
		case err != nil:
			return 0, err
		case n == 0:
			return 0, io.EOF
		}
		d.offset += int64(n)
		return n, nil
	}
	return 0, d.ctx.Err()
}

// readOnce polls a pipe, as the flags of standard input are not ours to change.
func (d *descriptor) readOnce(to []byte) (int, error) {
	if !d.isPipe {
		return unix.Pread(d.fd, to, d.offset)
	}
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(d.fd), Events: unix.POLLIN}}, pollMilliseconds)
	if ready == 0 || errors.Is(err, unix.EINTR) {
		return 0, unix.EAGAIN
	} else if err != nil {
		return 0, err
	}
	return unix.Read(d.fd, to)
}

func retry(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}
