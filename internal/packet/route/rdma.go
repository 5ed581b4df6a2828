package route

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
)

// An RDMAPort is a port of an RDMA device, and what trying it showed.
type RDMAPort struct {
	Device string
	ibv.Attributes
	ibv.Port
	// NoRawQP says why a raw-packet QP could not be created, and is nil if one could.
	NoRawQP error
}

// RDMAPorts lists the host's RDMA ports. Only creating a raw-packet QP shows
// whether a port has them, so it does that on each. Nothing is sent.
func RDMAPorts() ([]RDMAPort, error) {
	names, err := ibv.Devices()
	if err != nil {
		return nil, err
	}
	var ports []RDMAPort
	for _, name := range names {
		device, err := ibv.Open(name)
		if err != nil {
			ports = append(ports, RDMAPort{Device: name, NoRawQP: err})
			continue
		}
		for number := 1; number <= device.Attributes().Ports; number++ {
			port := RDMAPort{Device: name, Attributes: device.Attributes()}
			port.Port, port.NoRawQP = device.Port(number)
			if port.NoRawQP == nil {
				port.NoRawQP = tryRawQP(device, port.Port)
			}
			ports = append(ports, port)
		}
		if err := device.Close(); err != nil {
			return nil, err
		}
	}
	return ports, nil
}

func tryRawQP(device *ibv.Device, port ibv.Port) error {
	if !port.Ethernet && !port.Connectable {
		return fmt.Errorf("it is on a network of its own, as EFA is, and raw-packet QPs need Ethernet: %w", errors.ErrUnsupported)
	}
	if !port.Ethernet {
		return fmt.Errorf("it runs InfiniBand, and raw-packet QPs need Ethernet: %w", errors.ErrUnsupported)
	}
	pd, err := device.NewPD()
	if err != nil {
		return err
	}
	defer pd.Close()
	cq, err := device.NewCQ(ibv.CQConfig{Depth: 2})
	if err != nil {
		return err
	}
	defer cq.Close()
	qp, err := pd.NewRawQP(ibv.QPConfig{Port: port.Number, SendCQ: cq})
	if err != nil {
		return err
	}
	if len(port.Interfaces) == 0 {
		err = errors.New("it has no network interface in this namespace")
	}
	return errors.Join(err, qp.Close())
}

// String names the port as people know it: "mlx5_0 port 1 (eth2)".
func (p *RDMAPort) String() string {
	name := fmt.Sprintf("%s port %d", p.Device, max(p.Number, 1))
	if len(p.Interfaces) > 0 {
		name += " (" + p.Interfaces[0] + ")"
	}
	return name
}

// Carries reports whether the frames of an interface leave by this port, with
// no tags but its Tags.
func (p *RDMAPort) Carries(i *Interface) bool {
	if slices.Index(p.Interfaces, i.Name) == 0 {
		return true
	}
	base, err := ByIndex(i.Base) // a VLAN has no GID if RoCE is off
	if err != nil || !slices.Contains(p.Interfaces, i.Name) && !slices.Contains(p.Interfaces, base.Name) {
		return false
	}
	if base.Name == p.Interfaces[0] {
		return true
	}
	// Whatever is stacked on the port has GIDs, even a bridge or macvlan on a VLAN.
	links, err := dump(netlink.LinkList)
	return err == nil && !vlanBelow(links, base.Index)
}

// vlanBelow reports whether the link with this index rests on a VLAN.
func vlanBelow(links []netlink.Link, index int) bool {
	// Leaving the link out ends any cycle.
	others := slices.DeleteFunc(slices.Clone(links), func(link netlink.Link) bool { return link.Attrs().Index == index })
	return slices.ContainsFunc(below(links, index), func(link netlink.Link) bool {
		return link.Type() == "vlan" || vlanBelow(others, link.Attrs().Index)
	})
}

// RawPorts lists the ports that have raw-packet QPs: at least one, or else the
// error gives the reason and the fix. If via is not nil, only its port counts.
func RawPorts(via *Interface) ([]RDMAPort, error) {
	ports, err := RDMAPorts()
	if err != nil {
		return nil, err
	}
	if all := PortNames(ports); via != nil {
		// A device that would not open has no number, and may be the one.
		ports = slices.DeleteFunc(ports, func(p RDMAPort) bool { return p.Number > 0 && !p.Carries(via) })
		if len(ports) == 0 {
			return nil, fmt.Errorf("%s belongs to no RDMA device; this host has %s", via.Name, all)
		}
	}
	if len(ports) == 0 {
		return nil, errors.New("no RDMA device has a port")
	}
	// A missing permission is the reason most worth telling, since it can be mended.
	refused := ports[max(slices.IndexFunc(ports, func(p RDMAPort) bool { return errors.Is(p.NoRawQP, unix.EPERM) }), 0)]
	ports = slices.DeleteFunc(ports, func(p RDMAPort) bool { return p.NoRawQP != nil })
	if len(ports) > 0 {
		return ports, nil
	}
	err = fmt.Errorf("%s: %w", &refused, refused.NoRawQP)
	if (refused.Connectable || refused.Number == 0) && (errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EPERM)) {
		err = fmt.Errorf("%w; soft-RoCE and other devices without raw-packet QPs can use --rdma", err)
	}
	return nil, err
}

// PortNames lists ports for a message.
func PortNames(ports []RDMAPort) string {
	names := make([]string, len(ports))
	for i := range ports {
		names[i] = ports[i].String()
	}
	return strings.Join(names, ", ")
}
