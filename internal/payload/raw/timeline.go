package raw

import (
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

const (
	// timeReach is how many bytes are searched for the next stated time.
	timeReach = 8 << 20
	// A clock that is no date was set, if it steps back by more than leap, or forward by
	// more than that and by leapFactor times what the bytes since its last time would take.
	leap, leapFactor = int64(time.Second), 10
)

// A timeline gives a time to every datagram. Those that state none are placed by their
// bytes between those that do, and at the nearest known rate before the first and after the last.
type timeline struct {
	queue       []queued
	next, ready int   // indexes in it: the first that is still to be taken, and the first that must wait
	taken, end  int64 // file offsets of the datagram at next, and of the one after the queue

	anchored     bool
	anchor       stream.Instant // the latest stated time
	anchorOffset int64
	anchorTime   int64   // in ns, without wraps and leaps
	perByte      float64 // ns; 0 until two times differ
	// silent says that no time was found within reach, so that none is waited for and any clock will do.
	silent bool
}

type queued struct {
	offset, time int64
	length       int
	timed        bool
}

func (l *timeline) hasReady() bool   { return l.next < l.ready }
func (l *timeline) queuedBytes() int { return int(l.end - l.taken) }

func (l *timeline) pop() queued {
	first := l.queue[l.next]
	l.taken += int64(first.length)
	l.next++
	if l.next == l.ready {
		l.queue, l.next, l.ready = append(l.queue[:0], l.queue[l.next:]...), 0, 0
	}
	return first
}

// takesAtOnce is add and pop in one, for a stream in which every datagram has its time.
func (l *timeline) takesAtOnce(length int, at *stream.Instant) bool {
	if len(l.queue) > 0 || at.Offset != 0 || l.perByte == 0 || l.silent || at.Clock != l.anchor.Clock {
		return false
	}
	l.anchorTime += at.Since(&l.anchor)
	l.anchor.Nanoseconds, l.anchorOffset = at.Nanoseconds, l.end
	l.end += int64(length)
	l.taken = l.end
	return true
}

func (l *timeline) add(length int, at *stream.Instant, stated bool) {
	l.queue = append(l.queue, queued{offset: l.end, length: length})
	offset := l.end + int64(at.Offset)
	l.end += int64(length)
	switch {
	case stated && !l.anchored:
		l.anchored, l.silent = true, false
		l.anchor, l.anchorOffset, l.anchorTime = *at, offset, at.Nanoseconds
		if offset == l.taken {
			l.release(offset, 0)
		}
	case stated && (at.Clock == l.anchor.Clock || l.silent):
		l.moveAnchor(at, offset)
	case l.silent || l.queuedBytes() > timeReach:
		l.silent = true
		l.flush()
	}
}

func (l *timeline) moveAnchor(at *stream.Instant, offset int64) {
	step, bytes := at.Since(&l.anchor), float64(offset-l.anchorOffset)
	expected := int64(l.perByte * bytes)
	interpolates := l.queue[l.ready].offset < offset
	leaps := step < -leap || step > leap && l.perByte > 0 && step > leapFactor*expected
	switch {
	case at.Clock != l.anchor.Clock || leaps && interpolates && !at.Dated:
		step = expected
	case step > 0 && !leaps:
		l.perByte = float64(step) / bytes
	}
	l.release(offset-1, float64(max(step, 0))/bytes)
	l.anchor, l.anchorOffset, l.anchorTime, l.silent = *at, offset, l.anchorTime+step, false
	l.release(offset, 0)
}

// flush stops waiting for a later time.
func (l *timeline) flush() { l.release(l.end, l.perByte) }

// release times the datagrams that begin at or before an offset, from the anchor.
func (l *timeline) release(last int64, perByte float64) {
	for ; l.ready < len(l.queue) && l.queue[l.ready].offset <= last; l.ready++ {
		q := &l.queue[l.ready]
		q.time, q.timed = l.anchorTime+int64(float64(q.offset-l.anchorOffset)*perByte), l.anchored
	}
}
