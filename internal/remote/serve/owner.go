package serve

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
)

var errOtherUser = errors.New("without a token, only the server's own user may store files (give --token-file at both ends)")

// checkOwnUser asks the kernel whether this process's user owns the client's end of a TCP connection within this host.
func checkOwnUser(client, server netip.AddrPort) error {
	from, to := net.TCPAddrFromAddrPort(client), net.TCPAddrFromAddrPort(server)
	socket, err := netlink.SocketGet(from, to)
	if err != nil {
		return fmt.Errorf("%w, and the client's user is unknown: %w", errOtherUser, err)
	}
	// The look-up goes by the ports alone.
	sameEnds := socket.ID.Source.Equal(from.IP) && socket.ID.Destination.Equal(to.IP)
	// A socket that its owner has closed is listed as root's.
	open := socket.State == netlink.TCP_ESTABLISHED && socket.INode != 0
	if !sameEnds || !open || int(socket.UID) != os.Geteuid() {
		return errOtherUser
	}
	return nil
}
