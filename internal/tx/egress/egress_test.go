package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/pcap"
)

// testHost has these interfaces, by their indices. 10.N.0.0/16 lies on number N, where every
// host but 10.N.0.99 answers. Multicast has no route. The first ports of them have raw-packet
// QPs.
func testHost(ports int) Host {
	interfaces := map[int]*route.Interface{
		2: {Name: "card0", MTU: 9000, Up: true, MAC: frame.MAC{2, 2}}, 3: {Name: "card1", MTU: 9000, Up: true, MAC: frame.MAC{2, 3}},
		4: {Name: "office", MTU: 1500, Up: true, MAC: frame.MAC{2, 4}}, 5: {Name: "unplugged", MAC: frame.MAC{2, 5}},
		6: {Name: "tunnel", Up: true},
	}
	named := map[string]*route.Interface{}
	for index, i := range interfaces {
		i.Index, i.Base, named[i.Name] = index, index, i
	}
	return Host{
		Chosen:  func(name string, _ netip.Addr) (*route.Interface, error) { return named[name], nil },
		ByName:  func(name string) (*route.Interface, error) { return named[name], nil },
		ByIndex: func(index int) (*route.Interface, error) { return interfaces[index], nil },
		Lookup: func(dst netip.Addr, via *route.Interface, _ netip.Addr) (found route.Route, _ error) {
			found.Hop = route.Hop{Interface: int(dst.As4()[1]), Addr: dst}
			switch {
			case dst.IsLoopback():
				return route.Route{Kind: route.Local}, nil
			case via != nil:
				found.Hop.Interface = via.Index
			case dst.IsMulticast():
				return found, errors.New("no route")
			}
			found.Src = netip.AddrFrom4([4]byte{10, byte(found.Hop.Interface), 0, 1})
			if dst.IsMulticast() {
				found.Kind = route.Multicast
			}
			return found, nil
		},
		Neighbours: func(_ context.Context, _ time.Duration, hops ...route.Hop) (map[route.Hop]frame.MAC, error) {
			if hops[0].Addr.As4()[3] == 99 {
				return nil, nil
			}
			return map[route.Hop]frame.MAC{hops[0]: {6, 6}}, nil
		},
		RawPorts: func(*route.Interface) (list []route.RDMAPort, err error) {
			for i := range ports {
				list = append(list, route.RDMAPort{Device: "test", Port: ibv.Port{Interfaces: []string{interfaces[2+i].Name}}})
			}
			if ports == 0 {
				err = errors.New("no device")
			}
			return list, err
		},
		Carries:     func(p *route.RDMAPort, i *route.Interface) bool { return p.Interfaces[0] == i.Name },
		ProbeXDP:    func() error { return nil },
		ReservePort: func(int) (int, io.Closer, error) { return 5000, io.NopCloser(nil), nil },
	}
}

// outcome routes flows to these addresses, and says for each how it would leave.
func outcome(t *testing.T, options Options, ports int, destinations string) string {
	var said []string
	options.Notify = func(notice string) { said = append(said, notice) }
	r, err := NewRouter(options, testHost(ports))
	for _, dst := range strings.Fields(destinations) {
		if err == nil {
			_, err = r.Route(t.Context(), frame.Flow{Src: netip.MustParseAddrPort("192.0.2.9:1"),
				Dst: netip.MustParseAddrPort(dst + ":7148")})
		}
	}
	if err == nil && r.obstacle != nil {
		err = r.turnToSockets()
	}
	if err != nil {
		return "error: " + err.Error()
	}
	for path := range r.paths.All() {
		if path.Template == nil {
			said = append(said, fmt.Sprint("socket to ", path.Dst))
			continue
		}
		built, d := make([]byte, path.Template.Len()), new(pcap.Datagram)
		path.Template.Fill(built, 0)
		testenv.Must(t, frame.Parse(d, built, false))
		said = append(said, fmt.Sprintf("frame from %v to %v, MAC %x", d.Src, d.Dst, built[:6]))
	}
	return strings.Join(said, "; ")
}

