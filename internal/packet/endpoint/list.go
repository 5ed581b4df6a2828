package endpoint

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// MaxList bounds a list, and so the sockets or flow rules of one receiver.
const MaxList = 4096

var errList = syntaxf("want [HOST:]PORT, such as 7148, [::1]:7148 or 239.1.0.0+7:7148")

// ParseList reads texts of the form [HOST[+MORE]:]PORT, where MORE counts the addresses
// that follow HOST. An endpoint with no host gets bind, and if that is the zero Addr
// stands for every address of both families. Repeats are left out.
func ParseList(ctx context.Context, texts []string, bind netip.Addr) ([]netip.AddrPort, error) {
	var endpoints []netip.AddrPort
	for _, text := range texts {
		first, more, err := parseRange(ctx, text, bind)
		for addr := first.Addr(); err == nil && more >= 0; addr, more = addr.Next(), more-1 {
			endpoint := netip.AddrPortFrom(addr, first.Port())
			switch {
			case addr.IsValid() != first.Addr().IsValid() || addr.IsMulticast() != first.Addr().IsMulticast():
				err = fmt.Errorf("the range runs out of addresses of its kind: %w", errList)
			case first.Port() != 0 && slices.Contains(endpoints, endpoint):
			case len(endpoints) == MaxList:
				err = fmt.Errorf("more than %d endpoints: %w", MaxList, errList)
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

// ParseAddresses reads ADDR[+MORE][:PORT], and gives port 0 where there is none. It looks up no names.
func ParseAddresses(text string) ([]netip.AddrPort, error) {
	host, port, hasPort := Split(text)
	first, more, _ := strings.Cut(host, "+")
	if !hasPort {
		port = "0"
	}
	addr, addrErr := netip.ParseAddr(first)
	number, err := strconv.ParseUint(port, 10, 16)
	if addrErr != nil || addr.IsUnspecified() || err != nil || hasPort && number == 0 || strings.HasSuffix(host, "+") {
		return nil, syntaxf("%q is no range of addresses: want one like 239.9.0.0+15 or 239.9.0.0+15:7148", text)
	}
	return ParseList(context.Background(), []string{fmt.Sprintf("[%s]+%s:%s", first, cmp.Or(more, "0"), port)}, netip.Addr{})
}

func parseRange(ctx context.Context, text string, bind netip.Addr) (first netip.AddrPort, more int, err error) {
	host, service, hasPort := Split(text)
	if !hasPort {
		host, service = "", text
	}
	port, err := Port(ctx, service)
	if err != nil {
		return first, 0, errList
	}
	addr := bind
	host, count, ranged := strings.Cut(host, "+")
	if ranged {
		n, err := strconv.ParseUint(count, 10, 16)
		if err != nil {
			return first, 0, errList
		}
		more = int(n)
	}
	if ranged || strings.HasPrefix(text, "[") {
		if addr, err = netip.ParseAddr(host); err != nil {
			return first, 0, errList
		}
	} else if host != "" {
		addr, err = Host(ctx, host)
	}
	return netip.AddrPortFrom(addr.Unmap(), port), more, err
}

// Add returns the address so many after addr. It wraps within the last 32 bits.
func Add(addr netip.Addr, n uint64) netip.Addr {
	bytes := addr.As16()
	binary.BigEndian.PutUint32(bytes[12:], binary.BigEndian.Uint32(bytes[12:])+uint32(n))
	if addr.Is4() {
		return netip.AddrFrom4([4]byte(bytes[12:]))
	}
	return netip.AddrFrom16(bytes)
}

// Unmap turns an IPv4-mapped address, as package net gives them, into the IPv4 address.
func Unmap(e netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(e.Addr().Unmap(), e.Port()) }

// FormatList writes endpoints as ParseList reads them, with spaces between.
func FormatList(endpoints ...netip.AddrPort) string {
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
	return strings.Join(texts, " ")
}
