package doctor

import (
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/route"
)

// jumboMTU is what the streams of most telescopes need.
const jumboMTU = 9000

// examineInterface reports on one that has no RDMA port to speak for it.
func (r *Report) examineInterface(via *route.Interface) {
	section, sysfs := "Interface "+via.Name, "/sys/class/net/"+via.Name
	mbps, node := -1, -1
	if readNumber(sysfs+"/ifindex") == via.Index { // /sys may show another namespace
		mbps, node = readNumber(sysfs+"/speed"), readNumber(sysfs+"/device/numa_node")
	}
	if link := r.topic(section, "link"); via.Up {
		link.okf("up, %s", speed(float64(mbps)*1e6))
	} else {
		link.down(via)
	}
	r.topic(section, "MTU").mtu(via)
	r.topic(section, "NUMA node").node(node)
	r.topic(section, "queueing discipline").queueing(via)
	r.topic(section, "AF_XDP zero-copy").zeroCopy(via)
}

// examineCards reports on each hardware interface that is up, and that no RDMA port has spoken for.
func (r *Report) examineCards() {
	links, _ := netlink.LinkList() // with no list, there is nothing to report
	for _, link := range links {
		name := link.Attrs().Name
		examined := slices.ContainsFunc(r.Ports, func(port Port) bool { return port.Interface == name })
		if examined || link.Type() != "device" || link.Attrs().EncapType == "loopback" {
			continue
		}
		if card, err := route.ByName(name); err == nil && card.Up {
			r.examineInterface(card)
		}
	}
}

func speed(bitsPerSecond float64) string {
	if bitsPerSecond <= 0 {
		return "speed unknown"
	}
	return units.Rate(bitsPerSecond, "b/s")
}

func (t topic) down(link *route.Interface) {
	t.addf(Warn, "sudo ip link set "+quote(link.Name)+" up  # and check the cable", "down")
}

func (t topic) mtu(link *route.Interface) {
	const ipv4AndUDP = 28
	if link.MTU >= jumboMTU {
		t.okf("%d", link.MTU)
		return
	}
	t.addf(Note, fmt.Sprintf("sudo ip link set %s mtu %d", quote(link.Name), jumboMTU),
		"%d: a payload over %d bytes does not fit a frame", link.MTU, link.MTU-ipv4AndUDP)
}

func (t topic) node(node int) {
	if node < 0 {
		t.okf("none")
	} else if cpus := readText(fmt.Sprintf("/sys/devices/system/node/node%d/cpulist", node)); cpus != "" {
		t.okf("%d: give --cpu one of %s", node, cpus)
	} else {
		t.okf("%d", node)
	}
}
