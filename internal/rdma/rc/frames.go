package rc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/udpreplay/udpreplay/ibv"
)

const (
	// framesSilence is how long the other host may be silent in a replay.
	framesSilence = 5 * time.Second
	// lingerTime lets a sender finish whose last frame the receiver has just taken.
	lingerTime = time.Second
	// dyingTime is how long after its buffers a dying peer may keep its TCP connection.
	dyingTime = time.Second
)

// A watch reads the TCP connection beside a queue pair, to learn how it ends.
type watch struct {
	tcp  *net.TCPConn
	done chan struct{} // closed once err is set
	err  error
}

// startWatch reads one end-of-run record into end. The watch's err is nil if it came.
func startWatch(tcp *net.TCPConn, end *endOfRun) *watch {
	w := &watch{tcp: tcp, done: make(chan struct{})}
	go func() {
		defer close(w.done)
		w.err = plainly(readRecord(tcp, kindEnd, end))
	}()
	return w
}

// over costs a few nanoseconds while the connection lasts.
func (w *watch) over() bool {
	select {
	case <-w.done:
		return true
	default:
		return false
	}
}

// gone is for an end that expects no record.
func (w *watch) gone() error {
	switch {
	case !w.over():
		return nil
	case w.err == nil:
		return errForeign
	}
	return w.err
}

// explain says that the peer has gone if that is why a completion failed. A dying
// process may lose its buffers first, and its queue pair then refuses what comes.
func (w *watch) explain(failed error) error {
	select {
	case <-w.done:
		if errors.Is(w.err, ErrPeerGone) {
			return fmt.Errorf("%w (%w)", ErrPeerGone, failed)
		}
	case <-time.After(dyingTime):
	}
	return failed
}

func (w *watch) close() {
	if w != nil {
		_ = w.tcp.Close()
		<-w.done
	}
}

// A Sender is the end of a replay that sends each frame as one message.
type Sender struct {
	Queue
	address *net.TCPAddr
	watch   *watch
}

// OpenSender opens the Device and PD that lead to the receiver at HOST:PORT. It
// does not contact it, so frames can be loaded and registered before Connect.
func OpenSender(address string) (*Sender, error) {
	remote, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, err
	}
	// Connecting a UDP socket sends nothing, and tells the local address.
	probe, err := net.DialUDP("udp", nil, (*net.UDPAddr)(remote))
	if err != nil {
		return nil, err
	}
	defer probe.Close()
	s := &Sender{address: remote}
	if err := s.open(endOf((*net.TCPAddr)(probe.LocalAddr().(*net.UDPAddr))).Addr()); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Connect makes CQ and QP for depth frames in flight, of up to largest bytes
// each, and returns once the receiver is ready. If the largest is not known,
// give LargestFrame. The context bounds only this call. Call Close in any case.
func (s *Sender) Connect(ctx context.Context, depth, largest int) error {
	if err := s.meet(ctx, depth, largest); err != nil {
		return fmt.Errorf("connect to %v: %w", s.address, err)
	}
	return nil
}

func (s *Sender) meet(ctx context.Context, depth, largest int) error {
	s.grant(depth, placesPerSend)
	if err := s.create(ibv.CQConfig{}, ibv.QPConfig{SendDepth: s.Depth, RecvDepth: 1}); err != nil {
		return err
	}
	h, err := dial(ctx, s.address.String(), frames, nil)
	if err != nil {
		return err
	}
	answer, err := h.propose(ctx, terms{overVerbs, uint32(s.Depth), uint32(max(largest, 1)), s.endpoint()})
	if err == nil {
		err = errors.Join(s.connect(answer.Endpoint, h.remote()), watchHost(h.tcp, framesSilence))
	}
	if err != nil {
		h.refuse(err)
		return err
	}
	s.watch = startWatch(h.tcp, new(endOfRun))
	return nil
}

// Gone returns nil while the receiver is there. It does not wait, allocate or
// call the kernel. A receiver may leave right after the last frame, so poll
// once more before taking its leaving as a failure.
func (s *Sender) Gone() error {
	if err := s.watch.gone(); err != nil {
		return fmt.Errorf("send to %v: %w", s.address, err)
	}
	return nil
}

