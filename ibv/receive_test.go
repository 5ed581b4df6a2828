//go:build !noverbs

package ibv_test

import (
	"bytes"
	"encoding/binary"
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/emulation"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// A listener is a raw-packet QP at the near end of a link, with a socket at the far end.
type listener struct {
	*rig
	nic    *emulation.Host
	link   *testenv.Link
	qp     *ibv.QP
	socket *net.UDPConn
}

func newListener(t *testing.T) *listener {
	l := new(listener)
	l.nic, l.link = onCard(t, card.Options{})
	if l.nic == nil {
		return nil
	}
	l.socket, l.rig = farSocket(t, l.link), newRig(t, "mlx5_0", true)
	l.qp = l.rawQP()
	return l
}

func (l *listener) steer(addr string, port, vlan uint16) {
	testenv.Must(l.t, l.qp.AddFlow(ibv.Flow{MAC: l.link.Near.MAC, Destination: endpoint(addr, port), VLAN: vlan}))
}

func (l *listener) write(addr string, port uint16, payload string) {
	testenv.Must(l.t, second(l.socket.WriteToUDPAddrPort([]byte(payload), endpoint(addr, port))))
}

func (l *listener) frame(c stamped) []byte {
	testenv.Must(l.t, c.Err())
	expect(l.t, "received", c.Received(), true)
	return l.slot(int(c.ID))[:c.Bytes]
}

func TestFlowsPickTheirFrames(t *testing.T) {
	l := newListener(t)
	if l == nil {
		return
	}
	v4, v6 := l.link.Near.IPv4, l.link.Near.IPv6
	l.lend(l.qp, 8, 2048)
	l.steer(v4, 1000, 0)
	l.steer(v6, 2000, 0)
	l.steer("0.0.0.0", 3000, 0)
	l.steer("192.0.2.99", 4000, 0)
	testenv.Must(t, l.qp.AddFlow(ibv.Flow{MAC: l.link.Far.MAC, Destination: endpoint(v4, 5000)}))
	for _, c := range []struct {
		addr           string
		missed, picked uint16
		headers        int
	}{{v4, 2000, 1000, 42}, {v6, 3000, 2000, 62}, {v4, 4000, 3000, 42}, {v4, 5000, 1000, 42}} {
		before, err := l.device.Ticks()
		testenv.Must(t, err)
		l.write(c.addr, c.missed, "missed")
		l.write(c.addr, c.picked, "picked")
		completion := l.await(1)[0]
		frame := l.frame(completion)
		expect(t, "verdict", completion.ChecksumOK(), c.addr == v4)
		expect(t, "length", len(frame), max(60, c.headers+6))
		expect(t, "payload", string(frame[c.headers:][:6]), "picked")
		if delay := l.device.Attributes().Clock.Between(before, completion.ticks); delay > patience {
			t.Errorf("stamped %v after it was sent", delay)
		}
	}
	expectError(t, l.qp.AddFlow(ibv.Flow{}), unix.EINVAL)
}

func TestFlowTakesItsFramesFromTheKernel(t *testing.T) {
	l := newListener(t)
	if l == nil {
		return
	}
	sink := testenv.Listen(t, ":1000")
	l.lend(l.qp, 2, 2048)
	for _, addr := range []string{l.link.Near.IPv4, l.link.Near.IPv6} {
		l.steer(addr, 1000, 0)
		l.write(addr, 1000, "steered")
		l.await(1)
		testenv.Must(t, l.qp.RemoveFlows())
		l.write(addr, 1000, "left alone")
		expect(t, "what the socket gets", string(sink.Take(1)[0].Payload), "left alone")
	}
}

func TestVLANFlowKeepsTheTag(t *testing.T) {
	l := newListener(t)
	if l == nil {
		return
	}
	l.lend(l.qp, 4, 2048)
	l.steer(l.link.Near.IPv4, 1000, 7)
	var frame []byte
	l.link.AtFar(func() {
		far, err := net.InterfaceByName(l.link.Far.Name)
		testenv.Must(t, err)
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0)
		testenv.Must(t, err)
		defer unix.Close(fd)
		for _, vlan := range []uint16{0, 8, 7} {
			frame = udpFrame(t, l.link.Far, l.link.Near, vlan, 1000, make([]byte, 100))
			testenv.Must(t, unix.Sendto(fd, frame, 0, &unix.SockaddrLinklayer{Ifindex: far.Index}))
		}
	})
	if got := l.frame(l.await(1)[0]); !bytes.Equal(got, frame) {
		t.Errorf("got %x, want %x", got, frame)
	}
}

func TestFramesWithNoReceiveAreCounted(t *testing.T) {
	l := newListener(t)
	if l == nil {
		return
	}
	l.lend(l.qp, 1, 2048)
	l.steer(l.link.Near.IPv4, 1000, 0)
	l.write(l.link.Near.IPv4, 1000, "resolves the neighbour")
	l.await(1)

	// One GSO buffer of ten datagrams, which the link must cut up and give checksums.
	l.lend(l.qp, 3, 2048)
	raw, err := l.socket.SyscallConn()
	testenv.Must(t, err)
	testenv.Must(t, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_SEGMENT, 20) }))
	testenv.Must(t, err)
	l.write(l.link.Near.IPv4, 1000, string(bytes.Repeat([]byte("0123456789"), 20)))
	for _, c := range l.await(3) {
		frame, sum := l.frame(c), unix.IPPROTO_UDP+28
		for i := 26; i < len(frame); i += 2 { // from the addresses on
			sum += int(binary.BigEndian.Uint16(frame[i:]))
		}
		expect(t, "length and checksum", [2]int{len(frame), sum % 0xffff}, [2]int{62, 0})
	}
	testenv.Must(t, l.qp.RemoveFlows())
	l.write(l.link.Near.IPv4, 1000, "too late")
	drops, err := l.device.ReceiveDrops(1)
	testenv.Must(t, err)
	expect(t, "drops", [2]int{int(drops), l.nic.Report().Dropped}, [2]int{7, 7})
}

func TestFrameTooLongForItsBufferFailsTheQP(t *testing.T) {
	l := newListener(t)
	if l == nil {
		return
	}
	l.lend(l.qp, 2, 64)
	l.steer(l.link.Near.IPv4, 1000, 0)
	l.write(l.link.Near.IPv4, 1000, string(make([]byte, 23)))
	completions := l.await(2)
	expect(t, "first", completions[0].Status, ibv.StatusLocalLength)
	expect(t, "second", completions[1].Status, ibv.StatusFlushed)
}
