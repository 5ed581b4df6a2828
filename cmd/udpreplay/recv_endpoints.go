package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
)

// parseListened reads operands of the form [[SOURCE@]HOST:]PORT. A group that is also named
// without a source takes every sender.
func parseListened(ctx context.Context, operands []string, bind netip.Addr) ([]netip.AddrPort, map[netip.AddrPort][]netip.Addr, error) {
	var all, fromAny []string
	sources := map[netip.AddrPort][]netip.Addr{}
	for _, operand := range operands {
		sender, listened, specific := strings.Cut(operand, "@")
		if !specific {
			all, fromAny = append(all, operand), append(fromAny, operand)
			continue
		}
		source, err := netip.ParseAddr(strings.Trim(sender, "[]"))
		if err != nil {
			return nil, nil, usagef("endpoint %q: want the sender's address before the @, as in 192.0.2.1@232.1.0.0:7148", operand)
		}
		groups, err := parseEndpoints(ctx, []string{listened}, bind)
		if err != nil {
			return nil, nil, err
		}
		for _, group := range groups {
			sources[group] = append(sources[group], source)
		}
		all = append(all, listened)
	}
	if len(sources) > 0 {
		open, err := parseEndpoints(ctx, fromAny, bind)
		if err != nil {
			return nil, nil, err
		}
		for _, group := range open {
			delete(sources, group)
		}
	}
	endpoints, err := parseEndpoints(ctx, all, bind)
	return endpoints, sources, err
}

func parseEndpoints(ctx context.Context, texts []string, bind netip.Addr) ([]netip.AddrPort, error) {
	endpoints, err := endpoint.ParseList(ctx, texts, bind)
	if errors.As(err, new(endpoint.SyntaxError)) {
		return nil, usageError{err}
	}
	return endpoints, err
}

// parseTCPAddress reads [HOST:]PORT. A bare PORT is on host, and :PORT on every address.
func parseTCPAddress(ctx context.Context, flag, text string, host netip.Addr) (netip.AddrPort, error) {
	if strings.Contains(text, ":") {
		host = netip.Addr{}
	}
	endpoints, err := parseEndpoints(ctx, []string{text}, host)
	switch {
	case err != nil:
		return netip.AddrPort{}, fmt.Errorf("--%s: %w", flag, err)
	case len(endpoints) > 1:
		return netip.AddrPort{}, usagef("--%s takes one address", flag)
	}
	return endpoints[0], nil
}
