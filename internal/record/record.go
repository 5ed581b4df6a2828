// Package record writes datagrams to a nanosecond pcap, one Ethernet frame each.
package record

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/netip"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/frame"
)

const (
	nanosecondMagic = 0xa1b23c4d
	snaplen         = 262144
	linkEthernet    = 1
	fileHeader      = 24
	recordHeader    = 16

	bufferSize   = 512 << 10
	maxTemplates = 1 << 14 // bounds the memory that ever new sources can take
)

var le = binary.LittleEndian

// A Writer records datagrams. Whatever fails, its file ends on a whole record.
type Writer struct {
	file       *os.File     // nil once closed
	compressor *compressor  // nil for a plain file
	patience   atomic.Int64 // a time.Duration
	templates  map[frame.Flow]*frame.Template
	buffer     []byte // whole records that are not yet in the file
	size       int64  // of the file
	count      uint64
	err        error // the first failure to write, after which nothing is written
}

// Create starts a capture, which is compressed if its name ends in .zst, .lz4 or .gz.
// It replaces a regular file only if force is set.
func Create(ctx context.Context, name string, force bool) (*Writer, error) {
	compressor, err := newCompressor(name)
	if err != nil {
		return nil, fmt.Errorf("record: %w", err)
	}
	file, created, err := open(ctx, name, force)
	if err != nil {
		return nil, err
	}
	w, err := begin(file, compressor)
	if err != nil && created { // it is no capture, and would stand in the way of the next try
		_ = os.Remove(name)
	}
	return w, err
}

// Into starts a plain capture in a file that is open, such as standard output. The Writer owns it from then on.
func Into(file *os.File) (*Writer, error) {
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETPIPE_SZ, 2*bufferSize) // if it is a pipe, its reader then wakes less often
	return begin(file, nil)
}

func begin(file *os.File, compressor *compressor) (_ *Writer, err error) {
	w := &Writer{file: file, compressor: compressor, templates: map[frame.Flow]*frame.Template{}, buffer: make([]byte, 0, bufferSize)}
	var header [fileHeader]byte
	le.PutUint32(header[0:], nanosecondMagic)
	le.PutUint16(header[4:], 2) // version 2.4
	le.PutUint16(header[6:], 4)
	le.PutUint32(header[16:], snaplen)
	le.PutUint32(header[20:], linkEthernet)
	if _, w.size, err = w.store(header[:]); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("record: %w", err)
	}
	if end, err := file.Seek(0, io.SeekCurrent); err == nil { // it may have held something before
		w.size = max(w.size, end)
	}
	return w, nil
}

// store appends data to the file. It returns how much of it can be read back, and how
// many bytes of the file that takes.
func (w *Writer) store(data []byte) (stored int, fileBytes int64, err error) {
	if w.compressor == nil {
		stored, err = w.write(data)
		return stored, int64(stored), err
	}
	compressed, err := w.compressor.compress(data)
	if err == nil {
		_, err = w.write(compressed)
	}
	if err != nil {
		return 0, 0, err
	}
	return len(data), int64(len(compressed)), nil
}

// Write adds one datagram. It allocates only for a new pair of addresses.
func (w *Writer) Write(at time.Time, src, dst netip.AddrPort, payload []byte) error {
	if w.err != nil {
		return w.err
	}
	if !dst.IsValid() || len(payload) > frame.MaxPayload(dst.Addr()) {
		return fmt.Errorf("record: no UDP datagram carries %d bytes to %v", len(payload), dst)
	}
	template := w.template(frame.Flow{Src: src, Dst: dst})
	length := template.Len() + len(payload)
	if len(w.buffer)+recordHeader+length > cap(w.buffer) && w.Flush() != nil {
		return w.err
	}
	start := len(w.buffer)
	w.buffer = w.buffer[:start+recordHeader+length]
	record := w.buffer[start:]
	le.PutUint32(record[0:], uint32(max(at.Unix(), 0)))
	le.PutUint32(record[4:], uint32(at.Nanosecond()))
	le.PutUint32(record[8:], uint32(length))
	le.PutUint32(record[12:], uint32(length))
	copy(record[recordHeader+template.Len():], payload)
	template.Fill(record[recordHeader:], 0)
	return nil
}

func (w *Writer) template(flow frame.Flow) *frame.Template {
	template := w.templates[flow]
	if template == nil {
		if len(w.templates) == maxTemplates {
			clear(w.templates)
		}
		template = frame.NewTemplate(frame.Unrouted(flow.Src, flow.Dst))
		w.templates[flow] = template
	}
	return template
}

// Flush puts all records so far in the file.
func (w *Writer) Flush() error {
	if w.err != nil || len(w.buffer) == 0 {
		return w.err
	}
	stored, fileBytes, err := w.store(w.buffer)
	rest := w.buffer[:stored]
	for len(rest) >= recordHeader && recordHeader+int(le.Uint32(rest[8:])) <= len(rest) {
		rest = rest[recordHeader+le.Uint32(rest[8:]):]
		w.count++
	}
	w.size += fileBytes - int64(len(rest))
	w.buffer = w.buffer[:0]
	if err != nil {
		_ = w.file.Truncate(w.size) // fails on a pipe, where nothing can be taken back
		w.err = fmt.Errorf("record: %w (it holds the first %d packets)", err, w.count)
	}
	return w.err
}

// Count is the number of records that are in the file, and not merely buffered.
func (w *Writer) Count() uint64 { return w.count }

// Close completes the file, and returns the first failure to write. It is safe twice.
func (w *Writer) Close() error {
	if w.file == nil {
		return w.err
	}
	_ = w.Flush() // kept in w.err
	if err := w.file.Close(); err != nil && w.err == nil {
		w.err = fmt.Errorf("record: %w", err)
	}
	w.file = nil
	return w.err
}
