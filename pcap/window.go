package pcap

import "time"

// A TimeBound is a moment in a capture. The zero TimeBound is no bound.
type TimeBound struct {
	// Offset counts from the first record that has a time. It applies if Time is zero.
	Offset time.Duration
	// Time is the moment itself. In the year 0, as time.Parse gives for "15:04:05", it is
	// a time of day, from an hour before the capture's start to 23 hours after it.
	Time time.Time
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
	applies, resolved bool
	from, until       time.Time // zero for no bound
}

func (w *window) resolve(options *Options, start time.Time) {
	w.resolved, w.from, w.until = true, options.From.resolve(start), options.Until.resolve(start)
}

// windowExcludes says why a packet of that time is left out, or else accepted.
func (r *reader) windowExcludes(at time.Time) reason {
	switch w := &r.window; {
	case !w.applies:
	case at.Before(w.from) || at.IsZero() && r.options.From.isSet():
		return beforeFrom
	case !w.until.IsZero() && !at.Before(w.until):
		return afterUntil
	}
	return accepted
}
