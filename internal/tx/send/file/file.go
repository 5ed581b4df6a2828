// Package file is the back end that sends nothing: it writes a capture of what
// would be sent.
package file

import (
	"context"
	"math"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/record"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// Layout lets clones share their bodies.
var Layout = slab.Layout{MinBody: 1024}

// Backend implements send.Backend, and is its own only sender. A packet has
// completed once it is in the file.
type Backend struct {
	// Now gives the time with which packets are recorded.
	Now func() time.Time

	name         string
	overwrite    bool
	writer       *record.Writer
	stopWatching func() bool // the last run's context
	paths        *send.Paths
	completed    send.Totals
	joined       [math.MaxUint16]byte // a payload that is stored in two pieces
	buffered     []uint16             // the sizes of the payloads that have not completed
}

// New touches no file yet, so that a run which is refused leaves an old one whole.
func New(name string, overwrite bool, paths *send.Paths) *Backend {
	return &Backend{name: name, overwrite: overwrite, paths: paths, stopWatching: func() bool { return false }}
}

// Create starts the capture, unless an earlier run has. It replaces a file only
// if overwrite is set. Once the context has ended, a pipe that stands still is an error.
func (b *Backend) Create(ctx context.Context) (err error) {
	if b.writer == nil {
		b.writer, err = record.Create(ctx, b.name, b.overwrite)
	}
	if err == nil {
		b.stopWatching()
		b.writer.SetPatience(0)
		b.stopWatching = context.AfterFunc(ctx, func() { b.writer.SetPatience(record.StopPatience) })
	}
	return err
}

// Attach implements send.Backend.
func (*Backend) Attach(*slab.Slab) error { return nil }

// Senders implements send.Backend.
func (b *Backend) Senders() []send.Sender { return []send.Sender{b} }

// Describe implements send.Backend.
func (b *Backend) Describe() string { return "the file " + b.name + ", with nothing sent" }

// Close implements send.Backend.
func (b *Backend) Close() error {
	if b.writer == nil {
		return nil
	}
	b.stopWatching()
	return b.writer.Close()
}

// Send implements send.Sender.
func (b *Backend) Send(batch []*slab.Packet) (int, error) {
	defer b.account()
	now := b.Now()
	for i, p := range batch {
		path := b.paths.At(p.Path)
		payload := p.Head()
		if p.BodySize > 0 {
			payload = p.AppendPayload(b.joined[:0])
		}
		if err := b.writer.Write(now, path.Src, path.Dst, payload); err != nil {
			return i, err
		}
		b.buffered = append(b.buffered, p.Size)
	}
	return len(batch), nil
}

// Poll implements send.Sender.
func (b *Backend) Poll() (bool, error) {
	defer b.account()
	return true, b.writer.Flush()
}

func (b *Backend) account() {
	written := min(int(b.writer.Count()-b.completed.Packets), len(b.buffered))
	if written == 0 {
		return
	}
	for _, size := range b.buffered[:written] {
		b.completed = b.completed.Plus(send.Totals{Packets: 1, Bytes: uint64(size)})
	}
	b.buffered = b.buffered[:copy(b.buffered, b.buffered[written:])]
}

// Completed implements send.Sender.
func (b *Backend) Completed() send.Totals { return b.completed }
