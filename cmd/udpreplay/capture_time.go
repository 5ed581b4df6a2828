package main

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/pcap"
)

// leastUnixTime, in 2001, is far more seconds than any capture lasts.
const leastUnixTime = 1e9

// parseTimeBound reads an offset, a Unix time, or a time with or without its date and its zone.
func parseTimeBound(text string) (pcap.TimeBound, error) {
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds >= leastUnixTime {
		text = "@" + text
	}
	if offset, err := units.ParseDuration(text); err == nil {
		return pcap.TimeBound{Offset: offset}, nil
	}
	if at, err := parseStart(text); err == nil {
		return pcap.TimeBound{Time: at}, nil
	}
	text = strings.NewReplacer(" UTC", "Z", "T", " ").Replace(text)
	for _, layout := range []string{time.DateTime, "2006-01-02 15:04", time.TimeOnly, "15:04"} {
		for _, zone := range []string{"", "Z07:00"} {
			if at, err := time.Parse(layout+zone, text); err == nil {
				return pcap.TimeBound{Time: at, ZoneAssumed: zone == ""}, nil
			}
		}
	}
	return pcap.TimeBound{}, errors.New("want an offset such as 90s, or a time such as 22:13:20 (in UTC), " +
		"2023-11-14T22:13:20+02:00 or @1700000000")
}

// windowIsEmpty reports whether --from and --until leave nothing of any capture.
func (c *captureFlags) windowIsEmpty() bool {
	from, until := c.options.From, c.options.Until
	if until.Time.IsZero() {
		return c.flags.given("until") && until.Offset <= from.Offset
	}
	return until.Time.Year() > 0 && !from.Time.Before(until.Time)
}
