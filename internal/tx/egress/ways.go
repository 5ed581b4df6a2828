package egress

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/tx/send"
)

// ways are the interfaces and next hops by which packets leave this host. A pipe adds to
// them during a run, so any goroutine may call the methods.
type ways struct {
	mu    sync.Mutex
	probe *route.CarrierProbe // nil until there is a link
	links []*link
	hops  map[route.Hop]bool // those whose MAC addresses the kernel needs
	// countersBefore has the links and the devices below them by index, as they were when the run began.
	countersBefore map[int]route.Counters
}

// A link is an interface that packets leave by.
type link struct {
	*route.Interface
	changes uint32 // of its carrier, at the last look
}

// add takes in a path that leaves by an interface, and reports whether that is a new one.
func (w *ways) add(path *send.Path, via *route.Interface) (isNew bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if path.NeedsNeighbour {
		w.hops[path.Hop] = true
	}
	if slices.ContainsFunc(w.links, func(l *link) bool { return l.Index == via.Index }) {
		return false, nil
	}
	if w.probe == nil {
		if w.probe, err = route.NewCarrierProbe(); err != nil {
			return false, err
		}
	}
	w.links = append(w.links, &link{Interface: via})
	w.noteStart(w.links[len(w.links)-1])
	return true, nil
}

// restart forgets what happened before a run.
func (w *ways) restart() {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.countersBefore)
	for _, l := range w.links {
		w.noteStart(l)
	}
}

func (w *ways) noteStart(l *link) {
	l.changes = w.probe.Look(l.Index).Changes
	for _, device := range slices.Concat(route.Layers([]*route.Interface{l.Interface})...) {
		if _, noted := w.countersBefore[device.Index]; !noted {
			w.countersBefore[device.Index] = device.Counters()
		}
	}
}

// firstDown names a link that is down, or has been since the last look. It allocates nothing.
func (w *ways) firstDown() (name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.links {
		carrier := w.probe.Look(l.Index)
		if name == "" && (!carrier.Up || carrier.Changes != l.changes) {
			name = l.Name
		}
		l.changes = carrier.Changes
	}
	return name
}

func (w *ways) interfaces() (all []*route.Interface) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.links {
		all = append(all, l.Interface)
	}
	return all
}

func (w *ways) hasHop(hop route.Hop) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.hops[hop]
}

func (w *ways) allHops() []route.Hop {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.SortedFunc(maps.Keys(w.hops), func(a, b route.Hop) int { return a.Addr.Compare(b.Addr) })
}

// close is safe twice.
func (w *ways) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.probe != nil {
		w.probe.Close()
	}
	w.probe, w.links = nil, nil
}

// addWay has a path watched from now on.
func (o *Output) addWay(path *send.Path) error {
	via := o.network.interfaces[path.Hop.Interface]
	if via == nil || path.Kind == route.Local {
		return nil
	}
	isNew, err := o.ways.add(path, via)
	if !isNew || o.Mode != Sockets {
		return err
	}
	queue, on := route.Shaper(via)
	if queue == "" {
		return nil
	}
	if options := o.network.options; !options.NoGSO {
		options.Notify(fmt.Sprintf("GSO is off: the %s queue on %s could drop parts of a GSO buffer unnoticed", queue, on))
	}
	if o.sockets == nil {
		o.Shaped = true
	} else {
		o.sockets.Shape()
	}
	return nil
}

// Interfaces lists those by which packets leave, loopback included.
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

// Destinations names the lowest, and counts the others.
func (o *Output) Destinations() string {
	distinct := map[netip.AddrPort]bool{}
	for path := range o.Paths.All() {
		distinct[path.Dst] = true
	}
	all := slices.SortedFunc(maps.Keys(distinct), netip.AddrPort.Compare)
	switch len(all) {
	case 0:
		return ""
	case 1:
		return all[0].String()
	}
	return fmt.Sprintf("%s and %d more", all[0], len(all)-1)
}

// LinkBitsPerSecond adds up the speeds that the interfaces claim. It is 0 if none does.
func (o *Output) LinkBitsPerSecond() (sum float64) {
	for _, via := range o.ways.interfaces() {
		sum += via.BitsPerSecond()
	}
	return sum
}

// silent has the kernel ask for the hops' addresses, and returns those that do not answer in time.
func (o *Output) silent(ctx context.Context, patience time.Duration, hops []route.Hop) []route.Hop {
	const mostHops = 512 // the kernel's table holds 1,024
	if len(hops) == 0 {
		return nil
	}
	hops = hops[:min(len(hops), mostHops)]
	known, err := o.network.Neighbours(ctx, patience, hops...)
	if err != nil {
		return nil // nothing is known against them
	}
	return slices.DeleteFunc(hops, func(hop route.Hop) bool {
		_, answered := known[hop]
		return answered
	})
}

// silenceError describes hops that do not answer.
func (o *Output) silenceError(silent []route.Hop) error {
	links := o.ways.interfaces()
	via := links[slices.IndexFunc(links, func(i *route.Interface) bool { return i.Index == silent[0].Interface })]
	others := ""
	if len(silent) > 1 {
		others = fmt.Sprintf(", nor do %s", units.Count(len(silent)-1, "other"))
	}
	return fmt.Errorf("the next hop %s does not answer on %s%s, so the kernel discards what is sent there",
		silent[0].Addr, via.Name, others)
}
