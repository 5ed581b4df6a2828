package receive

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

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
	interfaces   *socket.InterfaceWatch // nil unless it is sockets
	dropAdvice   string                 // for when it has dropped packets
}

// listening lists the bound endpoints, as the command takes them.
func (c *Config) listening(bound []netip.AddrPort) string {
	var texts []string
	for i := 0; i < len(bound); {
		end := i + 1
		sources := c.GroupSources[c.Endpoints[i]]
		for end < len(bound) && slices.Equal(c.GroupSources[c.Endpoints[end]], sources) {
			end++
		}
		list := endpoint.FormatList(bound[i:end]...)
		for _, source := range sources {
			for text := range strings.FieldsSeq(list) {
				texts = append(texts, source.String()+"@"+text)
			}
		}
		if len(sources) == 0 {
			texts = append(texts, list)
		}
		i = end
	}
	return "listening on " + strings.Join(texts, " ")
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
	raw, err := verbs.OpenRaw(verbs.RawConfig{Endpoints: c.Endpoints, Sources: c.GroupSources, Interface: via, Depth: c.Depth,
		NoDirect: c.NoDirect, NoTimestamps: c.SoftwareClock, Notify: c.Notify})
	if err != nil {
		return input{}, err
	}
	return input{Backend: raw, mode: ModeVerbs, endpoints: raw.Endpoints(), dropsUnknown: raw.DropsUnknown(),
		description: fmt.Sprintf("%s through %v, %s", c.listening(raw.Endpoints()), raw, units.Count(raw.Depth(), "slot")),
		dropAdvice:  "the drops are those of the whole RDMA port; a higher --depth rides out longer stalls",
	}, nil
}

func openSockets(c *Config, via *route.Interface) (input, error) {
	asked := min(cmp.Or(c.BufferSize, socket.DefaultBuffer), socket.LargestBuffer)
	config := socket.Config{Endpoints: c.Endpoints, Sources: c.GroupSources, BufferSize: asked, GRO: c.GRO}
	if via != nil {
		config.Interface = via.Index
	}
	sockets, err := socket.Open(config)
	if err != nil {
		return input{}, err
	}
	granted := units.Size(int64(sockets.BufferSize()))
	in := input{Backend: sockets, mode: ModeSocket, endpoints: sockets.Endpoints(), interfaces: socket.WatchInterfaces(c.Endpoints, via)}
	in.description = fmt.Sprintf("%s through sockets, with buffers of %s", c.listening(in.endpoints), granted)
	if sockets.BufferSize() < asked-1 { // the kernel stops one byte short of 1 GiB
		advice := fmt.Sprintf("a socket's buffer holds only %s, not %s: run `sysctl -w net.core.rmem_max=%d`",
			granted, units.Size(int64(asked)), asked)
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
