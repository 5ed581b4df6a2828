package card

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

const gidTableLength = 32 // as testdata/device.c reports it

// describe writes what the kernel shows of a card in sysfs.
func describe(t testing.TB, sysfs string, index int, device Device, dropCounter bool) {
	t.Helper()
	link, err := netlink.LinkByName(device.interfaceName(index))
	testenv.Must(t, err)
	attrs, name := link.Attrs(), fmt.Sprint("mlx5_", index)
	verbs, card := fmt.Sprintf("infiniband_verbs/uverbs%d/", index), "infiniband/"+name+"/"
	port, netdev := card+"ports/1/", card+"device/net/"+attrs.Name+"/"
	files := map[string]string{
		"infiniband_verbs/abi_version": "6",
		verbs + "abi_version":          "1",
		verbs + "dev":                  "1:3", // that of /dev/null
		verbs + "ibdev":                name,
		card + "node_type":             "1: CA",
		card + "node_guid":             fmt.Sprintf("0200:00ff:fe00:%04x", index+1),
		card + "device/modalias":       "pci:v000015B3d00001017sv000015B3sd00000007bc02sc00i00",
		card + "device/numa_node":      "-1",
		netdev + "dev_port":            "0",
		netdev + "ifindex":             fmt.Sprint(attrs.Index),
		netdev + "address":             attrs.HardwareAddr.String(),
	}
	if dropCounter {
		files[port+"hw_counters/out_of_buffer"] = "0"
	}
	var table []gid
	if !device.RoCEOff {
		table = gidsOf(t, link)
	}
	for i := range gidTableLength { // each GID has an entry for each version of RoCE
		address := netip.IPv6Unspecified()
		if i/2 < len(table) {
			address = table[i/2].address
			files[fmt.Sprint(port, "gid_attrs/ndevs/", i)] = table[i/2].link
		}
		files[fmt.Sprint(port, "gid_attrs/types/", i)] = []string{"IB/RoCE v1", "RoCE v2"}[i%2]
		files[fmt.Sprint(port, "gids/", i)] = expanded(address)
	}
	for path, text := range files {
		path = filepath.Join(sysfs, "class", path)
		testenv.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		testenv.Must(t, os.WriteFile(path, []byte(text+"\n"), 0o644))
	}
}

// expanded writes every digit of an address, as the kernel does.
func expanded(address netip.Addr) string {
	var groups []string
	for pair := range slices.Chunk(new(address.As16())[:], 2) {
		groups = append(groups, fmt.Sprintf("%x", pair))
	}
	return strings.Join(groups, ":")
}

type gid struct {
	address netip.Addr
	link    string
}

// gidsOf gives the default GID, and one for each address of the link and of its VLANs.
func gidsOf(t testing.TB, link netlink.Link) []gid {
	mac := append(link.Attrs().HardwareAddr, make(net.HardwareAddr, 6)...) // loopback has none
	table := []gid{{netip.AddrFrom16([16]byte{0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}),
		link.Attrs().Name}}
	all, err := netlink.LinkList()
	testenv.Must(t, err)
	for _, other := range all {
		if other.Attrs().Index != link.Attrs().Index && (other.Type() != "vlan" || other.Attrs().ParentIndex != link.Attrs().Index) {
			continue
		}
		addresses, _ := netlink.AddrList(other, netlink.FAMILY_ALL) // an interrupted dump still gives those that stood
		for _, address := range addresses {
			if entry := (gid{netip.AddrFrom16([16]byte(address.IP.To16())), other.Attrs().Name}); !slices.Contains(table, entry) {
				table = append(table, entry)
			}
		}
	}
	return table
}
