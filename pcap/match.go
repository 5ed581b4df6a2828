package pcap

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"strings"

	"github.com/udpreplay/udpreplay/internal/endpoint"
)

// A Match chooses datagrams by their source or by their destination. The zero
// Match holds for every source.
type Match struct {
	destination bool
	prefix      netip.Prefix // not valid: any address
	hasPorts    bool
	first, last uint16
}

// ParseMatch reads "src=ADDR[/BITS][:PORT[-PORT]]", or the same after "dst=".
// The address or the ports may be left out. An IPv6 address stands in brackets
// if ports follow: "dst=[ff02::1]:7148", "dst=[ff02::]/16:7148".
func ParseMatch(text string) (Match, error) {
	side, where, _ := strings.Cut(text, "=")
	if side != "src" && side != "dst" || where == "" {
		return Match{}, errors.New("want src= or dst= and then ADDR[/BITS][:PORT[-PORT]], such as dst=:7148 or src=10.0.0.0/8")
	}
	address, ports, hasPorts := endpoint.Split(where)
	match := Match{destination: side == "dst", hasPorts: hasPorts}
	var err error
	if address != "" {
		match.prefix, err = endpoint.Prefix(address)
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
		return 0, 0, fmt.Errorf("%q is no port: want a number up to %d, or a rising range like 7148-7151", text, math.MaxUint16)
	}
	return uint16(low), uint16(high), nil
}

func (m *Match) holds(end netip.AddrPort) bool {
	return m.holdsAddr(end.Addr()) && (!m.hasPorts || m.first <= end.Port() && end.Port() <= m.last)
}

func (m *Match) holdsAddr(addr netip.Addr) bool {
	return !m.prefix.IsValid() || m.prefix.Contains(addr)
}

// A filter passes a datagram if, on each side that has matches, one holds.
type filter []Match

// passes ignores the ports if they are not known, as in a later fragment.
func (f filter) passes(src, dst netip.AddrPort, portsKnown bool) bool {
	var asked, held [2]bool
	for i := range f {
		match, side, end := &f[i], 0, src
		if match.destination {
			side, end = 1, dst
		}
		asked[side] = true
		held[side] = held[side] || match.holds(end) || !portsKnown && match.holdsAddr(end.Addr())
	}
	return asked == held
}
