package egress

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/internal/tx/send"
)

// A kernel or a card may take a packet and then lose it without an error. A Watch finds
// that out, on goroutines of its own, so that the send loop has nothing to do for it.

// hopPatience is how long a next hop that has been silent gets to answer again.
const hopPatience = 250 * time.Millisecond

// Losses are the signs that packets which count as sent did not arrive.
type Losses struct {
	// Cause is the first known loss, for which the Watch stopped the run. Under
	// Options.KeepGoing the user is told instead, and it is nil.
	Cause error
	// Unconfirmed packets count as sent, but were taken since the link was last sure to be up.
	Unconfirmed uint64
	// NoNeighbour says that a next hop did not answer, or that a router reported a host as unreachable.
	NoNeighbour bool
	// NothingListens says that a destination reported its port as closed.
	NothingListens bool
	Drops
	// Drain is how long the last packets stayed in this host's queues. LinkWait adds the
	// time for which sending waited for those.
	Drain, LinkWait time.Duration
}

// A Watch looks after the way out during one run.
type Watch struct {
	*Output
	sent    func() uint64
	stopRun func()

	cancel   context.CancelFunc
	watching sync.WaitGroup
	carrier  carrierWatch

	mu     sync.Mutex
	losses Losses
}

// Watch is called just before a run starts, and Watch.End once its senders are idle. sent counts
// the run's packets so far. Unless Options.KeepGoing is set, a known loss calls stopRun.
func (o *Output) Watch(sent func() uint64, stopRun func()) (*Watch, error) {
	w := &Watch{Output: o, sent: sent, stopRun: stopRun}
	ctx, cancel := context.WithCancel(context.Background())
	w.cancel = cancel
	if o.sockets != nil {
		o.sockets.TakeFeedback()
	}
	o.watch = w
	o.ways.restart()
	if !o.growing && len(o.ways.interfaces()) == 0 {
		return w, nil
	}
	if o.Mode == Sockets {
		failed, err := route.FailedHops(ctx)
		if err != nil {
			w.cancel()
			return nil, err
		}
		w.watching.Go(func() { w.watchHops(ctx, failed) })
	}
	o.Link.down.Store(false)
	w.lookAtCarrier(ctx, 0)
	w.checkHops(ctx, 50*time.Millisecond) // a run may be due in 100 ms
	w.watching.Go(func() { w.watchCarrier(ctx) })
	return w, nil
}

// End waits until the packets have left this host's queues, and says what was lost.
func (w *Watch) End() Losses {
	drain := w.drain()
	w.cancel()
	w.watching.Wait()
	if name := w.ways.firstDown(); name != "" {
		w.linkIsDown(name)
	}
	if w.Link.down.Load() {
		w.countUnconfirmed()
	}
	w.checkHops(context.Background(), hopPatience)
	if w.sockets != nil {
		feedback := w.sockets.TakeFeedback()
		w.losses.NothingListens, w.losses.LinkWait = feedback.NothingListens, feedback.LinkWait+drain
		if w.Mode == Sockets {
			w.countDrops(feedback)
		}
	}
	w.losses.Drain, w.watch = drain, nil
	return w.losses
}

// drain returns for how long the sockets were seen to hold packets.
func (w *Watch) drain() (held time.Duration) {
	if w.sockets == nil {
		return 0
	}
	var watchdog send.Watchdog
	began, last := time.Now(), 0
	for queued := w.sockets.Queued(); queued > 0 && !w.isBlocked(); queued = w.sockets.Queued() {
		held = time.Since(began)
		if queued != last {
			watchdog.Moved()
		} else if watchdog.Stuck() > send.Patience {
			w.lose(fmt.Errorf("the last packets have not left this host's queue for %v: look for pause frames, or errors in dmesg",
				send.Patience))
			break
		}
		last = queued
		pace.Nap(int64(min(held/16, time.Millisecond)))
	}
	return held
}

// isBlocked reports whether a queue may be waiting for a link or a next hop.
func (w *Watch) isBlocked() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.losses.NoNeighbour || w.Link.down.Load()
}

// lose acts on a known loss.
func (w *Watch) lose(cause error) {
	if options := w.network.options; options.KeepGoing {
		options.Notify(cause.Error())
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.losses.Cause == nil {
		w.losses.Cause = cause
		w.stopRun()
	}
}

// loseHop acts on the run's first sign that a host cannot be reached.
func (w *Watch) loseHop(cause error) {
	w.mu.Lock()
	known := w.losses.NoNeighbour
	w.losses.NoNeighbour = true
	w.mu.Unlock()
	w.sockets.HopIsSilent()
	if !known {
		w.lose(cause)
	}
}

// unreachable implements socket.Options.Unreachable.
func (o *Output) unreachable(cause error) {
	if o.watch != nil {
		o.watch.loseHop(fmt.Errorf("the network reports that packets do not arrive (%w)", cause))
	}
}

// checkHops asks again for the next hops that the kernel is waiting for, or has given up on.
func (w *Watch) checkHops(ctx context.Context, patience time.Duration) {
	if w.isBlocked() {
		return
	}
	if silent := w.silent(ctx, patience, route.Unanswered(w.ways.allHops())); len(silent) > 0 {
		w.loseHop(w.silenceError(silent))
	}
}

func (w *Watch) watchHops(ctx context.Context, failed <-chan route.Hop) {
	for hop := range failed {
		if ctx.Err() != nil || !w.ways.hasHop(hop) || w.isBlocked() {
			continue
		}
		// An entry also fails when it is deleted, which loses nothing if the hop answers again.
		if silent := w.silent(ctx, hopPatience, []route.Hop{hop}); len(silent) > 0 && !w.isBlocked() {
			w.loseHop(w.silenceError(silent))
		}
	}
}
