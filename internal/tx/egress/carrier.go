package egress

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

const (
	// A run that keeps going must soon know of an outage, to count its packets as unsent. Any
	// other only fails, and the carrier's count of changes lets no outage slip between two looks.
	// Each look delays a packet by some 50 µs if the process has only one core.
	quickLookInterval, lookInterval = 2 * time.Millisecond, 500 * time.Millisecond
	// linkSettleTime lets the kernel start a link's queue again before it is used.
	linkSettleTime = 50 * time.Millisecond
	// The kernel forgets a link's neighbours when it goes down, repeats a lost request only after
	// a second, and keeps few packets meanwhile. So a link is back only once its next hops
	// answer, or after hopWaitLimit.
	hopWaitLimit = 3 * time.Second
)

// A LinkState implements engine.Link. The way out counts as down while any of its interfaces is.
type LinkState struct {
	down atomic.Bool
}

// Up implements engine.Link.
func (s *LinkState) Up() bool { return !s.down.Load() }

// A carrierWatch is what a Watch remembers between its looks at the links.
type carrierWatch struct {
	name               string // of the link that went down
	wentDown, lastDown time.Time
	// Packets had been sent at the last look that found all links up, and at the one before.
	// Only the latter are sure to have left the queue by then.
	atLook, confirmed uint64
}

func (w *Watch) watchCarrier(ctx context.Context) {
	interval := lookInterval
	if w.network.options.KeepGoing {
		interval = quickLookInterval
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			w.lookAtCarrier(ctx, w.sent())
		}
	}
}

// lookAtCarrier is given the packets that have been sent so far.
func (w *Watch) lookAtCarrier(ctx context.Context, sent uint64) {
	c := &w.carrier
	switch name := w.ways.firstDown(); {
	case name != "":
		w.linkIsDown(name)
	case !w.Link.down.Load():
		c.confirmed, c.atLook = c.atLook, sent
	case w.network.options.KeepGoing && time.Since(c.lastDown) >= linkSettleTime:
		w.resume(ctx)
	}
}

func (w *Watch) linkIsDown(name string) {
	c := &w.carrier
	c.lastDown = time.Now()
	if w.Link.down.Swap(true) {
		return
	}
	c.name, c.wentDown = name, c.lastDown
	if w.network.options.KeepGoing {
		w.lose(fmt.Errorf("%s went down at %s; packets count as unsent until it is back", name, units.Instant(c.wentDown)))
	} else {
		w.lose(fmt.Errorf("%s went down or lost its carrier: check its cable", name))
	}
}

// resume ends an outage, unless the next hops need more time.
func (w *Watch) resume(ctx context.Context) {
	c := &w.carrier
	silent := w.silent(ctx, hopPatience, w.ways.allHops())
	if ctx.Err() != nil || len(silent) > 0 && time.Since(c.lastDown) < hopWaitLimit {
		return
	}
	if len(silent) > 0 {
		w.loseHop(w.silenceError(silent))
	}
	w.countUnconfirmed()
	w.Link.down.Store(false)
	now := time.Now()
	outage := now.Sub(c.wentDown).Round(time.Millisecond)
	w.network.options.Notify(fmt.Sprintf("%s is back at %s, after %v", c.name, units.Instant(now), outage))
}

// countUnconfirmed is called at the end of an outage, by when the senders have long noticed it.
func (w *Watch) countUnconfirmed() {
	c, sent := &w.carrier, w.sent()
	w.losses.Unconfirmed += sent - c.confirmed
	c.confirmed, c.atLook = sent, sent
}
