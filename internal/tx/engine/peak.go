package engine

import (
	"sync"
	"time"
)

const (
	// PeakWindow is the time over which a run's highest rate is taken.
	PeakWindow = 20 * time.Millisecond
	// A window begins at a multiple of slotTime, in ns.
	slotTime    = int64(250 * time.Microsecond)
	windowSlots = int64(PeakWindow) / slotTime
	// keptSlots reach back for a thread that was stalled before it could hand in its last one.
	keptSlots = 1 << 10
)

// A peakMeter finds the highest sum, over any PeakWindow, of amounts that threads add at times in ns.
type peakMeter struct {
	mu       sync.Mutex
	slots    [keptSlots]int64
	open     int64 // the first slot that may still grow
	sum      int64 // of the window before that slot
	highest  int64
	furthest int64 // the slot after the last that has an amount
}

func (m *peakMeter) add(slot, amount int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closeUpTo(slot + 1 + windowSlots - keptSlots)
	if slot >= m.open {
		m.slots[slot%keptSlots] += amount
		m.furthest = max(m.furthest, slot+1)
	}
}

// closeUpTo slides the window over the slots before that one.
func (m *peakMeter) closeUpTo(end int64) {
	for ; m.open < min(end, m.furthest+windowSlots); m.open++ {
		leaving := &m.slots[(m.open+keptSlots-windowSlots)%keptSlots]
		m.sum += m.slots[m.open%keptSlots] - *leaving
		*leaving = 0
		m.highest = max(m.highest, m.sum)
	}
	m.open = max(m.open, end)
}

// peak is for when no more is added.
func (m *peakMeter) peak() int64 {
	m.closeUpTo(m.furthest)
	return m.highest
}

// A peakFeeder hands a peakMeter one thread's running total, a slot at a time.
type peakFeeder struct {
	meter          *peakMeter
	slotEnds       int64
	before, latest int64 // the total when the slot began, and now
}

func (f *peakFeeder) note(now, total int64) {
	if now >= f.slotEnds {
		f.flush()
		f.slotEnds = now - now%slotTime + slotTime
	}
	f.latest = total
}

// skip leaves so much of the total out.
func (f *peakFeeder) skip(amount int64) { f.before, f.latest = f.before+amount, f.latest+amount }

func (f *peakFeeder) flush() {
	if f.latest != f.before {
		f.meter.add(max(f.slotEnds/slotTime-1, 0), f.latest-f.before)
		f.before = f.latest
	}
}
