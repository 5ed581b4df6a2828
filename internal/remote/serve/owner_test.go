package serve

import (
	"errors"
	"net"
	"net/netip"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestOnlyAnOpenConnectionProvesItsUser(t *testing.T) {
	if !testenv.Isolate(t) { // where this process is root, which closed sockets seem to be too
		return
	}
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		listener, err := net.Listen("tcp", address)
		testenv.Must(t, err)
		defer listener.Close()
		conn, err := net.Dial("tcp", listener.Addr().String())
		testenv.Must(t, err)
		client, server := conn.LocalAddr().(*net.TCPAddr).AddrPort(), conn.RemoteAddr().(*net.TCPAddr).AddrPort()
		testenv.Must(t, checkOwnUser(client, server))

		neighbour := netip.AddrPortFrom(client.Addr().Next(), client.Port())
		if err := checkOwnUser(neighbour, server); !errors.Is(err, errOtherUser) {
			t.Errorf("%v passes for %v: %v", neighbour, client, err)
		}
		testenv.Must(t, conn.Close())
		if err := checkOwnUser(client, server); !errors.Is(err, errOtherUser) {
			t.Errorf("the closed %v gives %v", client, err)
		}
	}
}
