package egress

import (
	"fmt"
	"net/netip"

	"github.com/udpreplay/udpreplay/internal/packet/route"
)

// A network asks the Host once for each route and each interface.
type network struct {
	Host
	options    *Options
	chosen     *route.Interface // by Options.Interface or Options.Bind; nil if by neither
	interfaces map[int]*route.Interface
	routes     map[routeKey]route.Route
}

type routeKey struct {
	dst    netip.Addr
	pinned bool
}

// pinsSocket reports whether the chosen interface overrules a socket's route to dst.
// A local address alone does so only where no route could decide.
func (n *network) pinsSocket(dst netip.Addr) bool {
	return n.pinsFrames(dst) && (n.options.Interface != "" || !dst.IsGlobalUnicast())
}

func (n *network) pinsFrames(dst netip.Addr) bool { return n.chosen != nil && !dst.IsLoopback() }

// routeTo finds the route to dst: by the chosen interface, if it is pinned.
func (n *network) routeTo(dst netip.Addr, pinned bool) (_ route.Route, err error) {
	found, known := n.routes[routeKey{dst, pinned}]
	if !known {
		var via *route.Interface
		if pinned {
			via = n.chosen
		}
		if found, err = n.Lookup(dst, via, n.options.Bind); err == nil {
			n.routes[routeKey{dst, pinned}] = found
		}
	}
	return found, err
}

func (n *network) interfaceAt(index int) (_ *route.Interface, err error) {
	found := n.interfaces[index]
	if found == nil {
		if found, err = n.ByIndex(index); err == nil {
			n.interfaces[index] = found
		}
	}
	return found, err
}

func (n *network) checkBind(dst netip.Addr) error {
	if bind := n.options.Bind; bind.IsValid() && !bind.IsUnspecified() && bind.Is4() != dst.Is4() && !dst.IsLoopback() {
		return fmt.Errorf("cannot send from %s to %s, which is of another address family: pass --interface in place of --bind", bind, dst)
	}
	return nil
}

// checkUp refuses an interface that would take packets and drop them.
func checkUp(via *route.Interface) error {
	if !via.Up {
		return fmt.Errorf("%s is down or has no carrier: check its cable, and run `ip link set %[1]s up`", via.Name)
	}
	return nil
}
