package egress

import (
	"errors"
	"net/netip"
	"strings"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
)

// A Rule rewrites captured destinations or sources.
type Rule struct {
	text     string
	from, to endpoint.Pattern
}

// ParseRule reads FROM=TO, as replay.ParseMapping describes.
func ParseRule(text string) (m Rule, err error) {
	from, to, ok := strings.Cut(text, "=")
	if !ok || from == "" {
		return Rule{}, errors.New("want FROM=TO, such as 239.9.0.1:7148=127.0.0.1:7300, 239.9.0.0/24=239.9.1.0/24, :7148=:7150 or *=HOST")
	}
	m.text = text
	if m.from, err = endpoint.ParsePattern(from); err != nil {
		return Rule{}, err
	}
	if m.to, err = endpoint.ParsePattern(to); err != nil {
		return Rule{}, err
	}
	if m.to == (endpoint.Pattern{}) {
		return Rule{}, errors.New("TO needs an address or a port")
	}
	if p := m.to.Prefix; p.IsValid() && !p.IsSingleIP() && (!m.from.Prefix.IsValid() || hostBits(m.from.Prefix) != hostBits(p)) {
		return Rule{}, errors.New("a range in TO needs a range of the same size in FROM")
	}
	return m, nil
}

func hostBits(p netip.Prefix) int { return p.Addr().BitLen() - p.Bits() }

// String returns the text that was parsed.
func (m Rule) String() string { return m.text }

// Apply returns the new destination, and whether the rule matches dst.
func (m Rule) Apply(dst netip.AddrPort) (netip.AddrPort, bool) {
	if !m.from.Matches(dst) {
		return dst, false
	}
	addr, port := dst.Addr(), dst.Port()
	if m.to.Port != 0 {
		port = m.to.Port
	}
	if to := m.to.Prefix; to.IsValid() {
		kept, moved := addr.As16(), to.Addr().As16()
		for bit := range hostBits(to) {
			moved[15-bit/8] |= kept[15-bit/8] & (1 << (bit % 8))
		}
		addr = netip.AddrFrom16(moved).Unmap()
	}
	return netip.AddrPortFrom(addr, port), true
}
