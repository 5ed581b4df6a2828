package record

import (
	"cmp"
	"fmt"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// writerNiceness leaves the writing thread a tenth of a CPU that another wants too.
const writerNiceness = 10

// A Recorder is like a Writer, but leaves the writing to a thread of its own, and keeps
// records in memory until that has caught up. One goroutine calls its methods, other
// than SetPatience.
type Recorder struct {
	files *Files
	encoder
	buffer []byte // being filled

	memory []byte
	full   chan []byte
	// The buffer that was emptied last is filled next, so memory is taken only as far as it is needed.
	mu      sync.Mutex
	emptied sync.Cond
	empty   [][]byte

	failed atomic.Bool
	err    error // the writing thread's, which may be read once failed is set
	done   chan struct{}
}

// NewRecorder owns the files, also if it fails. It buffers up to so many bytes. The writing
// thread first calls prepare.
func NewRecorder(files *Files, bytes int64, prepare func() error) (*Recorder, error) {
	buffers := max(int(bytes/bufferSize), 2)
	memory, err := unix.Mmap(-1, 0, buffers*bufferSize, unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		_ = files.close()
		return nil, fmt.Errorf("record: map the buffers: %w", err)
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // the kernel may lack transparent huge pages
	r := &Recorder{files: files, encoder: newEncoder(), memory: memory, full: make(chan []byte, buffers), done: make(chan struct{})}
	r.emptied.L = &r.mu
	for i := buffers - 1; i >= 0; i-- {
		r.empty = append(r.empty, memory[i*bufferSize:][:0:bufferSize])
	}
	r.takeBuffer()
	go r.drain(prepare)
	return r, nil
}

// drain goes on emptying buffers after a failure, so that Write never waits for ever.
func (r *Recorder) drain(prepare func() error) {
	defer close(r.done)
	// Where the two share a CPU, receiving comes first. The thread ends with this goroutine.
	runtime.LockOSThread()
	own, _ := unix.Getpriority(unix.PRIO_PROCESS, unix.Gettid()) // 20 less its nice value
	_ = unix.Setpriority(unix.PRIO_PROCESS, unix.Gettid(), 20-own+writerNiceness)
	r.fail(prepare())
	for buffer := range r.full {
		if r.err == nil {
			r.fail(r.files.store(buffer))
		}
		r.mu.Lock()
		r.empty = append(r.empty, buffer[:0])
		r.mu.Unlock()
		r.emptied.Signal()
	}
}

func (r *Recorder) fail(err error) {
	if err != nil {
		r.err = err
		r.failed.Store(true)
	}
}

func (r *Recorder) takeBuffer() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.empty) == 0 {
		r.emptied.Wait()
	}
	last := len(r.empty) - 1
	r.buffer, r.empty = r.empty[last], r.empty[:last]
}

// Write adds one datagram. It waits only if all the memory is full.
func (r *Recorder) Write(at time.Time, src, dst netip.AddrPort, payload []byte) (err error) {
	if len(r.buffer)+mostOverhead+len(payload) > cap(r.buffer) {
		if err := r.Flush(); err != nil {
			return err
		}
	}
	r.buffer, err = r.append(r.buffer, at, src, dst, payload)
	return err
}

// Flush hands the records so far to the writing thread, and returns any failure that it has had.
func (r *Recorder) Flush() error {
	if len(r.buffer) > 0 {
		r.full <- r.buffer
		r.takeBuffer()
	}
	if r.failed.Load() {
		return r.err
	}
	return nil
}

// SetPatience is that of a Writer.
func (r *Recorder) SetPatience(patience time.Duration) { r.files.patience.Store(int64(patience)) }

// Close waits until all is written, and returns the first failure. It is called once.
func (r *Recorder) Close() error {
	_ = r.Flush() // kept in r.err
	close(r.full)
	<-r.done
	return cmp.Or(r.err, r.files.close(), unix.Munmap(r.memory))
}

// Count is the number of records that were written, also to files that have been deleted
// since. It is for after Close.
func (r *Recorder) Count() uint64 { return r.files.count() }
