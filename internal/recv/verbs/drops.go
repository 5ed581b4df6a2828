package verbs

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/ibv"
)

const (
	dropsInterval = 100 * time.Millisecond
	dropsCached   = 20 * time.Millisecond // the kernel's 10 ms, rounded up to a jiffy
)

// A dropWatch follows a port's drop counter. Reading that asks the card's
// firmware, which takes too long for the receive loop.
type dropWatch struct {
	total atomic.Uint64
	stop  func() // takes a last reading; safe twice
}

// watchDrops returns nil if the port has no such counter.
func watchDrops(device *ibv.Device, port int) *dropWatch {
	last, err := device.ReceiveDrops(port)
	if err != nil {
		return nil
	}
	w := &dropWatch{}
	read := func() {
		if now, err := device.ReceiveDrops(port); err == nil { // a later reading makes up for a failed one
			w.total.Add(uint64(now - last))
			last = now
		}
	}
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		ticker := time.NewTicker(dropsInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				read()
			case <-done:
				time.Sleep(dropsCached)
				read()
				return
			}
		}
	})
	w.stop = sync.OnceFunc(func() { close(done); running.Wait() })
	return w
}
