package pcap

import (
	"bytes"
	"errors"
	"io"
	"os"
	"runtime/debug"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// windowSize is how much of a file is mapped at a time.
	windowSize = 4 << 20
	// bufferSize is how much of a stream is read at a time: it stays in the cache.
	bufferSize = 256 << 10
)

// A supply holds a part of a capture in memory.
type supply interface {
	// from returns the bytes from offset on, at least n or else an error. The
	// first kept of them were in the last result, which is no longer valid.
	from(offset int64, kept, n int) ([]byte, error)
}

// A cursor walks forward through a supply.
type cursor struct {
	rest   []byte // what is at hand
	end    int64  // the offset of the end of rest
	err    error  // why no more will come: io.EOF at a clean end
	supply supply
}

func (c *cursor) offset() int64 { return c.end - int64(len(c.rest)) }

// need reports whether rest holds n bytes. It may move rest.
func (c *cursor) need(n int) bool { return len(c.rest) >= n || c.refill(n) }

func (c *cursor) refill(n int) bool {
	if c.err == nil {
		offset := c.offset()
		c.rest, c.err = c.supply.from(offset, len(c.rest), n)
		c.end = offset + int64(len(c.rest))
	}
	return len(c.rest) >= n
}

// onlyZeros consumes the zeros that come next, and reports whether they reach the end.
func (c *cursor) onlyZeros() bool {
	for c.need(1) {
		if !allZero(c.rest) {
			return false
		}
		c.rest = nil
	}
	return true
}

func allZero(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }

// A mapping supplies a file through a window that moves along it. Mapping all
// of it would be no faster, and would leave page tables that grow with the file.
type mapping struct {
	file   *descriptor
	window []byte
}

func (m *mapping) from(offset int64, _, n int) ([]byte, error) {
	m.release()
	if err := m.file.ctx.Err(); err != nil {
		return nil, err
	} else if offset == m.file.size {
		return nil, io.EOF
	}
	start := offset &^ int64(os.Getpagesize()-1)
	end := min((offset+int64(n)+windowSize-1)/windowSize*windowSize, m.file.size)
	window, err := unix.Mmap(m.file.fd, start, int(end-start), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	m.window = window
	// Both are only for speed: read ahead of a cold file, and take no page faults.
	_ = unix.Madvise(window, unix.MADV_SEQUENTIAL)
	_ = unix.Madvise(window, unix.MADV_POPULATE_READ)
	if end == m.file.size {
		err = io.EOF
	}
	return window[offset-start:], err
}

func (m *mapping) release() {
	if m.window != nil {
		_ = unix.Munmap(m.window)
		m.window = nil
	}
}

// guard calls read, and makes an error of the SIGBUS that touching the window
// raises once the file behind it is gone. Other panics pass.
func (m *mapping) guard(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		fault, ok := cause.(interface{ Addr() uintptr })
		if ok && fault.Addr()-uintptr(unsafe.Pointer(unsafe.SliceData(m.window))) < uintptr(len(m.window)) {
			err = inputError{errors.New("the file shrank while it was read, or its storage failed")}
		} else if cause != nil {
			panic(cause)
		}
	}()
	return read()
}

// A buffer supplies a stream.
type buffer struct {
	stream io.Reader
	data   []byte
}

func (b *buffer) from(_ int64, kept, n int) ([]byte, error) {
	b.data = append(b.data[:0], b.data[len(b.data)-kept:]...)
	for len(b.data) < n {
		// Only bytes that have arrived make it grow, never a length in the file.
		if len(b.data) == cap(b.data) {
			b.data = append(make([]byte, 0, max(2*len(b.data), bufferSize)), b.data...)
		}
		got, err := b.stream.Read(b.data[len(b.data):cap(b.data)])
		b.data = b.data[:len(b.data)+got]
		if err != nil {
			return b.data, err
		}
	}
	return b.data, nil
}
