package pcap

import (
	"container/heap"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"
)

const (
	// maxMerged bounds the files that are open at once. Each takes 320 KiB, and more if it is compressed.
	maxMerged = 1024
	// overlapAllowed is how far a file may begin before the last one ended: a capture
	// from several receive queues is not quite in order.
	overlapAllowed = 100 * time.Microsecond
)

// readInTurn reads the files one after another.
func (r *reader) readInTurn(files []listedFile) error {
	var last File
	var end time.Time
	warned := false
	for _, file := range files {
		err := r.readInput(file.input)
		if early := end.Sub(r.fileStart); !warned && !r.fileStart.IsZero() && early > overlapAllowed {
			r.warnf("begins %v before %s ends, and is taken after it; --merge interleaves files by time", early.Round(time.Microsecond), last.Name)
			warned = true
		}
		if err != nil {
			return err
		}
		if r.file.Records > 0 {
			last, end = *r.file, r.datagram.Time
		}
	}
	return nil
}

// A mergedFile is an open file, whose own reader waits at a record.
type mergedFile struct {
	*reader
	index int // in the playlist
	next  func() (struct{}, bool)
	stop  func()
	err   error

	at      time.Time // of the record, or of the last one that had a time
	link    linkType
	frame   []byte
	snapped bool
}

// A mergeQueue is a heap with the earliest record first.
type mergeQueue []*mergedFile

func (q mergeQueue) Len() int      { return len(q) }
func (q mergeQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *mergeQueue) Push(f any)   { *q = append(*q, f.(*mergedFile)) }
func (q *mergeQueue) Pop() any     { *q = slices.Delete(*q, len(*q)-1, len(*q)); return nil }
func (q mergeQueue) Less(i, j int) bool {
	order := q[i].at.Compare(q[j].at)
	return order < 0 || order == 0 && q[i].index < q[j].index
}

// readMerged takes the earliest record of any file, again and again. A file is opened
// only when its time has come, so that long rotations from a few taps can be merged.
func (r *reader) readMerged(files []listedFile) error {
	waiting := make([]int, len(files))
	r.files = make([]File, len(files))
	for i := range files {
		waiting[i], r.files[i].Name = i, files[i].name()
	}
	slices.SortStableFunc(waiting, func(a, b int) int { return files[a].first.Compare(files[b].first) })
	var queue mergeQueue
	defer func() {
		for _, file := range queue {
			_ = r.closeMerged(file) // the reading has ended for another reason
		}
	}()
	for len(waiting)+len(queue) > 0 {
		if len(queue) == 0 || len(waiting) > 0 && !files[waiting[0]].first.After(queue[0].at) {
			if len(queue) == maxMerged {
				return fmt.Errorf("merge %s: more than %d files cover the same time; join some with mergecap first", files[waiting[0]].name(), maxMerged)
			}
			heap.Push(&queue, r.openMerged(files[waiting[0]].input, waiting[0]))
			waiting = waiting[1:]
		} else {
			file := queue[0]
			r.datagram.Time, r.port = file.datagram.Time, uint64(file.index)<<32|file.port
			if err := r.takeFrame(file.link, file.frame, file.snapped); err != nil {
				return err
			}
		}
		// A file that was just opened has no time yet, so it is first too.
		if _, more := queue[0].next(); more {
			heap.Fix(&queue, 0)
			continue
		}
		ended := queue[0]
		heap.Pop(&queue)
		if err := r.closeMerged(ended); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) openMerged(in input, index int) *mergedFile {
	file := &mergedFile{reader: newReader(r.ctx, r.options, nil), index: index}
	file.severalFiles = true
	file.next, file.stop = iter.Pull(func(yield func(struct{}) bool) {
		file.divert = func(link linkType, frame []byte, snapped bool) error {
			file.link, file.frame, file.snapped = link, frame, snapped
			if at := file.datagram.Time; !at.IsZero() {
				file.at = at
			} else if file.at.IsZero() {
				file.at = time.Unix(0, 0)
			}
			if !yield(struct{}{}) {
				return errLimit
			}
			return nil
		}
		file.err = file.readInput(in)
	})
	return file
}

// closeMerged adds what the file's own reader met to the report.
func (r *reader) closeMerged(file *mergedFile) error {
	file.stop()
	r.files[file.index], r.warnings = *file.file, append(r.warnings, file.warnings...)
	for why, packets := range file.skipped {
		r.skipped[why] += packets
	}
	if errors.Is(file.err, errLimit) {
		return nil
	}
	return file.err
}