func TestEachFlowFindsItsWayOut(t *testing.T) {
	prefer, captured := Options{Mode: PreferVerbs}, Options{Mode: PreferVerbs, UseDestination: true}
	for name, c := range map[string]struct {
		Options
		ports              int
		destinations, want string
	}{
		"sockets by default": {Options{}, 1, "10.2.0.2 10.4.0.2", "socket to 127.0.0.1:8888"},
		"a card keeps addresses": {prefer, 1, "239.1.0.1 10.2.0.2",
			"frame from 10.2.0.1:5000 to 239.1.0.1:7148, MAC 01005e010001; frame from 10.2.0.1:5000 to 10.2.0.2:7148, MAC 060600000000"},
		"no card": {prefer, 0, "239.1.0.1",
			"no device; packets go to the default, localhost:8888 (--use-destination keeps the captured destinations); " +
				"socket to 127.0.0.1:8888"},
		"no card, demanded": {Options{Mode: Verbs}, 0, "", "error: cannot use verbs: no device"},
		"no card, source kept": {Options{Mode: PreferVerbs, UseSource: true}, 0, "",
			"error: cannot use verbs (with --mode socket, sockets keep"},
		"never by the office": {prefer, 1, "10.4.0.2", "frame from 10.2.0.1:5000 to 10.4.0.2:7148"},
		"asked for the office": {captured, 1, "10.2.0.2 10.4.0.2 10.2.0.3",
			"for one of test port 1 (card0); socket to 10.2.0.2:7148; socket to 10.4.0.2:7148; socket to 10.2.0.3:7148"},
		"which card":         {prefer, 2, "239.1.0.1", "error: no route selects a port"},
		"that card":          {Options{Mode: Verbs, Interface: "card1"}, 2, "239.1.0.1", "frame from 10.3.0.1:5000"},
		"both cards":         {prefer, 2, "10.2.0.2 10.3.0.2", "error: the routes leave by both card0 and card1"},
		"both cards, asked":  {captured, 2, "10.2.0.2 10.3.0.2", "socket to 10.2.0.2:7148; socket to 10.3.0.2:7148"},
		"partly this host":   {captured, 1, "127.0.0.1 10.2.0.2", "socket to 127.0.0.1:7148; frame from"},
		"a silent neighbour": {captured, 1, "10.2.0.99", "error: find the MAC address for 10.2.0.99"},
		"a given MAC": {Options{Mode: XDP, UseDestination: true, UseSource: true, DestinationMAC: []byte{8, 0, 0, 0, 0, 8}}, 0,
			"10.4.0.99", "frame from 192.0.2.9:1 to 10.4.0.99:7148, MAC 080000000008"},
		"no carrier": {Options{UseDestination: true}, 0, "10.5.0.2", "error: unplugged is down"},
		"not Ethernet": {Options{Mode: XDP, UseDestination: true}, 0, "10.6.0.2",
			"error: cannot use AF_XDP: the route to 10.6.0.2 leaves by tunnel"},
	} {
		if got := outcome(t, c.Options, c.ports, c.destinations); !strings.Contains(got, c.want) ||
			strings.HasPrefix(got, "error") != strings.HasPrefix(c.want, "error") {
			t.Errorf("%s: %s\nwant %s", name, got, c.want)
		}
	}
}

func TestOnlyFramesMustFitTheMTU(t *testing.T) {
	r, err := NewRouter(Options{Mode: PreferVerbs, UseDestination: true}, testHost(1))
	testenv.Must(t, err)
	for _, c := range []struct {
		dst     string
		refused bool
	}{{"10.2.0.2:1", true}, {"10.4.0.2:1", false}} { // the second leads to sockets
		_, err := r.Route(t.Context(), frame.Flow{Dst: netip.MustParseAddrPort(c.dst)})
		testenv.Must(t, err)
		if (r.CheckMTU(feed.Oversize{Packets: 1, Needs: 9500}) != nil) != c.refused {
			t.Errorf("after %s, long packets are refused: %v", c.dst, !c.refused)
		}
	}
}
