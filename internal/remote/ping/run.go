package ping

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/udpreplay/udpreplay/internal/rdma/rc"
)

const (
	// Where probes are small, this many may be unanswered, in this much memory.
	usualDepth, usualWindow = 256, 1 << 20
	// Samples wait for a quiet moment to be reported, but no more than this many, and no longer.
	mostHeld, longestHeld = 4096, time.Second
)

// A Config describes a run.
type Config struct {
	Count    uint64        // probes; 0 for no end
	Batch    int           // probes sent back to back
	Size     int           // bytes in a probe, and in its reply
	Interval time.Duration // between batches; 0 sends each when the last is settled
	Timeout  time.Duration

	// Report, if set, hears of every probe that was sent and settled, in order.
	// It is held back while replies are awaited, so that it does not delay them.
	Report func(Sample)
}

// A Sample is what became of one probe.
type Sample struct {
	Sequence   uint64    // from 1
	Sent       time.Time // for matching with other records; the round trip does not rest on it
	TimedOut   bool
	RoundTrip  time.Duration
	Turnaround time.Duration // the server's time, which has been taken off RoundTrip
}

func (c Config) depth() int { return max(c.Batch, min(usualDepth, usualWindow/c.Size)) }

// Dial connects to a server, with room for this run.
func (c Config) Dial(ctx context.Context, address string, options rc.Options) (*rc.Conn, error) {
	options.Largest, options.Depth, options.Timestamps = c.Size, c.depth(), true
	return rc.Dial(ctx, address, rc.Ping, c.Size, options)
}

// A flight is a probe that has not been answered.
type flight struct {
	sent  time.Time
	stamp rc.Stamp
}

type run struct {
	Config
	Stats
	conn *rc.Conn

	// Replies come in order, so two counts tell the state of every probe.
	flights  []flight // a ring, by sequence
	answered uint64   // also late
	due      time.Time
	held     []Sample
}

// Run sends probes over a connection from Dial. The Stats hold also after an error.
func (c Config) Run(conn *rc.Conn) (Stats, error) {
	started := time.Now()
	r := run{Config: c, conn: conn, flights: make([]flight, c.depth()), due: started}
	if r.Count == 0 {
		r.Count = math.MaxUint64
	}
	var err error
	for err == nil && (r.nextBatch() > 0 || r.pending() > 0) {
		err = r.step()
	}
	r.settleOverdue()
	r.report()
	r.Pending, r.Elapsed = r.pending(), time.Since(started)
	return r.Stats, err
}

// settleOverdue is for a run that was cut short, perhaps after long in a write to
// a stalled server. Replies that came meanwhile still count.
func (r *run) settleOverdue() {
	for r.pending() > 0 && time.Since(r.flight(r.settled()+1).sent) > r.Timeout {
		if reply, err := r.conn.Receive(time.Now()); err != nil || r.take(reply) != nil {
			r.settle(Sample{TimedOut: true})
		}
	}
}

func (r *run) settled() uint64   { return r.Replies + r.Timeouts }
func (r *run) pending() uint64   { return r.Sent - r.settled() }
func (r *run) nextBatch() uint64 { return min(uint64(r.Batch), r.Count-r.Sent-r.Unsent) }

func (r *run) flight(sequence uint64) *flight { return &r.flights[sequence%uint64(len(r.flights))] }

// step takes one reply, or else does what has come due first.
func (r *run) step() error {
	if r.pending() == 0 || len(r.held) >= mostHeld || len(r.held) > 0 && time.Since(r.held[0].Sent) > longestHeld {
		r.report()
	}
	batch := r.nextBatch()
	fits := r.Sent-r.answered+batch <= uint64(len(r.flights))
	maySend := batch > 0 && (r.Interval > 0 || r.pending() == 0)
	sendBy := r.due
	if !fits {
		sendBy = r.due.Add(r.Timeout)
	}
	deadline := sendBy
	if r.pending() > 0 {
		if expiry := r.flight(r.settled() + 1).sent.Add(r.Timeout); !maySend || expiry.Before(sendBy) {
			deadline, maySend = expiry, false
		}
	}
	switch reply, err := r.conn.Receive(deadline); {
	case err == nil:
		return r.take(reply)
	case !errors.Is(err, rc.ErrTimeout):
		return err
	case !maySend:
		r.settle(Sample{TimedOut: true})
	case fits:
		return r.send(batch)
	default:
		r.Unsent += batch
		r.due = r.due.Add(r.Interval)
		if r.Interval == 0 {
			r.due = time.Now()
		}
	}
	return nil
}

func (r *run) send(batch uint64) error {
	// After a delay the schedule starts anew, since a burst to catch up would measure itself.
	now := time.Now()
	r.due = r.due.Add(r.Interval)
	if r.due.Before(now) {
		r.due = now.Add(r.Interval)
	}
	for range batch {
		buffer, err := r.conn.Reserve(now.Add(r.Timeout))
		if errors.Is(err, rc.ErrTimeout) {
			r.Unsent++
			continue
		}
		if err != nil {
			return err
		}
		probe{sequence: r.Sent + 1}.put(buffer)
		f := r.flight(r.Sent + 1)
		f.sent = time.Now()
		if f.stamp, err = r.conn.Now(); err != nil {
			return err
		}
		if err := r.conn.Send(r.Size); err != nil {
			return err
		}
		r.Sent++
	}
	return nil
}

func (r *run) take(reply rc.Message) error {
	p, err := parse(reply.Data)
	if err != nil {
		return err
	}
	if p.sequence != r.answered+1 || p.sequence > r.Sent || len(reply.Data) != r.Size {
		return fmt.Errorf("the peer sent reply %d, of %d bytes, out of turn", p.sequence, len(reply.Data))
	}
	r.answered++
	whole := r.conn.Between(r.flight(p.sequence).stamp, reply.Arrived)
	switch {
	case p.sequence <= r.settled(): // it has been counted as a timeout
	case whole > r.Timeout:
		r.settle(Sample{TimedOut: true})
	case p.turnaround >= whole: // the two clocks differ in rate by more than the path takes
		r.settle(Sample{RoundTrip: whole})
	default:
		r.settle(Sample{RoundTrip: whole - p.turnaround, Turnaround: p.turnaround})
	}
	return nil
}

// settle ends the oldest pending probe.
func (r *run) settle(sample Sample) {
	sample.Sequence = r.settled() + 1
	sample.Sent = r.flight(sample.Sequence).sent
	if sample.TimedOut {
		r.Timeouts++
	} else {
		r.add(sample.RoundTrip)
	}
	if r.Report != nil {
		r.held = append(r.held, sample)
	}
}

func (r *run) report() {
	for _, sample := range r.held {
		r.Report(sample)
	}
	r.held = r.held[:0]
}
