// Package endpoint reads hosts, ports and ranges of them, as users write them.
package endpoint

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// A SyntaxError says that a text is written wrongly, as opposed to naming an unknown host.
type SyntaxError struct{ error }

func syntaxf(format string, args ...any) error { return SyntaxError{fmt.Errorf(format, args...)} }

// Split cuts HOST:PORT apart, and takes any brackets off the host. A text with no port
// is all host: that includes an IPv6 address that has no brackets or prefix length.
func Split(text string) (host, port string, hasPort bool) {
	host = text
	colon, hostEnd := strings.LastIndex(text, ":"), strings.LastIndexAny(text, "]/")
	hasPort = colon > hostEnd && (hostEnd >= 0 || strings.Count(text, ":") == 1)
	if hasPort {
		host, port = text[:colon], text[colon+1:]
	}
	if inside, after, closed := strings.Cut(host, "]"); closed && len(inside) > 1 && inside[0] == '[' {
		host = inside[1:] + after
	}
	return host, port, hasPort
}

// Host reads an address, or looks up a name. IPv4 wins where a name has both families.
func Host(ctx context.Context, host string) (netip.Addr, error) {
	if addr, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return addr.Unmap(), nil
	}
	switch {
	case host == "localhost":
		return netip.AddrFrom4([4]byte{127, 0, 0, 1}), nil
	case strings.Trim(host, "0123456789.") == "" || strings.ContainsAny(host, ":/[] "):
		return netip.Addr{}, syntaxf("%q is neither an IP address nor a host name", host)
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return netip.Addr{}, err
	}
	first := slices.IndexFunc(addrs, func(addr netip.Addr) bool { return addr.Unmap().Is4() })
	return addrs[max(first, 0)].Unmap(), nil
}

// Port reads a number from 0 to 65535, or the name of a UDP service.
func Port(ctx context.Context, text string) (uint16, error) {
	port, err := net.DefaultResolver.LookupPort(ctx, "udp", text)
	if err != nil || text == "" {
		return 0, syntaxf("%q is neither a port nor a service name", text)
	}
	return uint16(port), nil
}

// A Pattern is a range of addresses and a port. An invalid Prefix or port 0 stands for any.
type Pattern struct {
	Prefix netip.Prefix
	Port   uint16
}

// ParsePattern reads ADDR[/BITS][:PORT], where ADDR may be * or empty. It looks up no names.
func ParsePattern(text string) (p Pattern, err error) {
	host, service, hasPort := Split(text)
	if hasPort {
		port, err := strconv.ParseUint(service, 10, 16)
		if err != nil || port == 0 {
			return p, syntaxf("the port in %q is not from 1 to 65535", text)
		}
		p.Port = uint16(port)
	}
	if host == "" || host == "*" {
		return p, nil
	}
	if strings.Contains(host, "%") {
		return p, syntaxf("%q has a zone, which a rule cannot keep: choose the interface with --interface", host)
	}
	p.Prefix, err = Prefix(host)
	if p.Prefix.IsSingleIP() {
		addr := p.Prefix.Addr().Unmap()
		p.Prefix = netip.PrefixFrom(addr, addr.BitLen())
	}
	return p, err
}

// Prefix reads ADDR or ADDR/BITS.
func Prefix(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, syntaxf("%q is no address: want one like 10.0.0.1, 10.0.0.0/8 or [ff02::1]", text)
	}
	return prefix.Masked(), nil
}

// Matches reports whether an endpoint fits the pattern.
func (p Pattern) Matches(e netip.AddrPort) bool {
	return (p.Port == 0 || p.Port == e.Port()) && (!p.Prefix.IsValid() || p.Prefix.Contains(e.Addr()))
}
