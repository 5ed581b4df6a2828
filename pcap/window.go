package pcap

import (
	"cmp"
	"fmt"
	"time"
)

// A TimeBound is a moment in a capture. The zero TimeBound is no bound.
type TimeBound struct {
	// Offset counts from the first record that has a time. It applies if Time is zero.
	Offset time.Duration
	// Time is the moment itself. In the year 0, as time.Parse gives for "15:04:05", it is
	// a time of day, from an hour before the capture's start to 23 hours after it.
	Time time.Time
	// ZoneAssumed says that Time was written with no zone, and is taken to be in UTC. Read then fails
	// if it lies over a minute outside the capture, since it was probably meant in another zone.
	ZoneAssumed bool
}

func (b TimeBound) isSet() bool { return b.Offset != 0 || !b.Time.IsZero() }

func (b TimeBound) resolve(start time.Time) time.Time {
	const day = 24 * time.Hour
	switch {
	case !b.isSet():
		return time.Time{}
	case b.Time.IsZero():
		return start.Add(b.Offset)
	case b.Time.Year() != 0:
		return b.Time
	}
	year, month, date := start.In(b.Time.Location()).Date()
	at := b.Time.AddDate(year, int(month)-1, date-1)
	return at.Add((start.Sub(at) + day/2 - time.Hour).Round(day))
}

// A window is the time from Options.From to Options.Until.
type window struct {
	applies               bool
	fromBound, untilBound TimeBound
	from, until           time.Time // zero for no bound, and until a record has had a time
	earliest, latest      time.Time // of the records
}

func newWindow(from, until TimeBound) window {
	return window{applies: from.isSet() || until.isSet(), fromBound: from, untilBound: until}
}

// observe takes the time of each record that has one.
func (w *window) observe(at time.Time) {
	switch {
	case w.earliest.IsZero():
		w.earliest, w.latest = at, at
		w.from, w.until = w.fromBound.resolve(at), w.untilBound.resolve(at)
	case at.After(w.latest):
		w.latest = at
	case at.Before(w.earliest):
		w.earliest = at
	}
}

// excludes says why a packet of that time is left out, or else accepted.
func (w *window) excludes(at time.Time) reason {
	switch {
	case !w.applies:
	case at.Before(w.from) || at.IsZero() && w.fromBound.isSet():
		return beforeFrom
	case !w.until.IsZero() && !at.Before(w.until):
		return afterUntil
	}
	return accepted
}

// check refuses a bound that the whole capture shows to be misread.
func (w *window) check() error {
	return cmp.Or(w.checkBound("--from", w.fromBound, w.from), w.checkBound("--until", w.untilBound, w.until))
}

func (w *window) checkBound(flag string, bound TimeBound, at time.Time) error {
	if !bound.ZoneAssumed || at.IsZero() || w.earliest.Sub(at) <= time.Minute && at.Sub(w.latest) <= time.Minute {
		return nil
	}
	utc := func(t time.Time) string { return t.UTC().Format(time.DateTime) }
	return fmt.Errorf("%s is read as %s UTC, but the capture lasts from %s to %s UTC: "+
		"add the zone (Z or +01:00), or give an offset (1m40s)",
		flag, utc(at), utc(w.earliest), utc(w.latest))
}
