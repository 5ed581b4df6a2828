package replay

import (
	"context"
	"errors"
	"fmt"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/frame"
	"github.com/udpreplay/udpreplay/internal/rc"
	"github.com/udpreplay/udpreplay/internal/send"
	"github.com/udpreplay/udpreplay/internal/send/file"
	"github.com/udpreplay/udpreplay/internal/send/socket"
	"github.com/udpreplay/udpreplay/internal/send/verbs"
	"github.com/udpreplay/udpreplay/internal/send/xdp"
	"github.com/udpreplay/udpreplay/internal/slab"
)

// A cargo is what loading left for a back end to send.
type cargo struct {
	store        *slab.Store
	largestFrame int
	refilled     bool // the source is streamed
	unread       bool // and not scanned, so paths and sizes may still turn up
}

// open opens the back end, with every slab attached.
func (w *wire) open(ctx context.Context, c cargo) (send.Backend, error) {
	defer func() { w.opened = true }()
	if w.mode == ModeFile {
		return file.New(w.config.File, w.config.Overwrite, w.paths), nil
	}
	if w.framed() {
		backend, err := w.openFrames(ctx, c)
		if err == nil || w.mode == ModeRDMA {
			return backend, err
		}
		if err := w.fallBack(err); err != nil {
			return nil, err
		}
	}
	w.findNeighbours(ctx)
	return w.openSockets(c, w.config.SourcePort, w.shaped())
}

func (w *wire) openFrames(ctx context.Context, c cargo) (backend send.Backend, err error) {
	options := verbs.Options{Depth: w.config.Depth, Batch: w.config.Batch, Threads: w.threads(), Refilled: c.refilled,
		NoDirect: w.config.NoDirect, Notify: w.config.Notify, TOS: uint8(w.config.TOS)}
	switch {
	case w.mode == ModeRDMA:
		if c.unread {
			c.largestFrame = rc.LargestFrame
		}
		backend, err = verbs.OpenReliable(ctx, w.config.Peer, c.largestFrame, options)
	case w.egress == nil:
		return nil, errLoopback
	case w.mode == ModeXDP:
		backend, err = w.openXDP(c)
	case w.port.State != ibv.PortActive:
		return nil, fmt.Errorf("%s is %v: check its cable and `ip link`", w.port, w.port.State)
	default:
		backend, err = verbs.OpenRaw(w.port, options)
	}
	if err != nil {
		return nil, err
	}
	for _, s := range c.store.Slabs() {
		if err == nil {
			err = backend.Attach(s)
		}
	}
	if err == nil && (w.local || c.unread && w.capturedDestinations && w.config.Mode == ModePreferVerbs) {
		var sockets send.Backend
		if sockets, err = w.openSockets(c, 0, false); err == nil { // the frames hold the source port
			backend = send.Mixed{Frames: backend, Sockets: sockets}
		}
	}
	if err != nil {
		abandon(backend)
		return nil, errors.Join(err, backend.Close())
	}
	return backend, nil
}

// abandon keeps a receiver from taking a failed run for a finished one.
func abandon(backend send.Backend) {
	if queues, ok := backend.(*verbs.Backend); ok {
		queues.Abandon()
	}
}

func (w *wire) openXDP(c cargo) (send.Backend, error) {
	base, err := w.interfaceAt(w.egress.Base) // frames carry their own VLAN tags
	if err != nil {
		return nil, err
	}
	memory := c.store.Memory()
	if last := c.store.Slabs()[len(c.store.Slabs())-1]; !c.refilled {
		memory = memory[:len(memory)-len(last.Memory())+len(last.Frames())]
	}
	if c.unread {
		c.largestFrame = base.MTU + frame.EthernetHeader + len(w.egress.Tags)*frame.TagHeader
	}
	return xdp.Open(xdp.Options{Interface: base, Memory: memory, LargestFrame: c.largestFrame, Threads: w.threads()})
}

func (w *wire) openSockets(c cargo, sourcePort int, shaped bool) (send.Backend, error) {
	config := w.config
	return socket.Open(socket.Options{
		Paths: w.paths, Growing: c.unread, Threads: w.threads(),
		Interface: w.chosen, Bind: config.Bind, SourcePort: sourcePort, TTL: config.TTL, TOS: config.TOS,
		BufferSize: config.BufferSize, NoGSO: config.NoGSO, Shaped: shaped, LinkBitsPerSecond: w.slowestLink(), Notify: config.Notify,
	})
}
