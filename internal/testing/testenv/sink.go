package testenv

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A Sink is an ordinary UDP socket that keeps all that it receives. So the
// kernel has checked the headers and checksums of whatever it holds.
type Sink struct {
	t    testing.TB
	conn *net.UDPConn

	mu       sync.Mutex
	arrivals []Arrival
}

// An Arrival is a datagram, with what its IP header said.
type Arrival struct {
	Src, Dst netip.AddrPort
	TTL, TOS int
	Time     time.Time // when the test read it
	Payload  []byte
}

// Number is the little-endian number with which the payload begins.
func (a Arrival) Number() int { return int(binary.LittleEndian.Uint64(a.Payload)) }

// Listen makes a sink at HOST:PORT. An unspecified host takes both families.
func Listen(t testing.TB, address string) *Sink {
	t.Helper()
	conn, err := net.ListenPacket("udp", address)
	Must(t, err)
	s := &Sink{t: t, conn: conn.(*net.UDPConn)}
	s.control(func(fd int) {
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 256<<20) != nil {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 256<<20)
		}
		for level, options := range map[int][]int{
			unix.SOL_IP:   {unix.IP_PKTINFO, unix.IP_RECVTTL, unix.IP_RECVTOS},
			unix.SOL_IPV6: {unix.IPV6_RECVPKTINFO, unix.IPV6_RECVHOPLIMIT, unix.IPV6_RECVTCLASS},
		} {
			for _, option := range options {
				_ = unix.SetsockoptInt(fd, level, option, 1) // an IPv4 socket has only the first kind
			}
		}
	})
	done := make(chan struct{})
	go func() { s.receive(); close(done) }()
	t.Cleanup(func() { _ = conn.Close(); <-done })
	return s
}

// Listen makes a sink on the far host, which joins the groups on its end of the link.
func (l *Link) Listen(port int, groups ...string) (s *Sink) {
	l.t.Helper()
	l.AtFar(func() {
		s = Listen(l.t, fmt.Sprint(":", port))
		s.Join(l.Far.Name, groups...)
	})
	return s
}

// Join joins multicast groups on an interface of the caller's host.
func (s *Sink) Join(name string, groups ...string) {
	s.t.Helper()
	on, err := net.InterfaceByName(name)
	Must(s.t, err)
	s.control(func(fd int) {
		for _, text := range groups {
			if group := netip.MustParseAddr(text); group.Is4() {
				Must(s.t, unix.SetsockoptIPMreqn(fd, unix.SOL_IP, unix.IP_ADD_MEMBERSHIP,
					&unix.IPMreqn{Multiaddr: group.As4(), Ifindex: int32(on.Index)}))
			} else {
				Must(s.t, unix.SetsockoptIPv6Mreq(fd, unix.SOL_IPV6, unix.IPV6_JOIN_GROUP,
					&unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(on.Index)}))
			}
		}
	})
}

// NeedRoom skips the test unless the socket's buffer can hold that many bytes of
// datagrams, as it must for a burst that comes faster than the test reads.
func (s *Sink) NeedRoom(bytes int) {
	s.t.Helper()
	s.control(func(fd int) {
		if size, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF); size < 4*bytes {
			Missing(s.t, "large socket buffers (root, or a higher net.core.rmem_max)")
		}
	})
}

func (s *Sink) control(do func(fd int)) {
	raw, err := s.conn.SyscallConn()
	Must(s.t, err)
	Must(s.t, raw.Control(func(fd uintptr) { do(int(fd)) }))
}

// Port is the port that it listens on.
func (s *Sink) Port() string { return strconv.Itoa(s.conn.LocalAddr().(*net.UDPAddr).Port) }

func (s *Sink) receive() {
	payload, control := make([]byte, 1<<16), make([]byte, 512)
	port := s.conn.LocalAddr().(*net.UDPAddr).AddrPort().Port()
	for {
		size, controlSize, _, from, err := s.conn.ReadMsgUDPAddrPort(payload, control)
		if err != nil {
			return
		}
		a := Arrival{Time: time.Now(), Src: netip.AddrPortFrom(from.Addr().Unmap().WithZone(""), from.Port()),
			Payload: bytes.Clone(payload[:size])}
		messages, _ := unix.ParseSocketControlMessage(control[:controlSize])
		for _, m := range messages {
			switch [2]int32{m.Header.Level, m.Header.Type} {
			case [2]int32{unix.SOL_IP, unix.IP_PKTINFO}:
				a.Dst = netip.AddrPortFrom(netip.AddrFrom4([4]byte(m.Data[8:])), port)
			case [2]int32{unix.SOL_IPV6, unix.IPV6_PKTINFO}:
				a.Dst = netip.AddrPortFrom(netip.AddrFrom16([16]byte(m.Data)).Unmap(), port)
			case [2]int32{unix.SOL_IP, unix.IP_TTL}, [2]int32{unix.SOL_IPV6, unix.IPV6_HOPLIMIT}:
				a.TTL = int(m.Data[0])
			case [2]int32{unix.SOL_IP, unix.IP_TOS}, [2]int32{unix.SOL_IPV6, unix.IPV6_TCLASS}:
				a.TOS = int(m.Data[0])
			}
		}
		s.mu.Lock()
		s.arrivals = append(s.arrivals, a)
		s.mu.Unlock()
	}
}

// Await waits until count datagrams are there to take.
func (s *Sink) Await(count int) {
	s.t.Helper()
	for deadline := time.Now().Add(patience / 4); ; time.Sleep(time.Millisecond) {
		s.mu.Lock()
		have := len(s.arrivals)
		s.mu.Unlock()
		if have >= count {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("%d of %d datagrams arrived", have, count)
		}
	}
}

// Take returns what has arrived since the last call, which must be exactly count
// datagrams. The sender must have finished.
func (s *Sink) Take(count int) []Arrival {
	s.t.Helper()
	s.Await(count)
	time.Sleep(10 * time.Millisecond) // for any that are too many
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.arrivals
	s.arrivals = nil
	if len(taken) != count {
		s.t.Fatalf("%d datagrams arrived, want %d", len(taken), count)
	}
	return taken
}

// UnheardDatagrams counts those that have reached this host for a port with no socket.
func UnheardDatagrams(t testing.TB) (count int) {
	t.Helper()
	for name, pattern := range map[string]string{"snmp": `\nUdp: \d+ (\d+)`, "snmp6": `Udp6NoPorts\s+(\d+)`} {
		text, err := os.ReadFile("/proc/thread-self/net/" + name)
		Must(t, err)
		n, err := strconv.Atoi(string(regexp.MustCompile(pattern).FindSubmatch(text)[1]))
		Must(t, err)
		count += n
	}
	return count
}
