package send

import "time"

// A Watchdog notices that a queue has stopped moving. It reads the clock only
// while nothing moves. The zero Watchdog is ready.
type Watchdog struct {
	Now   func() time.Time // time.Now if nil
	since time.Time
}

// Moved says that the queue made progress.
func (w *Watchdog) Moved() { w.since = time.Time{} }

// Stuck says that it made none, and returns for how long that has been so.
func (w *Watchdog) Stuck() time.Duration {
	now := time.Now
	if w.Now != nil {
		now = w.Now
	}
	if w.since.IsZero() {
		w.since = now()
		return 0
	}
	return now().Sub(w.since)
}
