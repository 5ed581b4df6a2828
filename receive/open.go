package receive

import (
	"cmp"
	"fmt"
	"net/netip"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/rdma/rc"
	"github.com/udpreplay/udpreplay/internal/rx/recv"
	"github.com/udpreplay/udpreplay/internal/rx/recv/socket"
	"github.com/udpreplay/udpreplay/internal/rx/recv/verbs"
)

// An input is an open back end, with what is known about it.
type input struct {
	recv.Backend
	mode         Mode
	endpoints    []netip.AddrPort
	description  string
	dropsUnknown bool
	dropAdvice   string // for when it has dropped packets
}

// normalize gives the default for no endpoints, and IPv4 addresses for IPv4-mapped ones.
func normalize(endpoints []netip.AddrPort) (plain []netip.AddrPort) {
	if len(endpoints) == 0 {
		return []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:0")}
	}
	for _, e := range endpoints {
		plain = append(plain, endpoint.Unmap(e))
	}
	return plain
}

func openInput(c *Config) (input, error) {
	if c.Mode == ModeRDMA {
		return openReliable(c)
	}
	via, err := route.Chosen(c.Interface, netip.Addr{})
	if err != nil {
		return input{}, err
	}
	if c.Mode != ModeSocket {
		in, err := openRaw(c, via)
		if err == nil || c.Mode == ModeVerbs {
			return in, err
		}
		c.Notify(fmt.Sprintf("falling back to sockets: %v", err))
	}
	return openSockets(c, via)
}

func openRaw(c *Config, via *route.Interface) (input, error) {
	raw, err := verbs.OpenRaw(verbs.RawConfig{Endpoints: c.Endpoints, Interface: via, Depth: c.Depth,
		NoDirect: c.NoDirect, NoTimestamps: c.SoftwareClock, Notify: c.Notify})
	if err != nil {
		return input{}, err
	}
	return input{Backend: raw, mode: ModeVerbs, endpoints: raw.Endpoints(), dropsUnknown: raw.DropsUnknown(),
		description: fmt.Sprintf("listening on %s through %v, %s", endpoint.FormatList(raw.Endpoints()...), raw, units.Count(raw.Depth(), "slot")),
		dropAdvice:  "the drops are those of the whole RDMA port; a higher --depth rides out longer stalls",
	}, nil
}

func openSockets(c *Config, via *route.Interface) (input, error) {
	asked := cmp.Or(c.BufferSize, socket.DefaultBuffer)
	config := socket.Config{Endpoints: c.Endpoints, BufferSize: asked, GRO: c.GRO}
	if via != nil {
		config.Interface = via.Index
	}
	sockets, err := socket.Open(config)
	if err != nil {
		return input{}, err
	}
	granted := units.Size(int64(sockets.BufferSize()))
	in := input{Backend: sockets, mode: ModeSocket, endpoints: sockets.Endpoints()}
	in.description = fmt.Sprintf("listening on %s through sockets, with buffers of %s", endpoint.FormatList(in.endpoints...), granted)
	if sockets.BufferSize() < asked-1 { // the kernel stops one byte short of 1 GiB
		advice := fmt.Sprintf("a socket's buffer holds only %s, not %s: run `sysctl -w net.core.rmem_max=%d`", granted, units.Size(int64(asked)), asked)
		if c.BufferSize != 0 {
			c.Notify(advice)
		} else {
			in.dropAdvice = advice
		}
	}
	return in, nil
}

func openReliable(c *Config) (input, error) {
	listener, err := rc.ListenFrames(endpoint.FormatList(c.Endpoints...))
	if err != nil {
		return input{}, err
	}
	listener.Rejected = func(peer netip.AddrPort, reason error) { c.Log(fmt.Sprintf("turned away %v: %v", peer, reason)) }
	reliable := verbs.NewReliable(listener, c.Depth, !c.SoftwareClock, func(sender string) { c.Log("receiving from " + sender) })
	return input{Backend: reliable, mode: ModeRDMA, endpoints: []netip.AddrPort{listener.Addr()},
		description: fmt.Sprintf("waiting on %v for udpreplay --rdma", listener.Addr())}, nil
}
