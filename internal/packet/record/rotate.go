package record

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
)

// numberDigits makes the order of a rotation's names that of their times.
const numberDigits = 8

// A Rotation says when a recording goes on in a new file. The zero Rotation is never.
type Rotation struct {
	Size int64 // the most bytes in a file, before any compression
	Keep int   // the most files that stay; 0 for all
}

// Files are where a Recorder writes: one file, or a rotation of them.
type Files struct {
	current  *Writer
	patience *atomic.Int64

	Rotation
	stem, extension string
	number          int        // of the current file
	size            int64      // of that
	before          uint64     // records in earlier files
	kept            []madeFile // the complete ones, if there is a limit
}

type madeFile struct {
	name string
	info fs.FileInfo // when it was complete
}

// unchanged is false if someone has moved it away, or put another file in its place. That
// may have got the same inode.
func (m madeFile) unchanged() bool {
	now, err := os.Lstat(m.name)
	return err == nil && os.SameFile(now, m.info) && now.Size() == m.info.Size() && now.ModTime().Equal(m.info.ModTime())
}

// OneFile takes over a Writer that has no records yet.
func OneFile(w *Writer) *Files { return &Files{current: w, patience: w.patience} }

// Rotate begins a rotation, in which got.pcap becomes got.00000001.pcap and so on. If there
// are such files already, force leaves them, and numbers the new ones after them.
func Rotate(name string, force bool, rotation Rotation) (*Files, error) {
	f := &Files{Rotation: rotation, patience: new(atomic.Int64), extension: filepath.Ext(name)}
	if Compresses(name) {
		f.extension = filepath.Ext(strings.TrimSuffix(name, f.extension)) + f.extension
	}
	f.stem = strings.TrimSuffix(name, f.extension) + "."
	folder, prefix := filepath.Split(f.stem)
	entries, _ := os.ReadDir(filepath.Clean(folder)) // if it cannot be read, making a file says why
	for _, entry := range entries {
		digits := strings.TrimSuffix(strings.TrimPrefix(entry.Name(), prefix), f.extension)
		if number, err := strconv.Atoi(digits); err == nil && len(digits) >= numberDigits && entry.Name() == prefix+digits+f.extension {
			f.number = max(f.number, number)
		}
	}
	if f.number > 0 && !force {
		return nil, fmt.Errorf("record to %s: %w (--force leaves it, and goes on after it)", f.name(), fs.ErrExist)
	}
	return f, f.begin()
}

func (f *Files) name() string {
	return fmt.Sprintf("%s%0*d%s", f.stem, numberDigits, f.number, f.extension)
}

// begin starts the next file, and deletes the oldest of its own if there are too many.
func (f *Files) begin() error {
	f.number++
	w, err := Create(context.Background(), f.name(), false)
	if err != nil {
		return err
	}
	if f.current != nil {
		f.before += f.current.count
	}
	f.current, f.size, w.patience = w, fileHeader, f.patience
	if f.Keep == 0 || len(f.kept) < f.Keep {
		return nil
	}
	oldest := f.kept[0]
	f.kept = f.kept[1:]
	if !oldest.unchanged() {
		return nil
	}
	if err := os.Remove(oldest.name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("record: %w", err)
	}
	return nil
}

// store writes whole records.
func (f *Files) store(records []byte) error {
	for f.Size > 0 && f.size+int64(len(records)) > f.Size {
		fitting := 0
		for fitting < len(records) && (f.size+int64(fitting+recordLength(records[fitting:])) <= f.Size ||
			f.size+int64(fitting) == fileHeader) {
			fitting += recordLength(records[fitting:])
		}
		if fitting == len(records) { // one record that is larger than a file
			break
		}
		if err := f.current.commit(records[:fitting]); err != nil {
			return err
		}
		if info, err := f.current.file.Stat(); err == nil && f.Keep > 0 {
			f.kept = append(f.kept, madeFile{f.name(), info})
		}
		if err := f.current.Close(); err != nil {
			return err
		}
		if err := f.begin(); err != nil {
			return err
		}
		records = records[fitting:]
	}
	f.size += int64(len(records))
	return f.current.commit(records)
}

func (f *Files) count() uint64 { return f.before + f.current.count }
func (f *Files) close() error  { return f.current.Close() }
