package main

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/pcap"
	"github.com/udpreplay/udpreplay/replay"
)

func parseCatchUp(text string) (float64, error) {
	factor, err := units.ParseRate(text)
	if err != nil || factor < 1 {
		return 0, errors.New("want a factor of 1 or more, such as 1.05")
	}
	return factor, nil
}

func parseMAC(text string) (net.HardwareAddr, error) {
	mac, err := net.ParseMAC(text)
	if err != nil || len(mac) != 6 {
		return nil, errors.New("want an Ethernet address, such as 02:00:00:00:00:01")
	}
	return mac, nil
}

// parseCPUs reads a list as taskset and cpusets write it.
func parseCPUs(text string) (cpus []int, _ error) {
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 10)
		last, lastErr := strconv.ParseUint(to, 10, 10)
		if firstErr != nil || lastErr != nil || last < first {
			return nil, errors.New("want CPU numbers below 1024, such as 2 or 2,4-6")
		}
		for cpu := first; cpu <= last; cpu++ {
			cpus = append(cpus, int(cpu))
		}
	}
	return cpus, nil
}

// parseRamp reads points such as 0s:50%,60s:100%.
func parseRamp(text string) (points []replay.RampPoint, _ error) {
	for part := range strings.SplitSeq(text, ",") {
		when, share, _ := strings.Cut(part, ":")
		number, isPercent := strings.CutSuffix(share, "%")
		at, timeErr := units.ParseDuration(when)
		factor, factorErr := units.ParseRate(number)
		if timeErr != nil || factorErr != nil {
			return nil, fmt.Errorf("%q is not TIME:SHARE, as in 0s:50%%,60s:100%%", part)
		}
		if isPercent {
			factor /= 100
		} else if factor > 1 {
			return nil, fmt.Errorf("%q lacks its percent sign: a share above 1 is written like 150%%", part)
		}
		if slices.ContainsFunc(points, func(p replay.RampPoint) bool { return p.At > at }) {
			return nil, errors.New("the points must be in order of time")
		}
		points = append(points, replay.RampPoint{At: at, Factor: factor})
	}
	return points, nil
}

// parseStart reads RFC 3339, or @ and the seconds since 1970.
func parseStart(text string) (time.Time, error) {
	if at, err := time.Parse(time.RFC3339Nano, strings.Replace(text, " ", "T", 1)); err == nil {
		return at, nil
	}
	// As a duration the digits stay exact, which they would not in a float.
	if seconds, ok := strings.CutPrefix(text, "@"); ok && strings.Trim(seconds, "0123456789.") == "" {
		if since, err := time.ParseDuration(seconds + "s"); err == nil {
			return time.Unix(0, int64(since)), nil
		}
	}
	return time.Time{}, errors.New("want a time such as 2027-01-01T00:00:00Z or @1798761600.5")
}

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
