package route

import (
	"slices"

	"github.com/vishvananda/netlink"
)

func (i *Interface) queues() []netlink.Qdisc {
	queues, _ := dump(func() ([]netlink.Qdisc, error) { // a kernel without any refuses to list them
		return netlink.QdiscList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: i.Index}})
	})
	return queues
}

// Shaper names the interface's queueing discipline if that limits the rate. Such
// a one cuts GSO buffers apart, and may drop some parts and still report success.
func (i *Interface) Shaper() string {
	for _, queue := range i.queues() {
		if slices.Contains([]string{"tbf", "cake", "netem", "taprio"}, queue.Type()) {
			return queue.Type()
		}
	}
	return ""
}

// Drops is a running total of the outgoing packets, of any program, that the
// interface and its queue have dropped. A GSO buffer may count as one.
func (i *Interface) Drops() (drops uint64) {
	if link, err := netlink.LinkByIndex(i.Index); err == nil && link.Attrs().Statistics != nil {
		drops = link.Attrs().Statistics.TxDropped
	}
	for _, queue := range i.queues() {
		if attrs := queue.Attrs(); attrs.Parent == netlink.HANDLE_ROOT && attrs.Statistics != nil && attrs.Statistics.Queue != nil {
			drops += uint64(attrs.Statistics.Queue.Drops) // it sums those below it
		}
	}
	return drops
}
