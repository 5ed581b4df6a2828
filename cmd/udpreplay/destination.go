package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/replay"
)

func (s *senderFlags) resolveDestinations(ctx context.Context) (err error) {
	c := &s.config
	for _, rule := range s.maps {
		mapping, err := parseMapping(ctx, rule)
		if err != nil {
			return err
		}
		c.Map = append(c.Map, mapping)
	}
	if !s.flags.given("host", "port") {
		return nil
	}
	if host, port, hasPort := endpoint.Split(s.host); hasPort {
		if s.flags.given("port") {
			return usagef("--host names a port, so leave out --port")
		}
		s.host, s.port = host, port
	}
	port, err := endpoint.Port(ctx, s.port)
	if err != nil || port == 0 {
		return usagef("--port takes a number from 1 to 65535 or a service name, not %q", s.port)
	}
	if strings.Contains(s.host, "+") {
		return s.resolveHostRange(port)
	}
	addr, err := resolveHost(ctx, s.host)
	c.Destination = netip.AddrPortFrom(addr, port)
	return err
}

// resolveHostRange reads a --host of the form ADDR+MORE.
func (s *senderFlags) resolveHostRange(port uint16) (err error) {
	if s.hosts, err = endpoint.ParseAddresses(s.host); err != nil {
		return usagef("--host: %w", err)
	}
	for i, host := range s.hosts {
		s.hosts[i] = netip.AddrPortFrom(host.Addr(), port)
	}
	s.config.Destination = s.hosts[0]
	return nil
}

// parseMapping is replay.ParseMapping for a rule whose TO may be a host's name.
func parseMapping(ctx context.Context, rule string) (replay.Mapping, error) {
	mapping, err := replay.ParseMapping(rule)
	from, to, _ := strings.Cut(rule, "=")
	name, port, hasPort := endpoint.Split(to)
	// The name is looked up only if the rule would be valid with an address in its place.
	with := func(addr netip.Addr) (replay.Mapping, error) {
		if hasPort {
			return replay.ParseMapping(fmt.Sprintf("%s=[%s]:%s", from, addr, port))
		}
		return replay.ParseMapping(fmt.Sprintf("%s=%s", from, addr))
	}
	if err == nil {
		return mapping, nil
	}
	isName := strings.ContainsFunc(name, unicode.IsLetter) && !strings.ContainsAny(to, "[/") && !strings.Contains(name, ":")
	if _, otherErr := with(netip.IPv6Loopback()); otherErr != nil || !isName {
		return mapping, usagef("--map %s: %w", rule, err)
	}
	addr, err := resolveHost(ctx, name)
	if err != nil {
		return mapping, err
	}
	return with(addr)
}

// resolveHost finds a destination's address.
func resolveHost(ctx context.Context, host string) (netip.Addr, error) {
	addr, err := endpoint.Host(ctx, host)
	switch {
	case errors.As(err, new(endpoint.SyntaxError)):
		return addr, usageError{err}
	case err != nil:
		return addr, fmt.Errorf("find the destination: %w", err)
	case addr == netip.IPv4Unspecified(): // the kernel takes it for this host
		return netip.AddrFrom4([4]byte{127, 0, 0, 1}), nil
	case addr == netip.IPv6Unspecified():
		return netip.IPv6Loopback(), nil
	}
	return addr, nil
}
