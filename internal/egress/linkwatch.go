package egress

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/internal/route"
)

const (
	linkLookInterval = 2 * time.Millisecond
	// linkSettleTime lets the kernel start a link's queue again before it is used.
	linkSettleTime = 50 * time.Millisecond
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
	w, done := new(LinkWatch), make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() { w.watch(probe, o.network.options.Notify, done) })
	w.stop = sync.OnceFunc(func() {
		close(done)
		watching.Wait()
		probe.Close()
	})
	return w, nil
}

func (w *LinkWatch) watch(probe *route.CarrierProbe, notify func(string), done <-chan struct{}) {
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
			w.down.Store(false)
			notify(fmt.Sprintf("%s is back at %s, after %v", name, now.UTC().Format(time.RFC3339Nano), now.Sub(wentDown).Round(time.Millisecond)))
		}
		select {
		case <-done:
			return
		case <-ticker.C:
		}
	}
}