// Finish tells the receiver that the run is over, once all its sends have
// completed. A receiver that has gone by then has missed nothing.
func (s *Sender) Finish(packets uint64) error {
	if err := plainly(writeRecord(s.watch.tcp, kindEnd, &endOfRun{packets})); !errors.Is(err, ErrPeerGone) {
		return err
	}
	return nil
}

// Close frees everything. Without Finish, the receiver sees a dead sender. It is safe twice.
func (s *Sender) Close() error {
	err := s.close()
	s.watch.close()
	return err
}

// A Receiver is the end of a replay that takes each frame as one message.
type Receiver struct {
	Queue
	Largest int    // bytes in the sender's largest frame
	Peer    string // the sender's TCP address

	watch *watch
	end   endOfRun
}

// ListenFrames listens for a sender. It fails at once if no RDMA port could serve one.
func ListenFrames(address string) (*Listener, error) {
	l, err := Listen(address, nil)
	if err != nil {
		return nil, err
	}
	if err := l.CheckVerbs(); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// AcceptFrames waits for one sender, whatever else connects, and closes the
// listener. cq.Depth is the number of receives wanted, and cq.Timestamps is
// dropped where the device has none. Before the sender is answered, post is
// called, once, to post Depth receives of Largest bytes. The context bounds
// only this call. After an error all is closed, also what post gave to Register.
func (l *Listener) AcceptFrames(ctx context.Context, cq ibv.CQConfig, post func(*Receiver) error) (receiver *Receiver, err error) {
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	var turn sync.Mutex
	l.serve(waiting, frames.server(), func(request Request) {
		turn.Lock()
		defer turn.Unlock()
		if waiting.Err() != nil {
			request.Refuse(errors.New("it takes no more senders"))
			return
		}
		r := &Receiver{Largest: request.Largest(), Peer: request.Peer().String()}
		if err := r.meet(request.h, cq); err != nil {
			l.reject(ctx, request, errors.Join(err, r.close()))
			return
		}
		defer stop()
		if err = post(r); err == nil {
			err = request.h.answer(ctx, terms{overVerbs, uint32(r.Depth), 0, r.endpoint()})
		}
		if err != nil {
			request.Refuse(err)
			err = errors.Join(err, r.close())
			return
		}
		r.watch, receiver = startWatch(request.h.tcp, &r.end), r
	})
	if receiver == nil && err == nil {
		if err = context.Cause(ctx); err == nil {
			err = net.ErrClosed
		}
	}
	return receiver, err
}

func (r *Receiver) meet(h *handshake, cq ibv.CQConfig) error {
	if h.offer.Transports != overVerbs || r.Largest == 0 || r.Largest > LargestFrame {
		return fmt.Errorf("frames need verbs, and from 1 to %d bytes", LargestFrame)
	}
	if err := r.open(h.local()); err != nil {
		return err
	}
	r.grant(cq.Depth, placesPerReceive)
	if err := r.create(cq, ibv.QPConfig{SendDepth: 1, RecvDepth: r.Depth}); err != nil {
		return err
	}
	return errors.Join(r.connect(h.offer.Endpoint, h.remote()), watchHost(h.tcp, framesSilence))
}

// State tells whether the sender has finished, and then how many frames it sent,
// or gives an error if it has died. It does not wait, allocate or call the
// kernel. In either case the last frames may still be in the CQ, or on their
// way to it: poll on until that many have come.
func (r *Receiver) State() (finished bool, packets uint64, err error) {
	if !r.watch.over() {
		return false, 0, nil
	}
	if r.watch.err != nil {
		return false, 0, r.watch.err
	}
	return true, r.end.Packets, nil
}

// Close frees everything, after giving a running sender a second to finish. It is safe twice.
func (r *Receiver) Close() error {
	select {
	case <-r.watch.done:
	case <-time.After(lingerTime):
	}
	r.watch.close()
	return r.close()
}
