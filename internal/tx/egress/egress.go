// Package egress decides how packets leave: by which back end, along which route
// and with which headers. It does so in three steps.
//
//  1. NewRouter makes the first Decision, from the options and the host's devices.
//  2. Router.Route finds the way for each flow, as the source is read.
//  3. Router.Open makes the final Decision, and opens its back end.
//
// During each run, a Watch finds the losses that no back end reports.
//
// Where frames turn out to be impossible, Options.FallBack says what happens instead.
package egress

import (
	"context"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/tx/send/socket"
	"github.com/udpreplay/udpreplay/internal/tx/send/xdp"
)

// A Mode names a back end. Package replay publishes these values.
type Mode int

// The modes.
const (
	Sockets Mode = iota
	PreferVerbs
	Verbs
	XDP
	RDMA
	File
)

// DefaultDestination receives what is given no other.
var DefaultDestination = netip.MustParseAddrPort("127.0.0.1:8888")

// Options are the fields of a replay.Config that concern the way out, with their
// defaults filled in.
type Options struct {
	Mode       Mode
	Peer, File string
	Overwrite  bool

	Destination    netip.AddrPort
	UseDestination bool
	Map            []Rule

	Interface            string
	Bind                 netip.Addr
	SourcePort, TTL, TOS int
	UseSource            bool
	SourceMap            []Rule
	DestinationMAC       net.HardwareAddr

	BufferSize, Depth, Batch, Threads             int
	NoGSO, NoSplice, NoDirect, KeepGoing, Regroup bool

	Notify func(string)
}

// A Host answers questions about the network. Tests have their own.
type Host struct {
	Chosen      func(name string, local netip.Addr) (*route.Interface, error)
	ByName      func(name string) (*route.Interface, error)
	ByIndex     func(index int) (*route.Interface, error)
	Lookup      func(dst netip.Addr, via *route.Interface, src netip.Addr) (route.Route, error)
	Neighbours  func(ctx context.Context, patience time.Duration, hops ...route.Hop) (map[route.Hop][6]byte, error)
	RawPorts    func(via *route.Interface) ([]route.RDMAPort, error)
	Carries     func(*route.RDMAPort, *route.Interface) bool
	ProbeXDP    func() error
	ReservePort func(port int) (int, io.Closer, error)
}

// ThisHost asks the kernel.
var ThisHost = Host{route.Chosen, route.ByName, route.ByIndex, route.Lookup, route.Neighbours,
	route.RawPorts, (*route.RDMAPort).Carries, xdp.Probe, socket.ReservePort}
