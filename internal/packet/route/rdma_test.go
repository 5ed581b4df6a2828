package route

import (
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestVLANBelow(t *testing.T) {
	const here, elsewhere = -1, 0
	cases := []struct {
		name, kind                string
		parent, master, namespace int // links are numbered from 1
		want                      bool
	}{
		{"card", "device", 0, 2, here, false},
		{"bond", "bond", 0, 0, here, false},
		{"VLAN on the bond", "vlan", 2, 4, here, false},
		{"bridge on the VLAN", "bridge", 0, 0, here, true},
		{"macvlan on the bridge", "macvlan", 4, 0, here, true},
		{"macvlan on the bond", "macvlan", 2, 0, here, false},
		{"macvlan on another namespace's link", "macvlan", 3, 0, elsewhere, false},
		{"one of a pair", "veth", 9, 0, here, false},
		{"the other", "veth", 8, 0, here, false},
	}
	var links []netlink.Link
	for i, c := range cases {
		attrs := netlink.LinkAttrs{Index: i + 1, ParentIndex: c.parent, MasterIndex: c.master, NetNsID: c.namespace}
		links = append(links, &netlink.GenericLink{LinkAttrs: attrs, LinkType: c.kind})
	}
	for i, c := range cases {
		if got := vlanBelow(links, i+1); got != c.want {
			t.Errorf("%s: %v", c.name, got)
		}
	}
}

func TestPortCarriesOnlyTheInterfacesThatItLists(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	for i := range 3 {
		testenv.NewLink(t, i, 1500)
	}
	port := RDMAPort{Port: ibv.Port{Interfaces: []string{"near0", "near1"}}}
	for name, want := range map[string]bool{"near0": true, "near1": true, "near2": false} {
		via, err := ByName(name)
		testenv.Must(t, err)
		if got := port.Carries(via); got != want {
			t.Errorf("%s: %v", name, got)
		}
	}
}
