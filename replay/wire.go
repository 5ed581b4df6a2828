package replay

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"

	"github.com/udpreplay/udpreplay/internal/route"
	"github.com/udpreplay/udpreplay/internal/send"
	"github.com/udpreplay/udpreplay/internal/send/socket"
	"github.com/udpreplay/udpreplay/internal/send/verbs"
	"github.com/udpreplay/udpreplay/internal/send/xdp"
	"github.com/udpreplay/udpreplay/internal/slab"
)

// A wire is the way out. It chooses the back end, as far as it can before
// loading, and the rest as the destinations turn up.
type wire struct {
	config *Config
	mode   Mode // what is in use: never ModePreferVerbs
	paths  *send.Paths
	// capturedDestinations is false if every packet goes to one destination.
	capturedDestinations bool
	// unasked says that they are captured only because a raw-packet QP can be had.
	// Such packets may leave by no other interface.
	unasked bool
	// redirected says that the paths were made for captured destinations, and now
	// all lead to the default.
	redirected bool
	opened     bool // the back end is fixed

	chosen     *route.Interface // by Config.Interface or Config.Bind
	interfaces map[int]*route.Interface
	routes     map[netip.Addr]route.Route

	// For frames.
	ports       []route.RDMAPort // those with raw-packet QPs
	port        *route.RDMAPort  // the one in use, from the first frame on
	egress      *route.Interface // that of the first frame
	sourcePort  int
	reservation io.Closer
	local       bool // some path leads to this host, and so needs sockets
}

var errLoopback = errors.New("the destination is this host's own (loopback), which frames cannot reach: choose another with --host")

func newWire(config *Config) (_ *wire, err error) {
	w := &wire{config: config, mode: config.Mode, paths: new(send.Paths),
		interfaces: map[int]*route.Interface{}, routes: map[netip.Addr]route.Route{}}
	asked := config.UseDestination || len(config.Map) > 0
	unsaid := !asked && !config.Destination.IsValid()
	w.capturedDestinations = asked || unsaid && w.mode == ModeRDMA
	if w.mode == ModeRDMA || w.mode == ModeFile {
		return w, nil
	}
	if w.chosen, err = route.Chosen(config.Interface, config.Bind); err != nil {
		return nil, err
	}
	switch w.mode {
	case ModeXDP:
		if unsaid {
			return nil, errors.New("AF_XDP cannot reach the default destination, which is loopback: pass --host or --use-destination")
		}
		return w, xdp.Probe()
	case ModePreferVerbs, ModeVerbs:
		w.mode, w.unasked, w.capturedDestinations = ModeVerbs, unsaid, asked || unsaid
		if w.ports, err = route.RawPorts(w.chosen); err != nil {
			if config.Destination.Addr().IsLoopback() {
				err = fmt.Errorf("%w; and a loopback destination always needs sockets", err)
			}
			return w, w.fallBack(err)
		}
	}
	return w, nil
}

// framed reports whether packets are stored with their headers.
func (w *wire) framed() bool { return w.mode != ModeSocket && w.mode != ModeFile }

func (w *wire) keepsSource() bool {
	return w.config.UseSource || w.mode == ModeRDMA || w.mode == ModeFile
}

func (w *wire) layout() slab.Layout {
	switch w.mode {
	case ModeVerbs, ModeRDMA:
		return verbs.Layout
	case ModeXDP:
		return xdp.Layout
	}
	return slab.Layout{}
}

// fallBack turns to sockets because frames cannot be sent, or else returns that
// as an error. What is already stored stays as it is.
func (w *wire) fallBack(reason error) error {
	switch {
	case w.config.Mode == ModeXDP:
		return fmt.Errorf("cannot use AF_XDP: %w", reason)
	case w.config.Mode != ModePreferVerbs || w.opened:
		return fmt.Errorf("cannot use verbs: %w", reason)
	case w.config.UseSource:
		return fmt.Errorf("cannot use verbs, and sockets cannot keep the captured source: %w", reason)
	case len(w.config.DestinationMAC) > 0 && !w.unasked:
		return fmt.Errorf("cannot use verbs, and sockets cannot choose the destination MAC: %w", reason)
	}
	w.mode = ModeSocket
	notice := fmt.Sprintf("falling back to kernel sockets: %v", reason)
	if w.unasked && !errors.Is(reason, errLoopback) {
		w.capturedDestinations, w.redirected = false, w.paths.Len() > 1
		notice += fmt.Sprintf("; packets go to the default, localhost:%d (--use-destination keeps the captured destinations)", defaultDestination.Port())
	}
	for path := range w.paths.All() {
		if path.Template, path.MTU, path.Pinned = nil, 0, w.pins(path.Dst.Addr()); !w.capturedDestinations && w.unasked {
			*path = send.Path{Dst: defaultDestination}
		}
	}
	w.config.Notify(notice)
	return w.close()
}

// pins reports whether the chosen interface overrules the route to dst. For a
// socket, a local address alone does so only where no route could decide.
func (w *wire) pins(dst netip.Addr) bool {
	return w.chosen != nil && !dst.IsLoopback() && (w.config.Interface != "" || w.framed() || !dst.IsGlobalUnicast())
}

// reserveSourcePort keeps the port that frames carry from other programs.
func (w *wire) reserveSourcePort() (err error) {
	if w.reservation == nil && !w.config.UseSource {
		w.sourcePort, w.reservation, err = socket.ReservePort(w.config.SourcePort)
	}
	return err
}

func (w *wire) threads() int { return cmp.Or(w.config.Threads, 1) }

func (w *wire) close() error {
	if w == nil || w.reservation == nil {
		return nil
	}
	reservation := w.reservation
	w.reservation = nil
	return reservation.Close()
}
