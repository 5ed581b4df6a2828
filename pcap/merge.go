package pcap

import (
	"cmp"
	"container/heap"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"
)

// maxMerged bounds the files that are open at once. Each takes 320 KiB, and more if it is compressed.
const maxMerged = 1024

// A period is the time from one file's first record to another's last.
type period struct {
	start, end          time.Time
	firstFile, lastFile string
}

// A place orders the records of several files.
type place struct {
	at   int64 // in ns: of the record, or of the last one before it that had a time
	file int
}

// lastPlace comes after every record.
var lastPlace = place{at: math.MaxInt64}

func (p place) compare(other place) int {
	return cmp.Or(cmp.Compare(p.at, other.at), cmp.Compare(p.file, other.file))
}

func (p *place) moveTo(at time.Time) {
	if !at.IsZero() {
		p.at = at.UnixNano()
	}
}

func (f listedFile) firstPlace() place {
	first := place{file: f.index}
	first.moveTo(f.first)
	return first
}

// A merger takes the earliest record of any file, again and again. One file leads, and is read at
// full speed. Another is opened only when its time has come, so that long rotations from a few taps
// can be merged, and files that do not overlap cost no more than a list.
type merger struct {
	open    func(listedFile) *fileReader
	decoder *decoder
	buffer  *buffer // for the leader

	waiting     []listedFile // the earliest first
	followers   followerHeap
	leader      place
	next        place // the earliest of those waiting and following
	covered     period
	interleaved bool
}

// A follower is an open file, whose reader waits at a record.
type follower struct {
	*fileReader
	place   place
	advance func() (*record, bool)
	stop    func()
	err     error // once advance has failed
}

// A followerHeap has the earliest record first.
type followerHeap []*follower

func (h followerHeap) Len() int           { return len(h) }
func (h followerHeap) Less(i, j int) bool { return h[i].place.compare(h[j].place) < 0 }
func (h followerHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *followerHeap) Push(f any)        { *h = append(*h, f.(*follower)) }
func (h *followerHeap) Pop() any          { *h = slices.Delete(*h, len(*h)-1, len(*h)); return nil }

func (m *merger) read(files []listedFile) (err error) {
	m.waiting = slices.SortedFunc(slices.Values(files), func(a, b listedFile) int { return a.firstPlace().compare(b.firstPlace()) })
	defer func() {
		for _, f := range m.followers {
			f.stop()
		}
	}()
	for err == nil && len(m.waiting)+len(m.followers) > 0 {
		if len(m.followers) > 0 {
			err = m.step()
		} else {
			err = m.lead()
		}
	}
	return err
}

// lead reads the next file to its end, and lets in the records of others as their times come.
func (m *merger) lead() error {
	file := m.waiting[0]
	m.waiting = m.waiting[1:]
	m.findNext()
	leader := m.open(file)
	leader.buffer = m.buffer
	defer m.noteEnd(leader)
	if len(m.waiting) == 0 {
		return leader.read(m.decoder)
	}
	m.leader = file.firstPlace()
	return leader.read(m)
}

// take is for a record of the leader.
func (m *merger) take(r *record) error {
	m.leader.moveTo(r.at)
	for m.next.at <= m.leader.at && m.next.compare(m.leader) < 0 {
		m.interleaved = m.interleaved || len(m.followers) > 0
		if err := m.step(); err != nil {
			return err
		}
	}
	return m.decoder.take(r)
}

// step opens the next file, or takes the next record of a follower, whichever is earlier.
func (m *merger) step() error {
	defer m.findNext()
	if len(m.waiting) > 0 && m.next.file == m.waiting[0].index {
		return m.follow()
	}
	f := m.followers[0]
	if err := m.decoder.take(&f.record); err != nil {
		return err
	}
	if _, more := f.advance(); more {
		heap.Fix(&m.followers, 0)
		return nil
	}
	heap.Pop(&m.followers)
	m.noteEnd(f.fileReader)
	return f.err
}

// follow opens the next file, and reads as far as its first record.
func (m *merger) follow() error {
	file := m.waiting[0]
	if len(m.followers)+1 == maxMerged {
		return fmt.Errorf("merge %s: more than %d files cover the same time; join some with mergecap first", file.name(), maxMerged)
	}
	m.waiting = m.waiting[1:]
	f := &follower{fileReader: m.open(file), place: file.firstPlace()}
	f.unmapped, f.record.follows = true, true
	f.advance, f.stop = iter.Pull(func(yield func(*record) bool) {
		f.err = f.read(sinkFunc(func(r *record) error {
			f.place.moveTo(r.at)
			if !yield(r) {
				return errLimit
			}
			return nil
		}))
	})
	if _, more := f.advance(); more {
		heap.Push(&m.followers, f)
	}
	return f.err
}

func (m *merger) findNext() {
	m.next = lastPlace
	if len(m.waiting) > 0 {
		m.next = m.waiting[0].firstPlace()
	}
	if len(m.followers) > 0 && m.followers[0].place.compare(m.next) < 0 {
		m.next = m.followers[0].place
	}
}

func (m *merger) noteEnd(f *fileReader) {
	if f.file.Records == 0 {
		return
	}
	if m.covered.firstFile == "" || f.start.Before(m.covered.start) {
		m.covered.start, m.covered.firstFile = f.start, f.file.Name
	}
	m.covered.end, m.covered.lastFile = f.record.at, f.file.Name
}
