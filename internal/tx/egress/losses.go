package egress

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/route"
)

// The kernel may take a socket's packet and then lose it without an error. This
// file prevents that where it can, and otherwise finds out afterwards.

// links lists the interfaces by which the sockets' packets leave this host.
func (o *Output) links() (links []*route.Interface) {
	for path := range o.Paths.All() {
		if via := o.network.interfaces[path.Hop.Interface]; via != nil && path.Template == nil && !slices.Contains(links, via) {
			links = append(links, via)
		}
	}
	return links
}

// hops lists the neighbours whose MAC addresses the kernel needs for the sockets' packets.
func (o *Output) hops() (hops []route.Hop) {
	listed := map[route.Hop]bool{}
	for path := range o.Paths.All() {
		if path.NeedsNeighbour && !listed[path.Hop] {
			hops, listed[path.Hop] = append(hops, path.Hop), true
		}
	}
	return hops
}

// slowestLink is in bits a second: 0 if a speed is unknown, and infinite for loopback.
func (o *Output) slowestLink() float64 {
	slowest := math.Inf(1)
	for _, via := range o.links() {
		slowest = min(slowest, via.BitsPerSecond())
	}
	return slowest
}

// shaped reports whether a queue on the way limits the rate.
func (o *Output) shaped() bool {
	queue, on := route.Shaper(o.links()...)
	if options := o.network.options; queue != "" && !options.NoGSO {
		options.Notify(fmt.Sprintf("GSO is off: the %s queue on %s could drop parts of a GSO buffer unnoticed", queue, on))
	}
	return queue != ""
}

// silentHops has the kernel ask for the next hops' addresses, and returns those that do not
// answer in time.
func (o *Output) silentHops(ctx context.Context, patience time.Duration) []route.Hop {
	const mostHops = 512 // the kernel's table holds 1,024
	hops := o.hops()
	if hops = hops[:min(len(hops), mostHops)]; len(hops) == 0 {
		return nil
	}
	known, err := o.network.Neighbours(ctx, patience, hops...)
	return slices.DeleteFunc(hops, func(hop route.Hop) bool { _, answered := known[hop]; return answered || err != nil })
}

// findNeighbours asks before the run, since the kernel keeps only a few packets while it asks.
func (o *Output) findNeighbours(ctx context.Context) {
	if silent := o.silentHops(ctx, time.Second); len(silent) > 0 {
		o.network.options.Notify(fmt.Sprintf("%s does not answer on %s: until it does, the kernel discards what is sent to it (%s silent)",
			silent[0].Addr, o.network.interfaces[silent[0].Interface].Name, units.Count(len(silent), "neighbour")))
	}
}

// Losses are the signs that packets which the kernel took did not arrive.
type Losses struct {
	// InterfaceDrops is a lower bound, and may include other programs' packets.
	InterfaceDrops uint64
	// NoNeighbour says that the kernel discarded packets, or still holds them, because
	// their next hop did not answer.
	NoNeighbour bool
	// NothingListens says that a destination reported its port as closed.
	NothingListens bool
}

// WatchLosses is called just before a run starts. The function that it returns is called after
// the run, and also tells the user of any drops.
func (o *Output) WatchLosses(ctx context.Context) func() Losses {
	if o.sockets == nil {
		return func() Losses { return Losses{} }
	}
	layers := route.Layers(o.links())
	// A neighbour that was silent may have come up since. If not, the first packets are lost.
	silentBefore := route.AnyUnanswered(o.hops()) && len(o.silentHops(ctx, 50*time.Millisecond)) > 0
	before := dropsByLayer(layers)
	o.sockets.TakeFeedback()
	return func() Losses {
		feedback := o.sockets.TakeFeedback()
		losses := Losses{NothingListens: feedback.NothingListens,
			NoNeighbour: o.resumedUnanswered.Swap(false) || silentBefore || feedback.NoNeighbour || route.AnyUnanswered(o.hops())}
		// A device may count a drop below it as its own too, so layers are not added up.
		for i, drops := range dropsByLayer(layers) {
			if explained := before[i] + feedback.Retried; drops > explained {
				losses.InterfaceDrops = max(losses.InterfaceDrops, drops-explained)
			}
		}
		if losses.InterfaceDrops > 0 {
			o.network.options.Notify(fmt.Sprintf("this host's interface dropped at least %s during the run, which may count as sent: see `tc -s qdisc` and `ip -s link`, and try a lower rate or --buffer-size",
				units.Count(losses.InterfaceDrops, "packet")))
		}
		return losses
	}
}

func dropsByLayer(layers [][]*route.Interface) []uint64 {
	drops := make([]uint64, len(layers))
	for i, layer := range layers {
		for _, via := range layer {
			drops[i] += via.Drops()
		}
	}
	return drops
}
