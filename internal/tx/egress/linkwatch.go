package egress

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/route"
)

const (
	linkLookInterval = 2 * time.Millisecond
	// linkSettleTime lets the kernel start a link's queue again before it is used.
	linkSettleTime = 50 * time.Millisecond
	// The kernel forgets a link's neighbours when it goes down, repeats a lost request only after
	// a second, and keeps few packets meanwhile. So a link is back only once its next hops
	// answer, or after hopWaitLimit.
	hopWaitLimit   = 3 * time.Second
	hopAskInterval = 250 * time.Millisecond
)

// A LinkWatch looks often at the interfaces by which packets leave. They count as down
// while any of them is. It implements engine.Link.
type LinkWatch struct {
	down  atomic.Bool
	looks atomic.Uint64
	stop  func()
}

// Up implements engine.Link.
func (w *LinkWatch) Up() (up bool, looks uint64) { return !w.down.Load(), w.looks.Load() }

// Close ends the watch. It is safe twice, and on nil.
func (w *LinkWatch) Close() {
	if w != nil {
		w.stop()
	}
}

// Interfaces lists those by which packets leave this host.
func (o *Output) Interfaces() (names []string) {
	listed := map[int]bool{0: true} // a file or a connection has none
	for path := range o.Paths.All() {
		if listed[path.Hop.Interface] {
			continue
		}
		listed[path.Hop.Interface] = true
		if via := o.network.interfaces[path.Hop.Interface]; via != nil {
			names = append(names, via.Name)
		} else if loopback, err := net.InterfaceByIndex(path.Hop.Interface); err == nil {
			names = append(names, loopback.Name)
		}
	}
	return names
}

// WatchLinks tells the user each time that a link goes down or comes back.
func (o *Output) WatchLinks() (*LinkWatch, error) {
	probe, err := route.NewCarrierProbe(o.Interfaces())
	if err != nil {
		return nil, err
	}
	w := new(LinkWatch)
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() { w.watch(ctx, probe, o) })
	w.stop = sync.OnceFunc(func() {
		cancel()
		watching.Wait()
		probe.Close()
	})
	return w, nil
}

func (w *LinkWatch) watch(ctx context.Context, probe *route.CarrierProbe, o *Output) {
	notify := o.network.options.Notify
	ticker := time.NewTicker(linkLookInterval)
	defer ticker.Stop()
	var (
		name               string
		wentDown, lastDown time.Time
	)
	for {
		switch down, now := probe.FirstDown(), time.Now(); {
		case down != "":
			if lastDown = now; !w.down.Swap(true) {
				name, wentDown = down, now
				notify(fmt.Sprintf("%s went down at %s; packets count as unsent until it is back", name, now.UTC().Format(time.RFC3339Nano)))
			}
		case !w.down.Load():
			w.looks.Add(1)
		case now.Sub(lastDown) >= linkSettleTime:
			silent := o.silentHops(ctx, hopAskInterval)
			if now = time.Now(); ctx.Err() != nil || len(silent) > 0 && now.Sub(lastDown) < hopWaitLimit {
				break
			}
			if len(silent) > 0 {
				o.resumedUnanswered.Store(true)
				notify(fmt.Sprintf("%s still does not answer: until it does, the kernel discards what is sent to it", silent[0].Addr))
			}
			w.down.Store(false)
			notify(fmt.Sprintf("%s is back at %s, after %v", name, now.UTC().Format(time.RFC3339Nano), now.Sub(wentDown).Round(time.Millisecond)))
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}
