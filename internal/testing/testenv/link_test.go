package testenv

import (
	"net"
	"testing"
	"time"
)

func TestLinkJoinsTwoHosts(t *testing.T) {
	if !Isolate(t) {
		return
	}
	link := NewLink(t, 1, 9000)
	for _, host := range []string{link.Far.IPv4, link.Far.IPv6} {
		address := net.JoinHostPort(host, "7148")
		var far net.PacketConn
		var err error
		link.AtFar(func() { far, err = net.ListenPacket("udp", address) })
		Must(t, err)
		near, err := net.Dial("udp", address)
		Must(t, err)
		_, err = near.Write(make([]byte, 8000))
		Must(t, err)
		Must(t, far.SetDeadline(time.Now().Add(patience)))
		if n, _, err := far.ReadFrom(make([]byte, 9000)); n != 8000 {
			t.Fatalf("%s received %d bytes: %v", host, n, err)
		}
	}
}
