package doctor

import (
	"errors"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/route"
)

// shapers are the queueing disciplines that exist to hold traffic back.
var shapers = []string{"tbf", "htb", "hfsc", "cake", "netem", "taprio", "cbs"}

// queueing names the queueing disciplines that packets from sockets pass, also on the interfaces below link.
func (t topic) queueing(link *route.Interface) {
	var described []string
	for _, layer := range slices.Concat(route.Layers([]*route.Interface{link})...) {
		kinds, err := disciplines(layer)
		if err != nil {
			t.addf(Note, "", "unknown: %v", err)
			return
		}
		if at := slices.IndexFunc(kinds, func(kind string) bool { return slices.Contains(shapers, kind) }); at >= 0 {
			t.addf(Warn, "sudo tc qdisc del dev "+quote(layer.Name)+" root",
				"%s on %s may limit the rate of sockets", kinds[at], layer.Name)
			return
		}
		if len(kinds) > 0 {
			described = append(described, strings.Join(kinds, " and ")+" on "+layer.Name)
		}
	}
	if len(described) == 0 {
		described = []string{"none"}
	}
	t.okf("%s", strings.Join(described, ", "))
}

// disciplines lists each kind once, and only those that hold outgoing packets.
func disciplines(link *route.Interface) (kinds []string, err error) {
	queues, err := netlink.QdiscList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: link.Index}})
	if errors.Is(err, unix.EOPNOTSUPP) { // a kernel built without any
		return nil, nil
	}
	for _, queue := range queues {
		kind := queue.Type()
		if kind != "noqueue" && queue.Attrs().Parent != netlink.HANDLE_INGRESS && !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	return kinds, err
}

// zeroCopy says whether --mode xdp can send from link without copying.
func (t topic) zeroCopy(link *route.Interface) {
	switch offered, err := offersZeroCopy(link); {
	case err != nil:
		t.addf(Note, "", "unknown: drivers announce it from Linux 6.3 on, and a replay with --mode xdp says which mode it got")
	case !offered:
		t.addf(Note, "", "the driver does not offer it, so --mode xdp copies each frame")
	case !link.NativeXDP:
		t.addf(Note, "sudo xdp-filter load --mode native "+quote(link.Name)+"  # from xdp-tools; it lets everything through",
			"the driver offers it, but --mode xdp copies each frame until the driver runs an XDP program")
	default:
		t.okf("the driver offers it, and runs an XDP program")
	}
}

func offersZeroCopy(link *route.Interface) (bool, error) {
	const ( // from linux/netdev.h
		commandGetDevice  = 1
		attributeIndex    = 1
		attributeFeatures = 3
		featureZeroCopy   = 8
	)
	family, err := netlink.GenlFamilyGet("netdev")
	if err != nil {
		return false, err
	}
	request := nl.NewNetlinkRequest(int(family.ID), 0)
	request.AddRawData([]byte{commandGetDevice, byte(family.Version), 0, 0})
	request.AddRawData(nl.NewRtAttr(attributeIndex, nl.Uint32Attr(uint32(link.Index))).Serialize())
	replies, err := request.Execute(unix.NETLINK_GENERIC, family.ID)
	if err != nil || len(replies) == 0 {
		return false, err
	}
	attributes, err := nl.ParseRouteAttrAsMap(replies[0][nl.SizeofGenlmsg:])
	features := attributes[attributeFeatures].Value
	return len(features) == 8 && nl.NativeEndian().Uint64(features)&featureZeroCopy != 0, err
}
