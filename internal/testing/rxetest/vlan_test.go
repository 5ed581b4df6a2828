package rxetest

import (
	"bytes"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// addVLAN puts vlan7 on an interface. This test runs in the guest because that
// kernel surely has VLANs.
func addVLAN(t *testing.T, parent string, protocol netlink.VlanProtocol, prefixes ...string) {
	below, err := netlink.LinkByName(parent)
	testenv.Must(t, err)
	vlan := &netlink.Vlan{LinkAttrs: netlink.NewLinkAttrs(), VlanId: 7, VlanProtocol: protocol}
	vlan.Name, vlan.ParentIndex = "vlan7", below.Attrs().Index
	if err := netlink.LinkAdd(vlan); err != nil {
		testenv.Missing(t, "VLAN interfaces (module 8021q)")
	}
	for _, prefix := range prefixes {
		addr, err := netlink.ParseAddr(prefix)
		testenv.Must(t, err)
		addr.Flags = unix.IFA_F_NODAD
		testenv.Must(t, netlink.AddrAdd(vlan, addr))
	}
	testenv.Must(t, netlink.LinkSetUp(vlan))
}

func TestFramesCarryTheVLANTag(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	link := testenv.NewLink(t, 0, 1500)
	addVLAN(t, link.Near.Name, netlink.VLAN_PROTOCOL_8021Q, "203.0.113.1/24", "2001:db8:7::1/64")
	var sink *testenv.Sink
	link.AtFar(func() {
		addVLAN(t, link.Far.Name, netlink.VLAN_PROTOCOL_8021Q, "203.0.113.2/24", "2001:db8:7::2/64")
		sink = testenv.Listen(t, ":7148")
		sink.Join("vlan7", "239.1.0.1") // so an untagged frame does not reach it
	})
	datagrams := append(capgen.Numbered(1, 0), capgen.Numbered(1, 1452)...)
	capture := capgen.Write(t, datagrams)
	for _, c := range []struct {
		mode    string
		roceOff bool
		where   []string
	}{
		{"ibv", false, []string{"--host", "203.0.113.2"}},
		{"ibv", true, []string{"--host", "2001:db8:7::2"}},
		{"ibv", true, []string{"--host", "239.1.0.1", "-i", "vlan7"}},
		{"xdp", false, []string{"--host", "239.1.0.1", "--bind", "203.0.113.1"}},
	} {
		nic := card.New(t, card.Options{Devices: []card.Device{{RoCEOff: c.roceOff}}})
		testenv.Run(t, nic.Attach(testenv.Udpreplay(t, append(c.where, "--mode", c.mode, "--port", "7148", capture)...))).Expect(0)
		for i, got := range sink.Take(2) {
			if source := got.Src.Addr().String(); !bytes.Equal(got.Payload, datagrams[i].Payload) ||
				source != "203.0.113.1" && source != "2001:db8:7::1" {
				t.Errorf("%+v: %d bytes came from %s", c, len(got.Payload), source)
			}
		}
	}
}

func TestFlowRulesNeedAnOrdinaryVLAN(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	link := testenv.NewLink(t, 0, 1500)
	addVLAN(t, link.Near.Name, netlink.VLAN_PROTOCOL_8021AD, "203.0.113.1/24")
	nic := card.New(t, card.Options{})
	receiver := testenv.Udpreplay(t, "recv", "--mode", "ibv", "--duration", "1s", "203.0.113.1:7148")
	testenv.Run(t, nic.Attach(receiver)).Expect(1, "802.1ad tag of vlan7")
}

func TestXDPRefusesJumboFramesWithoutMultiBuffer(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	link := testenv.NewLink(t, 0, 9000)
	sink := link.Listen(7148)
	got := testenv.Run(t, testenv.Udpreplay(t, "--mode", "xdp", "--host", link.Far.IPv4, "--port", "7148", "--repeat", "100", "8000"))
	if got.Status == 0 { // Linux 6.6 or later
		sink.Take(100)
		return
	}
	got.Expect(1, "multi-buffer", "--mode socket")
	sink.Take(0)
}

func TestDropsBelowAVLANOrBondAreCounted(t *testing.T) {
	for _, kind := range []string{"vlan", "bond"} {
		t.Run(kind, func(t *testing.T) {
			if testenv.Isolate(t) {
				testenv.CheckDropsBelow(t, kind)
			}
		})
	}
}
