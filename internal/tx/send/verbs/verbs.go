// Package verbs sends prebuilt frames through queue pairs. A raw-packet QP puts
// them on the wire; a reliable one carries each as a message. Only making the
// QP differs between the two.
package verbs

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/rdma/mlx5"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// The queue's shape unless Options say otherwise.
const (
	DefaultDepth = 256
	DefaultBatch = 16
)

// opaqueBytes keep each frame's part of its work request beside its index entry: the
// address, length and key, in the form that the queue copies.
const opaqueBytes = int(max(unsafe.Sizeof(buffer{}), unsafe.Sizeof(mlx5.Segment{})))

// The layouts for each kind of QP. A raw one gathers a body as a second buffer.
var (
	RawLayout      = slab.Layout{Opaque: opaqueBytes, MinFrame: frame.MinLength, MinBody: 1024}
	ReliableLayout = slab.Layout{Opaque: opaqueBytes, MinFrame: frame.MinLength}
)

// Options configure the queues.
type Options struct {
	Depth    int // frames in flight; clamped to the device
	Batch    int // frames in a chain; clamped to the depth
	Threads  int
	NoDirect bool // post and poll through libibverbs, whatever the card
	Bodies   bool // some packets may have one
	// KeepGoing leaves a port that goes down to the caller, who watches its interface.
	KeepGoing bool
	Notify    func(string)
	TOS       uint8 // of a reliable QP's own packets
}

// Backend implements send.Backend.
type Backend struct {
	options     Options
	description string
	direct      *mlx5.Format // nil on the library path
	pd          *ibv.PD
	regions     map[*slab.Slab]*ibv.MR
	senders     []*sender
	// check returns what ends a run although no completion has failed.
	check func() error
	// The first failure that check gave: an event reaches only one thread.
	mu      sync.Mutex
	failure error
	// stop ends the QPs, and release frees all else once the regions are gone.
	stop, release     func() error
	abandoned, closed bool
}

func newBackend(options Options, depthLimit int) *Backend {
	options.Depth = min(cmp.Or(options.Depth, DefaultDepth), depthLimit)
	options.Batch = min(cmp.Or(options.Batch, DefaultBatch), options.Depth)
	return &Backend{options: options, regions: map[*slab.Slab]*ibv.MR{}}
}

// OpenRaw makes a raw-packet QP on the port for each thread.
func OpenRaw(port *route.RDMAPort, options Options) (_ *Backend, err error) {
	b, notice := newBackend(options, min(port.MaxQueueDepth, port.MaxCQDepth-1)), ""
	if !options.NoDirect {
		b.direct, notice = mlx5.Choose(port.Device, port.Number)
	}
	if b.direct != nil && options.Bodies && !b.direct.Gathers() {
		b.direct = nil
	}
	device, err := ibv.Open(port.Device)
	if err != nil {
		return nil, err
	}
	b.description = "a raw-packet QP on " + port.String()
	b.check = func() error { return checkPort(device, port, options.KeepGoing) }
	b.stop = func() (err error) {
		for _, s := range b.senders {
			err = errors.Join(err, s.qp.Close(), s.cq.Close())
		}
		return err
	}
	b.release = func() error { return errors.Join(b.pd.Close(), device.Close()) }
	defer func() {
		if err != nil {
			_ = b.Close() // the first error is the one to tell
		}
	}()
	if b.pd, err = device.NewPD(); err != nil {
		return nil, err
	}
	for range options.Threads {
		s := b.addSender()
		s.limits = port.Attributes
		// One more for the receive queue, which is never used but cannot be empty.
		if s.cq, err = device.NewCQ(ibv.CQConfig{Depth: b.options.Depth + 1}); err != nil {
			return nil, err
		}
		config := ibv.QPConfig{Port: port.Number, SendCQ: s.cq, SendDepth: b.options.Depth, Gathers: options.Bodies}
		if s.qp, err = b.pd.NewRawQP(config); err != nil {
			return nil, err
		}
		if err := s.openQueue(); err != nil {
			return nil, err
		}
	}
	if notice != "" {
		options.Notify(notice)
	}
	return b, nil
}

var errPortDown = errors.New("went down: check its cable and `ip link`")

// checkPort reads the device's events, which takes a system call.
func checkPort(device *ibv.Device, port *route.RDMAPort, keepGoing bool) error {
	for {
		switch event, ok, err := device.NextEvent(); {
		case !ok || err != nil:
			return err
		case event.Type == ibv.EventPortDown && event.Port == port.Number && !keepGoing:
			return fmt.Errorf("%s %w", port, errPortDown)
		case event.Fatal():
			return fmt.Errorf("%s has stopped: %v (see dmesg)", port, event)
		}
	}
}

func (b *Backend) health() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failure == nil {
		b.failure = b.check()
	}
	return b.failure
}

// Attach implements send.Backend. It registers the slab the first time, and
// builds each frame's part of its work request.
func (b *Backend) Attach(s *slab.Slab) error {
	memory := s.Frames()
	if s.Refilled {
		memory = s.Memory()
	}
	if len(memory) == 0 {
		return nil
	}
	region := b.regions[s]
	if region == nil {
		var err error
		if region, err = b.pd.Register(memory, ibv.ReadOnly); err != nil {
			return err
		}
		b.regions[s] = region
	}
	for i := range s.Len() {
		switch p := s.At(i); {
		case p.Headers == 0: // it is for this host, and goes through a socket
		case b.direct != nil:
			b.direct.Prepare(p, region.Key())
		default:
			prepareBuffer(p, region.Key())
		}
	}
	return nil
}

// Senders implements send.Backend.
func (b *Backend) Senders() []send.Sender {
	senders := make([]send.Sender, len(b.senders))
	for i, s := range b.senders {
		senders[i] = s
	}
	return senders
}

// Describe implements send.Backend.
func (b *Backend) Describe() string {
	return fmt.Sprintf("%s with %s, depth %d, batch %d", b.description, b.PathName(), b.options.Depth, b.options.Batch)
}

// PathName says how the queues are driven.
func (b *Backend) PathName() string { return mlx5.PathName(b.direct) }

// Close implements send.Backend.
func (b *Backend) Close() error {
	if b.closed {
		return nil
	}
	b.closed = true
	err := b.stop()
	for _, s := range b.senders {
		if s.queue != nil {
			err = errors.Join(err, s.queue.close())
		}
	}
	for _, region := range b.regions {
		err = errors.Join(err, region.Close())
	}
	return errors.Join(err, b.release())
}
