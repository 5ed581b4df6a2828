// Package record writes datagrams to a nanosecond pcap, one Ethernet frame each.
package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"time"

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

type path struct{ src, dst netip.AddrPort }

// A Writer records datagrams. Whatever fails, its file ends on a whole record.
type Writer struct {
	file      *os.File // nil once closed
	templates map[path]*frame.Template
	buffer    []byte // whole records that are not yet in the file
	size      int64  // of the file
	count     uint64
	err       error // the first failure to write, after which nothing is written
}

// Create starts a capture. It replaces a regular file only if force is set.
func Create(name string, force bool) (*Writer, error) {
	flags := os.O_WRONLY | os.O_CREATE | os.O_EXCL
	if info, err := os.Stat(name); force || err == nil && !info.Mode().IsRegular() {
		flags = os.O_WRONLY | os.O_CREATE | os.O_TRUNC // a pipe or a device has nothing to lose
	}
	file, err := os.OpenFile(name, flags, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("record to %s: %w (--force replaces it)", name, fs.ErrExist)
	}
	if err != nil {
		return nil, fmt.Errorf("record: %w", err)
	}
	var header [fileHeader]byte
	le.PutUint32(header[0:], nanosecondMagic)
	le.PutUint16(header[4:], 2) // version 2.4
	le.PutUint16(header[6:], 4)
	le.PutUint32(header[16:], snaplen)
	le.PutUint32(header[20:], linkEthernet)
	if _, err := file.Write(header[:]); err != nil {
		_ = file.Close()
		if flags&os.O_EXCL != 0 { // it is no capture, and would stand in the way of the next try
			_ = os.Remove(name)
		}
		return nil, fmt.Errorf("record: %w", err)
	}
	return &Writer{
		file: file, size: fileHeader,
		templates: map[path]*frame.Template{}, buffer: make([]byte, 0, bufferSize),
	}, nil
}

// Write adds one datagram. It allocates only for a new pair of addresses.
func (w *Writer) Write(at time.Time, src, dst netip.AddrPort, payload []byte) error {
	if w.err != nil {
		return w.err
	}
	if !dst.IsValid() || len(payload) > frame.MaxPayload(dst.Addr()) {
		return fmt.Errorf("record: no UDP datagram carries %d bytes to %v", len(payload), dst)
	}
	template := w.template(path{src, dst})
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

func (w *Writer) template(p path) *frame.Template {
	template := w.templates[p]
	if template == nil {
		if len(w.templates) == maxTemplates {
			clear(w.templates)
		}
		template = frame.NewTemplate(frame.Unrouted(p.src, p.dst))
		w.templates[p] = template
	}
	return template
}

// Flush puts all records so far in the file.
func (w *Writer) Flush() error {
	if w.err != nil || len(w.buffer) == 0 {
		return w.err
	}
	n, err := w.file.Write(w.buffer)
	for written := w.buffer[:n]; len(written) >= recordHeader; {
		length := recordHeader + int(le.Uint32(written[8:]))
		if length > len(written) {
			break
		}
		written = written[length:]
		w.size += int64(length)
		w.count++
	}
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
