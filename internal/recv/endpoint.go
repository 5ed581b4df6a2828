package recv

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// MaxEndpoints bounds the sockets or flow rules of one run.
const MaxEndpoints = 4096

// ErrEndpoint marks an endpoint that is written wrongly.
var ErrEndpoint = errors.New("want [HOST:]PORT, such as 7148, [::1]:7148 or 239.1.0.0+7:7148")

// ParseEndpoints reads [HOST[+MORE]:]PORT, where MORE counts the addresses that
// follow HOST. An endpoint with no host gets bind, and if that is the zero
// Addr stands for every address of both families. Repeats are left out.
func ParseEndpoints(ctx context.Context, texts []string, bind netip.Addr) ([]netip.AddrPort, error) {
	var endpoints []netip.AddrPort
	for _, text := range texts {
		first, more, err := parseRange(ctx, text, bind)
		for addr := first.Addr(); err == nil && more >= 0; addr, more = addr.Next(), more-1 {
			endpoint := netip.AddrPortFrom(addr, first.Port())
			switch {
			case addr.IsValid() != first.Addr().IsValid() || addr.IsMulticast() != first.Addr().IsMulticast():
				err = fmt.Errorf("the range runs out of addresses of its kind: %w", ErrEndpoint)
			case first.Port() != 0 && slices.Contains(endpoints, endpoint):
			case len(endpoints) == MaxEndpoints:
				err = fmt.Errorf("more than %d endpoints: %w", MaxEndpoints, ErrEndpoint)
			default:
				endpoints = append(endpoints, endpoint)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("endpoint %q: %w", text, err)
		}
	}
	return endpoints, nil
}

func parseRange(ctx context.Context, text string, bind netip.Addr) (first netip.AddrPort, more int, err error) {
	host, service := "", text
	if colon := strings.LastIndexByte(text, ':'); colon >= 0 {
		host, service = text[:colon], text[colon+1:]
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "udp", service)
	bracketed := strings.HasPrefix(host, "[")
	if err != nil || service == "" || strings.Contains(host, ":") && !bracketed {
		return first, 0, ErrEndpoint
	}
	host, count, ranged := strings.Cut(host, "+")
	if ranged {
		n, err := strconv.ParseUint(strings.TrimSuffix(count, "]"), 10, 16)
		if err != nil || host == "" {
			return first, 0, ErrEndpoint
		}
		more = int(n)
	}
	addr, err := netip.ParseAddr(strings.Trim(host, "[]"))
	switch {
	case host == "":
		addr = bind
	case err == nil:
	case bracketed || ranged || strings.Trim(host, "0123456789.") == "":
		return first, 0, ErrEndpoint
	default:
		addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if err != nil {
			return first, 0, err
		}
		// As in the sender, IPv4 wins.
		addr = addrs[max(0, slices.IndexFunc(addrs, func(a netip.Addr) bool { return a.Unmap().Is4() }))]
	}
	return netip.AddrPortFrom(addr.Unmap(), uint16(port)), more, nil
}

// FormatEndpoints writes endpoints as ParseEndpoints reads them.
func FormatEndpoints(endpoints []netip.AddrPort) []string {
	var texts []string
	for len(endpoints) > 0 {
		first, n := endpoints[0], 1
		for n < len(endpoints) && endpoints[n] == netip.AddrPortFrom(endpoints[n-1].Addr().Next(), first.Port()) {
			n++
		}
		endpoints = endpoints[n:]
		host := ""
		if first.Addr().IsValid() {
			host = first.Addr().String()
		}
		if first.Addr().Is6() {
			host = "[" + host + "]"
		}
		if n > 1 {
			host += "+" + strconv.Itoa(n-1)
		}
		texts = append(texts, fmt.Sprintf("%s:%d", host, first.Port()))
	}
	return texts
}
