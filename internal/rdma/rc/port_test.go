package rc

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/ibv"
)

func TestIPoIBInterfaceGivesItsPortAndPartition(t *testing.T) {
	address := append(make([]byte, 12), 1, 2, 3, 4, 5, 6, 7, 8)
	guid, pkey := ipoibIdentity(&netlink.IPoIB{LinkAttrs: netlink.LinkAttrs{HardwareAddr: address}, Pkey: 0x8001})
	if !bytes.Equal(guid, address[12:]) || pkey != 0x8001 {
		t.Errorf("GUID %x, partition %#x", guid, pkey)
	}
	if guid, _ := ipoibIdentity(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{HardwareAddr: address[:6]}}); guid != nil {
		t.Errorf("an Ethernet interface has the GUID %x", guid)
	}
}

func TestBestSource(t *testing.T) {
	at := func(name string, kind ibv.GIDType, address string) source {
		port := ibv.Port{Ethernet: kind != ibv.GIDInfiniBand, Interfaces: []string{name}}
		return source{device: name, port: port, gid: ibv.GID{Addr: netip.AddrFrom16(netip.MustParseAddr(address).As16()), Type: kind}}
	}
	roce := []source{
		at("link1", ibv.GIDRoCEv2, "fe80::1"), at("link2", ibv.GIDRoCEv2, "fe80::1"), at("six", ibv.GIDRoCEv2, "2001:db8::1"),
		at("old", ibv.GIDRoCEv1, "192.0.2.1"), at("new", ibv.GIDRoCEv2, "192.0.2.1"), at("only old", ibv.GIDRoCEv1, "198.51.100.1"),
	}
	mixed := append([]source{at("ib1", ibv.GIDInfiniBand, "fe80::a"), at("ib2", ibv.GIDInfiniBand, "fe80::b")}, roce...)
	for _, c := range []struct {
		sources     []source
		local, want string
		guid        []byte
	}{
		{mixed, "192.0.2.1", "new", nil},
		{mixed, "198.51.100.1", "only old", nil},
		{mixed, "2001:db8::1", "six", nil},
		{mixed, "fe80::1%link2", "link2", nil},
		{mixed, "203.0.113.1", "ib1", nil},
		{mixed, "203.0.113.1", "ib2", []byte{0, 0, 0, 0, 0, 0, 0, 0xb}},
		{roce, "203.0.113.1", "", nil},
		{roce, "127.0.0.1", "new", nil},
		{roce[:3], "::1", "six", nil},
		{roce[:2], "127.0.0.1", "link1", nil},
	} {
		if got, _ := bestSource(c.sources, netip.MustParseAddr(c.local), c.guid); got.device != c.want {
			t.Errorf("%s takes %q, want %q", c.local, got.device, c.want)
		}
	}
}

func TestPath(t *testing.T) {
	here, peer := goodTerms().Terms.Endpoint, goodTerms().Terms.Endpoint
	peer.GID[15], peer.MTU, peer.QPN, peer.PSN = 2, 1024, 18, 7
	path, err := here.pathTo(peer, netip.MustParseAddr("192.0.2.2"))
	want := ibv.Path{RemoteQP: 18, LocalPSN: 0xabcdef, RemotePSN: 7, MTU: 1024, RemoteGID: netip.MustParseAddr("::ffff:192.0.2.2")}
	if err != nil || path != want {
		t.Errorf("the path is %+v, %v", path, err)
	}
	for _, from := range []string{"192.0.2.3", "127.0.0.1"} {
		if _, err := here.pathTo(peer, netip.MustParseAddr(from)); err == nil {
			t.Errorf("a peer at %s may name another host", from)
		}
	}
	here.Addressing, here.NeedsGID = infiniBand, 0
	peer.Addressing, peer.NeedsGID, peer.LID = infiniBand, 0, 9
	if path, err := here.pathTo(peer, netip.MustParseAddr("192.0.2.3")); err != nil || path.RemoteLID != 9 || path.RemoteGID.IsValid() {
		t.Errorf("the InfiniBand path is %+v, %v", path, err)
	}
}
