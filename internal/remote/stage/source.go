package stage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

var errChanged = errors.New("it changed while it was read (copy it again once it is complete)")

// A source is an open file, and what it was like then.
type source struct {
	*os.File
	info fs.FileInfo
}

// Size returns the size of a file that can be copied, and an error for any other.
func Size(name string) (int64, error) {
	src, err := openSource(name)
	if err != nil {
		return 0, err
	}
	return src.info.Size(), src.Close()
}

func openSource(name string) (source, error) {
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO would block
	if err != nil {
		return source{}, cause(err)
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("not a regular file")
	}
	if err != nil {
		_ = file.Close()
		return source{}, cause(err)
	}
	return source{file, info}, nil
}

// checkUnchanged is called after the last read.
func (s source) checkUnchanged() error {
	now, err := s.Stat()
	if err != nil {
		return readError(err)
	}
	// Files in /proc have more to read than their size says.
	if n, _ := s.ReadAt(make([]byte, 1), s.info.Size()); n > 0 || !s.same(now) {
		return errChanged
	}
	return nil
}

// same also compares the change time, which no program can set back.
func (s source) same(now fs.FileInfo) bool {
	return os.SameFile(s.info, now) && now.Size() == s.info.Size() && now.ModTime().Equal(s.info.ModTime()) &&
		now.Sys().(*syscall.Stat_t).Ctim == s.info.Sys().(*syscall.Stat_t).Ctim
}

// remove deletes the source if its name still stands for what was copied. It
// does not, for one, after a copy onto itself.
func (s source) remove() error {
	now, err := os.Stat(s.Name())
	if err == nil && !s.same(now) {
		err = errors.New("it is no longer the file that was read")
	}
	if err == nil {
		err = os.Remove(s.Name())
	}
	if err != nil {
		return fmt.Errorf("copied, but not removed: %w", cause(err))
	}
	return nil
}

func readError(err error) error {
	if errors.Is(err, io.EOF) {
		return errChanged
	}
	return fmt.Errorf("read: %w", cause(err))
}
