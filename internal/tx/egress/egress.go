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
	"errors"
	"fmt"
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

// A Decision says which back end carries the packets.
type Decision struct {
	Mode Mode // never PreferVerbs
	// Fallback says why sockets take the place of frames. It is nil if they do not.
	Fallback error
	// ToDefault says that sockets send everything to DefaultDestination, where frames
	// would have kept the captured destinations.
	ToDefault bool
}

// Notice tells the user of a fallback.
func (d Decision) Notice() string {
	notice := fmt.Sprintf("falling back to kernel sockets: %v", d.Fallback)
	if d.ToDefault {
		notice += fmt.Sprintf("; packets go to the default, localhost:%d (--use-destination keeps the captured destinations)",
			DefaultDestination.Port())
	}
	return notice
}

// An Obstacle is a reason why frames cannot be sent, where sockets might work.
type Obstacle struct{ Reason error }

func (o Obstacle) Error() string { return o.Reason.Error() }
func (o Obstacle) Unwrap() error { return o.Reason }

var errLoopback = errors.New("the destination is this host's own (loopback), which frames cannot reach: choose another with --host")

// noDestination reports whether the user has said nothing about where packets go.
func (o *Options) noDestination() bool {
	return !o.Destination.IsValid() && !o.UseDestination && len(o.Map) == 0
}

// FallBack decides what happens when frames cannot be sent for that reason: sockets,
// or an error.
func (o *Options) FallBack(reason error) (Decision, error) {
	switch {
	case o.Mode != PreferVerbs:
		return Decision{}, o.noFrames(reason)
	case o.UseSource:
		return Decision{}, fmt.Errorf("cannot use verbs (with --mode socket, sockets keep the captured source): %w", reason)
	case len(o.DestinationMAC) > 0:
		return Decision{}, fmt.Errorf("cannot use verbs, and sockets cannot choose the destination MAC: %w", reason)
	}
	return Decision{Mode: Sockets, Fallback: reason, ToDefault: o.noDestination() && !errors.Is(reason, errLoopback)}, nil
}

func (o *Options) noFrames(reason error) error {
	if o.Mode == XDP {
		return fmt.Errorf("cannot use AF_XDP: %w", reason)
	}
	return fmt.Errorf("cannot use verbs: %w", reason)
}
