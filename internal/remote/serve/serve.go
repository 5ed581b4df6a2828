// Package serve answers copy and ping, for a bounded number of peers at once.
package serve

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/rdma/rc"
	"github.com/udpreplay/udpreplay/internal/remote/ping"
	"github.com/udpreplay/udpreplay/internal/remote/stage"
)

const (
	// seatPatience lets a peer that has just left make room for one that follows at once.
	seatPatience = time.Second
	// A seat's share of the pool holds a copy's buffers. Only large probes need the spare.
	poolShare, poolSpare = 4 << 20, 64 << 20
)

// A Server's callbacks must all be set. They are called from several goroutines.
type Server struct {
	Root     *os.Root // nil to answer only pings
	Mode     rc.Mode
	TOS      uint8
	MaxPeers int
	Patience time.Duration // how long a peer may be silent

	Connected func(peer netip.AddrPort, service rc.Service, conn *rc.Conn)
	Stored    func(peer netip.AddrPort, file stage.File)
	Failed    func(peer netip.AddrPort, err error)
}

// Run serves until ctx ends, and returns once every peer's resources are free.
func (s *Server) Run(ctx context.Context, listener *rc.Listener) {
	seats := make(chan struct{}, s.MaxPeers)
	pool := &rc.Pool{Share: poolShare, Spare: poolSpare}
	listener.Rejected = s.Failed
	listener.Serve(ctx, func(request rc.Request) {
		var err error
		select {
		case seats <- struct{}{}:
			err = s.serve(ctx, request, pool)
			<-seats
		case <-time.After(seatPatience):
			err = fmt.Errorf("the server is busy with %s (try later, or raise --max-peers)", units.Count(s.MaxPeers, "peer"))
			request.Refuse(err)
		}
		if err != nil && ctx.Err() == nil {
			s.Failed(request.Peer(), err)
		}
	})
}

func (s *Server) serve(ctx context.Context, request rc.Request, pool *rc.Pool) error {
	peer, service := request.Peer(), request.Service()
	options := rc.Options{Mode: s.Mode, TOS: s.TOS, Largest: request.Largest(), Timestamps: true, Pool: pool}
	if service == rc.Copy {
		options = rc.Options{Mode: s.Mode, TOS: s.TOS, Largest: stage.LargestReply, Pool: pool}
		if err := s.mayStore(request); err != nil {
			request.Refuse(err)
			return err
		}
	}
	conn, err := request.Accept(ctx, options)
	if err != nil {
		return err
	}
	defer conn.Close()
	s.Connected(peer, service, conn)
	if service == rc.Ping {
		return ping.Answer(conn, s.Patience)
	}
	return stage.Receiver{
		Root: s.Root, Patience: s.Patience,
		Stored: func(file stage.File) { s.Stored(peer, file) },
		Failed: func(err error) { s.Failed(peer, err) },
	}.Serve(conn)
}

func (s *Server) mayStore(request rc.Request) error {
	switch {
	case s.Root == nil:
		return errors.New("the server answers only pings (start it with --root)")
	case request.ProvedToken():
		return nil
	}
	return checkOwnUser(request.Peer(), request.Local())
}
