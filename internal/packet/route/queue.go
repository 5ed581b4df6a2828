package route

import (
	"slices"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Layers lists the interfaces, then those directly below them, and so on: the parent of
// a VLAN or macvlan, and the members of a bridge or bond. Each appears once.
func Layers(top []*Interface) (layers [][]*Interface) {
	if len(top) == 0 {
		return nil
	}
	links, _ := dump(netlink.LinkList) // with no list, nothing is known below them
	listed := map[int]bool{}
	for _, i := range top {
		listed[i.Index] = true
	}
	for layer := top; len(layer) > 0; {
		layers, layer = append(layers, layer), nil
		for _, upper := range layers[len(layers)-1] {
			for _, link := range below(links, upper.Index) {
				if attrs := link.Attrs(); !listed[attrs.Index] {
					listed[attrs.Index] = true
					layer = append(layer, &Interface{Name: attrs.Name, Index: attrs.Index})
				}
			}
		}
	}
	return layers
}

// IsLowest reports whether the interface hands its packets to no other.
func (i *Interface) IsLowest() bool { return len(Layers([]*Interface{i})) == 1 }

// below lists the links to which the one with that index hands its packets.
func below(links []netlink.Link, index int) (lower []netlink.Link) {
	parent := 0
	for _, link := range links {
		// Each of a veth pair names the other as its parent, but does not send through it.
		if attrs := link.Attrs(); attrs.Index == index && attrs.NetNsID < 0 && link.Type() != "veth" {
			parent = attrs.ParentIndex
		}
	}
	for _, link := range links {
		if attrs := link.Attrs(); attrs.Index != index && (attrs.Index == parent || attrs.MasterIndex == index) {
			lower = append(lower, link)
		}
	}
	return lower
}

func (i *Interface) queues() []netlink.Qdisc {
	queues, _ := dump(func() ([]netlink.Qdisc, error) { // a kernel without any refuses to list them
		return netlink.QdiscList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: i.Index}})
	})
	return queues
}

// Shaper names a queueing discipline that limits the rate, on any of the interfaces or
// below them, and the interface that has it. Such a one cuts GSO buffers apart, and may
// drop some parts and still report success.
func Shaper(interfaces ...*Interface) (kind, on string) {
	for _, i := range slices.Concat(Layers(interfaces)...) {
		for _, queue := range i.queues() {
			if slices.Contains([]string{"tbf", "cake", "netem", "taprio"}, queue.Type()) {
				return queue.Type(), i.Name
			}
		}
	}
	return "", ""
}

// BitsPerSecond is the speed of the link, or 0 if the driver does not tell.
func (i *Interface) BitsPerSecond() float64 {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	settings := struct { // struct ethtool_cmd; sysfs may show another namespace
		command  uint32
		_        [2]uint32
		mbpsLow  uint16
		_        [14]byte
		mbpsHigh uint16
		_        [14]byte
	}{command: unix.ETHTOOL_GSET}
	request := struct { // struct ifreq
		name [unix.IFNAMSIZ]byte
		data unsafe.Pointer
		_    [16]byte
	}{data: unsafe.Pointer(&settings)}
	copy(request.name[:], i.Name)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return 0
	}
	return 1e6 * float64(max(int32(settings.mbpsHigh)<<16|int32(settings.mbpsLow), 0)) // -1 is unknown
}

// Counters are running totals of an interface's outgoing packets, of any program.
type Counters struct {
	// Drops are those of the interface and its queue. A GSO buffer may count as one.
	Drops uint64
	// Passed are the datagrams that its queue has handed to the driver, if it has a queue. The count wraps.
	Passed   uint32
	HasQueue bool

	queue, waiting uint32 // the queue's handle, and the packets in it
}

// Counters reads them.
func (i *Interface) Counters() (c Counters) {
	if link, err := netlink.LinkByIndex(i.Index); err == nil && link.Attrs().Statistics != nil {
		c.Drops = link.Attrs().Statistics.TxDropped
	}
	for _, queue := range i.queues() {
		attrs := queue.Attrs()
		if attrs.Parent == netlink.HANDLE_ROOT && attrs.Statistics != nil { // the root sums those below it
			c.Drops += uint64(attrs.Statistics.Queue.Drops)
			c.Passed, c.waiting = attrs.Statistics.Basic.Packets, attrs.Statistics.Queue.Qlen
			c.HasQueue, c.queue = queue.Type() != "noqueue", attrs.Handle
		}
	}
	return c
}

// Since is what has been counted after an earlier reading. What still waits in the queue counts
// as passed. If the queue has been replaced meanwhile, what it passed is not known.
func (c Counters) Since(before Counters) Counters {
	c.Drops -= min(before.Drops, c.Drops)
	c.Passed += c.waiting - before.Passed
	c.HasQueue = c.HasQueue && before.HasQueue && c.queue == before.queue
	return c
}
