package egress

import (
	"fmt"
	"slices"

	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/tx/send/socket"
)

// Drops are lower bounds on what this host's interfaces and their queues dropped during a run.
type Drops struct {
	// All may include other programs' packets, and may count a GSO buffer as one.
	All uint64
	// Own are datagrams of this run.
	Own uint64
}

func (w *Watch) countDrops(feedback socket.Feedback) {
	layers := w.ways.countersSinceStart()
	w.losses.Drops = dropsOf(layers, feedback)
	anyRefused := slices.ContainsFunc(slices.Concat(layers...), func(d deviceCounters) bool { return d.Drops > 0 })
	if path := feedback.Repeated; path != nil && anyRefused && route.IsListenedOn(path.Dst.Port()) {
		w.lose(fmt.Errorf("a full queue refused packets for %s, so a receiver on this host got some twice: lower the rate", path.Dst))
	}
}

// deviceCounters are what a device counted during a run.
type deviceCounters struct {
	route.Counters
	lowest bool // it hands its packets to no other device
}

func (w *ways) countersSinceStart() (layers [][]deviceCounters) {
	interfaces := w.interfaces()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, devices := range route.Layers(interfaces) {
		var layer []deviceCounters
		for _, device := range devices {
			counters := deviceCounters{lowest: device.IsLowest()}
			if before, known := w.countersBefore[device.Index]; known {
				counters.Counters = device.Counters().Since(before)
			}
			layer = append(layer, counters)
		}
		layers = append(layers, layer)
	}
	return layers
}

// dropsOf tells a run's drops from those of other programs. A queue's count of drops cannot, but it
// also counts each datagram that it passes on. If the lowest queues have passed on fewer than the run
// gave the kernel, then at least the difference was the run's own.
func dropsOf(layers [][]deviceCounters, feedback socket.Feedback) (drops Drops) {
	var counted uint64
	var passed uint32
	allQueued := true
	for _, layer := range layers {
		var inLayer uint64
		for _, device := range layer {
			inLayer += device.Drops
			if device.lowest {
				passed += device.Passed
				allQueued = allQueued && device.HasQueue
			}
		}
		counted = max(counted, inLayer) // a device may count a drop below it as its own too
	}
	missing := uint64(max(int32(uint32(feedback.Outbound)-passed), 0)) // the queues' counts wrap
	if allQueued && missing <= counted*socket.MaxSegments {
		drops.Own = missing
	}
	drops.All = max(drops.Own, counted-min(counted, feedback.Retried))
	return drops
}
