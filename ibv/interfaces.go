package ibv

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
)

// interfaces asks the GID table, which also knows bonds and VLANs, and failing
// that the PCI function. Both may name interfaces of other network namespaces,
// where a name or an index means something else, so each is checked by its address.
func (d *Device) interfaces(port Port) (names []string) {
	for _, gid := range port.GIDs {
		link, err := net.InterfaceByIndex(gid.InterfaceIndex)
		if err != nil || slices.Contains(names, link.Name) || !ownsGID(link, gid) {
			continue
		}
		if name, err := d.readText(fmt.Sprintf("ports/%d/gid_attrs/ndevs/%d", port.Number, gid.Index)); err != nil || name == link.Name {
			names = append(names, link.Name)
		}
	}
	if len(names) > 0 {
		return names
	}
	entries, _ := os.ReadDir(filepath.Join(d.sysfs, "device/net")) // a port need not have an interface
	for _, entry := range entries {
		index, err := d.readNumber("device/net/" + entry.Name() + "/dev_port")
		if (d.attributes.Ports == 1 || err == nil && int(index) == port.Number-1) && d.isLocal(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// ownsGID reports whether the kernel would have made the GID for that interface:
// from its MAC address, or from one of its IP addresses.
func ownsGID(link *net.Interface, gid GID) bool {
	// The default GID has the halves of the MAC address around two other bytes, and one bit may differ.
	id, mac := gid.Addr.As16(), link.HardwareAddr
	if gid.Addr.IsLinkLocalUnicast() && len(mac) == 6 && id[8]|2 == mac[0]|2 && bytes.Equal(id[9:11], mac[1:3]) &&
		bytes.Equal(id[13:], mac[3:]) {
		return true
	}
	addresses, _ := link.Addrs()
	return slices.ContainsFunc(addresses, func(address net.Addr) bool {
		prefix, ok := address.(*net.IPNet)
		return ok && prefix.IP.Equal(id[:])
	})
}

// isLocal reports whether the PCI function's interface of that name is the one in this namespace.
func (d *Device) isLocal(name string) bool {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return false
	}
	address, err := d.readText("device/net/" + name + "/address")
	return err != nil || address == link.HardwareAddr.String()
}
