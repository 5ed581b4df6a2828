package egress

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// A Rule rewrites captured destinations.
type Rule struct {
	text     string
	from, to endpoints
}

// endpoints are addresses and ports. An invalid prefix or port 0 stands for any.
type endpoints struct {
	prefix netip.Prefix
	port   uint16
}

// ParseRule reads FROM=TO, as replay.ParseMapping describes.
func ParseRule(text string) (m Rule, err error) {
	from, to, ok := strings.Cut(text, "=")
	if !ok || from == "" {
		return Rule{}, errors.New("want FROM=TO, such as 239.9.0.1:7148=127.0.0.1:7300, 239.9.0.0/24=239.9.1.0/24, :7148=:7150 or *=HOST")
	}
	m.text = text
	if m.from, err = parseEndpoints(from); err != nil {
		return Rule{}, err
	}
	if m.to, err = parseEndpoints(to); err != nil {
		return Rule{}, err
	}
	if m.to == (endpoints{}) {
		return Rule{}, errors.New("TO needs an address or a port")
	}
	if p := m.to.prefix; p.IsValid() && !p.IsSingleIP() && (!m.from.prefix.IsValid() || hostBits(m.from.prefix) != hostBits(p)) {
		return Rule{}, errors.New("a range in TO needs a range of the same size in FROM")
	}
	return m, nil
}

func hostBits(p netip.Prefix) int { return p.Addr().BitLen() - p.Bits() }

func parseEndpoints(text string) (e endpoints, err error) {
	host := text
	if colon := strings.LastIndex(text, ":"); colon >= 0 && (strings.Count(text, ":") == 1 || colon > strings.IndexAny(text, "]/") && strings.ContainsAny(text, "]/")) {
		port, err := strconv.ParseUint(text[colon+1:], 10, 16)
		if err != nil || port == 0 {
			return e, fmt.Errorf("the port in %q is not from 1 to 65535", text)
		}
		host, e.port = text[:colon], uint16(port)
	}
	if host = strings.NewReplacer("[", "", "]", "").Replace(host); host == "" || host == "*" {
		return e, nil
	}
	if addr, err := netip.ParseAddr(host); err == nil && addr.Zone() == "" {
		e.prefix = netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen())
		return e, nil
	}
	if e.prefix, err = netip.ParsePrefix(host); err != nil {
		return e, fmt.Errorf("%q is not an IP address or ADDR/BITS", host)
	}
	e.prefix = e.prefix.Masked()
	return e, nil
}

// String returns the text that was parsed.
func (m Rule) String() string { return m.text }

// Apply returns the new destination, and whether the rule matches dst.
func (m Rule) Apply(dst netip.AddrPort) (netip.AddrPort, bool) {
	if m.from.port != 0 && m.from.port != dst.Port() || m.from.prefix.IsValid() && !m.from.prefix.Contains(dst.Addr()) {
		return dst, false
	}
	addr, port := dst.Addr(), dst.Port()
	if m.to.port != 0 {
		port = m.to.port
	}
	if to := m.to.prefix; to.IsValid() {
		kept, moved := addr.As16(), to.Addr().As16()
		for bit := range hostBits(to) {
			moved[15-bit/8] |= kept[15-bit/8] & (1 << (bit % 8))
		}
		addr = netip.AddrFrom16(moved).Unmap()
	}
	return netip.AddrPortFrom(addr, port), true
}
