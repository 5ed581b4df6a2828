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
)

const (
	nanosecondMagic = 0xa1b23c4d
	snaplen         = 262144
	linkEthernet    = 1
	fileHeader      = 24
	recordHeader    = 16

	bufferSize = 512 << 10
)

var le = binary.LittleEndian

// A Writer records datagrams. Whatever fails, its file ends on a whole record.
type Writer struct {
	file       *os.File      // nil once closed
	compressor *compressor   // nil for a plain file
	patience   *atomic.Int64 // a time.Duration
	encoder
	buffer []byte // whole records that are not yet in the file
	size   int64  // of the file
	count  uint64
	err    error // the first failure to write, after which nothing is written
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

// Into starts a plain capture in a file that is open, such as standard output. The caller still owns that.
func Into(file *os.File) (*Writer, error) {
	own, err := reopen(file)
	if err != nil {
		return nil, fmt.Errorf("record: %w", err)
	}
	return begin(own, nil)
}

func begin(file *os.File, compressor *compressor) (_ *Writer, err error) {
	w := &Writer{file: file, compressor: compressor, patience: new(atomic.Int64), encoder: newEncoder()}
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

// Write adds one datagram. After the first, it allocates only for a new pair of addresses.
func (w *Writer) Write(at time.Time, src, dst netip.AddrPort, payload []byte) (err error) {
	if w.buffer == nil {
		w.buffer = make([]byte, 0, bufferSize)
	}
	if w.err != nil || len(w.buffer)+mostOverhead+len(payload) > cap(w.buffer) && w.Flush() != nil {
		return w.err
	}
	w.buffer, err = w.append(w.buffer, at, src, dst, payload)
	return err
}

// Flush puts all records so far in the file.
func (w *Writer) Flush() error {
	err := w.commit(w.buffer)
	w.buffer = w.buffer[:0]
	return err
}

// commit puts whole records in the file.
func (w *Writer) commit(records []byte) error {
	if w.err != nil || len(records) == 0 {
		return w.err
	}
	stored, fileBytes, err := w.store(records)
	rest := records[:stored]
	for len(rest) >= recordHeader && recordLength(rest) <= len(rest) {
		rest = rest[recordLength(rest):]
		w.count++
	}
	w.size += fileBytes - int64(len(rest))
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
