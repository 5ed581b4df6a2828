package main

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/udpreplay/udpreplay/internal/rc"
	"github.com/udpreplay/udpreplay/internal/recv"
	"github.com/udpreplay/udpreplay/internal/recv/socket"
	"github.com/udpreplay/udpreplay/internal/recv/verbs"
	"github.com/udpreplay/udpreplay/internal/route"
	"github.com/udpreplay/udpreplay/internal/units"
)

// An intake is an open back end, with what is said about it.
type intake struct {
	recv.Source
	description string
	dropAdvice  string
}

func (f *recvFlags) open(ctx context.Context, out *console, endpoints []netip.AddrPort) (intake, error) {
	if f.rdma != "" {
		return f.openReliable(ctx, out)
	}
	via, err := route.Chosen(f.interfaceName, f.bind)
	if err != nil {
		return intake{}, err
	}
	if f.tryVerbs || f.mode == "ibv" {
		raw, err := verbs.OpenRaw(verbs.RawConfig{Endpoints: endpoints, Interface: via, Depth: f.depth,
			NoDirect: f.noDirect, NoTimestamps: f.softwareClock, Notify: func(notice string) { out.warnf("%s", notice) }})
		switch {
		case err == nil:
			return intake{
				raw, fmt.Sprintf("listening on %s through %v, %s", describeEndpoints(raw.Endpoints()), raw, units.Count(raw.Depth(), "slot")),
				"the drops are those of the whole RDMA port; a higher --depth rides out longer stalls",
			}, nil
		case f.mode == "ibv":
			return intake{}, err
		}
		out.warnf("falling back to sockets: %v", err)
	}
	return f.openSockets(out, endpoints, via)
}

func (f *recvFlags) openSockets(out *console, endpoints []netip.AddrPort, via *route.Interface) (intake, error) {
	asked := cmp.Or(f.bufferSize, socket.DefaultBuffer)
	config := socket.Config{Endpoints: endpoints, BufferSize: asked, GRO: f.gro}
	if via != nil {
		config.Interface = via.Index
	}
	sockets, err := socket.Open(config)
	if err != nil {
		return intake{}, err
	}
	granted := units.Size(int64(sockets.BufferSize()))
	in := intake{Source: sockets, description: fmt.Sprintf("listening on %s through sockets, with buffers of %s", describeEndpoints(sockets.Endpoints()), granted)}
	if sockets.BufferSize() < asked-1 { // the kernel stops one byte short of 1 GiB
		in.dropAdvice = fmt.Sprintf("a socket's buffer holds only %s, not %s: run `sysctl -w net.core.rmem_max=%d`", granted, units.Size(int64(asked)), asked)
		if f.bufferSize != 0 {
			out.warnf("%s", in.dropAdvice)
			in.dropAdvice = ""
		}
	}
	return in, nil
}

func (f *recvFlags) openReliable(ctx context.Context, out *console) (intake, error) {
	address, err := parseTCPAddress(ctx, "rdma", f.rdma, netip.Addr{})
	if err != nil {
		return intake{}, err
	}
	listener, err := rc.ListenFrames(address)
	if err != nil {
		return intake{}, err
	}
	listener.Rejected = func(peer netip.AddrPort, reason error) { out.noticef("turned away %v: %v", peer, reason) }
	source := verbs.NewReliable(listener, f.depth, !f.softwareClock, func(sender string) { out.noticef("receiving from %s", sender) })
	return intake{Source: source, description: fmt.Sprintf("waiting on %v for udpreplay --rdma", listener.Addr())}, nil
}

func describeEndpoints(endpoints []netip.AddrPort) string {
	return strings.Join(recv.FormatEndpoints(endpoints), " ")
}
