package verbs

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/rx/recv/socket"
)

const (
	dropsInterval = 100 * time.Millisecond
	dropsCached   = 20 * time.Millisecond // the kernel's 10 ms, rounded up to a jiffy
)

// A dropWatch counts the packets that miss the QP: those that found no receive,
// and those that went to the kernel's sockets. Reading the first asks the card's
// firmware and the second asks every socket, which takes too long for the receive loop.
type dropWatch struct {
	device  *ibv.Device
	port    int
	sockets *socket.Backend

	portCounts          bool // the port has a counter
	last                uint32
	overflown, bypassed atomic.Uint64
	pause               func() // ends the readings in the background; safe twice
}

// watchDrops counts from now on. It makes the sockets discard what reaches them.
func watchDrops(device *ibv.Device, port int, sockets *socket.Backend) (*dropWatch, error) {
	if err := sockets.Discard(); err != nil {
		return nil, err
	}
	last, err := device.ReceiveDrops(port)
	w := &dropWatch{device: device, port: port, sockets: sockets, portCounts: err == nil, last: last}
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		ticker := time.NewTicker(dropsInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				w.readPort()
				w.readSockets()
			case <-done:
				return
			}
		}
	})
	w.pause = sync.OnceFunc(func() { close(done); running.Wait() })
	return w, nil
}

func (w *dropWatch) readPort() {
	if !w.portCounts {
		return
	}
	if now, err := w.device.ReceiveDrops(w.port); err == nil { // a later reading makes up for a failed one
		w.overflown.Add(uint64(now - w.last))
		w.last = now
	}
}

func (w *dropWatch) readSockets() { w.bypassed.Store(w.sockets.Counters().Dropped) }

// finish takes the last readings around removeRules, after which every packet goes to the sockets.
func (w *dropWatch) finish(removeRules func() error) error {
	w.pause()
	w.readSockets()
	err := removeRules()
	time.Sleep(dropsCached)
	w.readPort()
	return err
}
