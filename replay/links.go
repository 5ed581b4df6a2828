package replay

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/frame"
	"github.com/udpreplay/udpreplay/internal/route"
	"github.com/udpreplay/udpreplay/internal/send/socket"
	"github.com/udpreplay/udpreplay/internal/units"
)

// The kernel may take a socket's packet and then lose it without a word. This
// file forestalls that where it can, and else finds out afterwards.

// links lists the interfaces by which packets leave this host.
func (w *wire) links() (links []*route.Interface) {
	for path := range w.paths.All() {
		if via := w.interfaces[path.Interface]; via != nil && !slices.Contains(links, via) {
			links = append(links, via)
		}
	}
	return links
}

// slowestLink is in bits a second: 0 if a speed is unknown, and infinite for loopback.
func (w *wire) slowestLink() float64 {
	slowest := math.Inf(1)
	for _, via := range w.links() {
		slowest = min(slowest, via.BitsPerSecond())
	}
	return slowest
}

// shaped reports whether a queue on the way limits the rate.
func (w *wire) shaped() bool {
	for _, via := range w.links() {
		if queue := via.Shaper(); queue != "" {
			if !w.config.NoGSO {
				w.config.Notify(fmt.Sprintf("GSO is off: the %s queue on %s could drop parts of a GSO buffer unnoticed", queue, via.Name))
			}
			return true
		}
	}
	return false
}

// findNeighbours has the kernel learn the next hops' addresses before the run,
// since it keeps only a few packets while it asks.
func (w *wire) findNeighbours(ctx context.Context) {
	const mostHops, patience = 512, time.Second // the kernel's table holds 1,024
	var hops []route.Hop
	for path := range w.paths.All() {
		found, via := w.routes[path.Dst.Addr()], w.interfaces[path.Interface]
		if via != nil && via.MAC != (frame.MAC{}) && found.Kind == route.Unicast && len(hops) < mostHops && !slices.Contains(hops, found.Hop) {
			hops = append(hops, found.Hop)
		}
	}
	if len(hops) == 0 {
		return
	}
	known, err := route.Neighbours(ctx, patience, hops...)
	silent := slices.DeleteFunc(hops, func(hop route.Hop) bool { _, answered := known[hop]; return answered })
	if len(silent) > 0 && err == nil {
		w.config.Notify(fmt.Sprintf("%s does not answer on %s: until it does, the kernel discards what is sent to it (%s silent)",
			silent[0].Addr, w.interfaces[silent[0].Interface].Name, units.Count(len(silent), "neighbour")))
	}
}

// watchDrops returns a function that counts, and tells of, the packets that the
// sockets' interfaces have dropped since, beyond those that were sent again.
func (p *Player) watchDrops() func() uint64 {
	sockets, ok := p.backend.(*socket.Backend)
	if !ok {
		return func() uint64 { return 0 }
	}
	links := p.wire.links()
	unexplained := func() int64 {
		drops := -int64(sockets.Refusals())
		for _, via := range links {
			drops += int64(via.Drops())
		}
		return drops
	}
	before := unexplained()
	return func() uint64 {
		drops := uint64(max(unexplained()-before, 0))
		if drops > 0 {
			p.config.Notify(fmt.Sprintf("this host's interface dropped at least %s during the run, which may count as sent: see `tc -s qdisc` and `ip -s link`, and try a lower rate or --buffer-size",
				units.Count(drops, "packet")))
		}
		return drops
	}
}
