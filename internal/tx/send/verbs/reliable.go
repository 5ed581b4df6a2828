package verbs

import (
	"cmp"
	"context"
	"errors"

	"github.com/udpreplay/udpreplay/internal/rdma/rc"
)

// OpenReliable connects to the receiver at HOST:PORT, for frames of up to
// largest bytes. It has one sender.
func OpenReliable(ctx context.Context, address string, largest int, options Options) (*Backend, error) {
	conn, err := rc.OpenSender(address)
	if err != nil {
		return nil, err
	}
	conn.TOS = options.TOS
	if err := conn.Connect(ctx, cmp.Or(options.Depth, DefaultDepth), largest); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	b := newBackend(options, conn.Depth)
	s := b.addSender()
	b.pd, s.qp, s.cq = conn.PD, conn.QP, conn.CQ
	b.description = "an RC QP from " + conn.String() + " to " + address
	b.check = func() error {
		if s.inFlight() == 0 {
			return nil // a receiver may leave once it has every frame
		}
		return conn.Gone()
	}
	b.stop = func() (err error) {
		// After a failure the receiver must see a dead sender, not a finished one.
		if s.inFlight() == 0 && !s.failed && !b.abandoned {
			err = conn.Finish(s.completed.Packets)
		}
		return errors.Join(err, conn.QP.Close())
	}
	b.release = conn.Close
	if err := s.openQueue(); err != nil {
		b.Abandon()
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// Abandon says that the run failed elsewhere, so that Close does not tell a
// receiver that it has finished.
func (b *Backend) Abandon() { b.abandoned = true }
