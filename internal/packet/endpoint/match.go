package endpoint

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"strings"
)

// A Match chooses datagrams by their source or by their destination. The zero
// Match holds for every source.
type Match struct {
	destination bool
	negated     bool
	prefix      netip.Prefix // not valid: any address
	hasPorts    bool
	first, last uint16
}

// CutMatch cuts NAME=VALUE apart. NAME!=VALUE and !NAME=VALUE are its negation.
func CutMatch(text string) (name, value string, negated bool) {
	name, value, _ = strings.Cut(text, "=")
	name, negated = strings.CutSuffix(name, "!")
	if !negated {
		name, negated = strings.CutPrefix(name, "!")
	}
	return name, value, negated
}

// IsMatch reports whether a text is meant for ParseMatch.
func IsMatch(text string) bool {
	side, _, _ := CutMatch(text)
	return side == "src" || side == "dst"
}

// ParseMatch reads src= or dst=, or their negation, and then ADDR[/BITS][:PORT[-PORT]].
func ParseMatch(text string) (Match, error) {
	side, where, negated := CutMatch(text)
	if !IsMatch(text) || where == "" {
		return Match{}, errors.New("want src= or dst= and then ADDR[/BITS][:PORT[-PORT]], such as dst=:7148 or src=10.0.0.0/8")
	}
	address, ports, hasPorts := Split(where)
	match := Match{destination: side == "dst", negated: negated, hasPorts: hasPorts}
	var err error
	if address != "" {
		match.prefix, err = Prefix(address)
	}
	if err == nil && hasPorts {
		match.first, match.last, err = parsePorts(ports)
	}
	if err != nil {
		return Match{}, err
	}
	return match, nil
}

func parsePorts(text string) (first, last uint16, err error) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	low, lowErr := strconv.ParseUint(from, 10, 16)
	high, highErr := strconv.ParseUint(to, 10, 16)
	if lowErr != nil || highErr != nil || low > high {
		return 0, 0, fmt.Errorf("%q is not a port: want a number up to %d, or a rising range like 7148-7151", text, math.MaxUint16)
	}
	return uint16(low), uint16(high), nil
}

// A Filter passes a datagram if no negated match fits it and, on each side that has
// other matches, one of those does. The empty Filter passes all.
type Filter []Match

// Passes gives a datagram the benefit of the doubt if its ports are not known, as in
// a later fragment.
func (f Filter) Passes(src, dst netip.AddrPort, portsKnown bool) bool {
	var asked, held [2]bool
	for i := range f {
		m, side, end := &f[i], 0, src
		if m.destination {
			side, end = 1, dst
		}
		fits := !m.prefix.IsValid() || m.prefix.Contains(end.Addr())
		if m.hasPorts && portsKnown {
			fits = fits && m.first <= end.Port() && end.Port() <= m.last
		}
		if !m.negated {
			asked[side], held[side] = true, held[side] || fits
		} else if fits && (portsKnown || !m.hasPorts) {
			return false
		}
	}
	return asked == held
}
