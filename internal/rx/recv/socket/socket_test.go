package socket

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/internal/rx/recv"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func listening(t testing.TB, config Config, texts ...string) *Backend {
	var err error
	config.Endpoints, err = endpoint.ParseList(t.Context(), texts, netip.Addr{})
	testenv.Must(t, err)
	s, err := Open(config)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, errors.Join(s.Close(), s.Close())) })
	return s
}

// sender cuts what it sends into datagrams of segment bytes, unless that is 0.
func sender(t testing.TB, local string, segment int) *net.UDPConn {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(local)})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	raw, err := conn.SyscallConn()
	testenv.Must(t, err)
	testenv.Must(t, raw.Control(func(fd uintptr) {
		testenv.Must(t, unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_SEGMENT, segment))
	}))
	return conn
}

func send(t testing.TB, conn *net.UDPConn, to netip.AddrPort, payload []byte) {
	if _, err := conn.WriteToUDPAddrPort(payload, to); err != nil {
		t.Error(err)
	}
}

// take passes count packets to see, and then makes sure that no more have come.
func take(t *testing.T, s *Backend, count int, see func(n int, p recv.Packet)) {
	t.Helper()
	n := 0
	for deadline := time.Now().Add(time.Minute); ; {
		if !s.stopped && (n+int(s.Counters().Dropped) >= count || time.Now().After(deadline)) {
			testenv.Must(t, s.Stop())
		}
		batch, err := s.Receive()
		if errors.Is(err, io.EOF) {
			break
		}
		testenv.Must(t, err)
		for _, p := range batch {
			see(n, p)
			n++
		}
	}
	if dropped := int(s.Counters().Dropped); n+dropped != count {
		t.Fatalf("%d received and %d dropped, of %d", n, dropped, count)
	}
}

func TestWildcardLearnsTheDestination(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	s := listening(t, Config{}, "7148")
	sizes, hosts := []int{0, 65507, 65527}, []string{"127.0.0.1", "127.0.0.9", "::1"}
	var want []recv.Packet
	start := time.Now()
	for i, host := range hosts {
		conn := sender(t, host, 0)
		var p recv.Packet
		p.Src, p.Dst = conn.LocalAddr().(*net.UDPAddr).AddrPort(), netip.AddrPortFrom(netip.MustParseAddr(host), 7148)
		send(t, conn, p.Dst, make([]byte, sizes[i]))
		want = append(want, p)
	}
	take(t, s, len(want), func(n int, p recv.Packet) {
		if p.Src != want[n].Src || p.Dst != want[n].Dst || len(p.Payload) != sizes[n] || p.Time.Before(start) || p.Time.After(time.Now()) {
			t.Errorf("%v to %v, %d bytes at %v; want %v", p.Src, p.Dst, len(p.Payload), p.Time, want[n])
		}
	})
}

func TestDropsAreExactToTheEnd(t *testing.T) {
	s := listening(t, Config{BufferSize: 32 << 10}, "127.0.0.1:0")
	conn := sender(t, "127.0.0.1", 100)
	for range 50 {
		send(t, conn, s.Endpoints()[0], make([]byte, 40*100))
	}
	take(t, s, 2000, func(int, recv.Packet) {})
	dropped := s.Counters().Dropped
	send(t, conn, s.Endpoints()[0], nil)
	if _, err := s.Receive(); dropped == 0 || s.Counters().Dropped != dropped || !errors.Is(err, io.EOF) {
		t.Errorf("%d dropped; after the end %d, %v", dropped, s.Counters().Dropped, err)
	}
}

func TestGROBuffersAreCutApart(t *testing.T) {
	s := listening(t, Config{GRO: true}, "127.0.0.1:0")
	conn, buffer := sender(t, "127.0.0.1", 4), []byte{}
	const each, buffers = 61, 40
	for n := range each * buffers {
		buffer = binary.LittleEndian.AppendUint32(buffer, uint32(n))
		if len(buffer) == 4*each {
			send(t, conn, s.Endpoints()[0], buffer[:len(buffer)-2])
			buffer = buffer[:0]
		}
	}
	take(t, s, each*buffers, func(n int, p recv.Packet) {
		if int(binary.LittleEndian.Uint16(p.Payload)) != n || (len(p.Payload) == 2) != (n%each == each-1) {
			t.Fatalf("datagram %d is %v", n, p.Payload)
		}
	})
}

func TestGroupsComeOnceAndInOrder(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	link := testenv.NewLink(t, 0, 1500)
	near, err := net.InterfaceByName(link.Near.Name)
	testenv.Must(t, err)
	s := listening(t, Config{Interface: near.Index}, "239.1.0.0+7:7148", "239.1.0.3:7148", "7148", "[ff05::1]:7148")
	groups := s.Endpoints()[:8]
	var conn, conn6 *net.UDPConn
	link.AtFar(func() { conn, conn6 = sender(t, link.Far.IPv4, 0), sender(t, link.Far.IPv6, 0) })
	const count, queued = 6000, 2000
	deal := func(from, to int) {
		for n := from; n < to; n++ {
			send(t, conn, groups[n%8], binary.LittleEndian.AppendUint32(nil, uint32(n)))
		}
	}
	send(t, conn6, s.Endpoints()[9], make([]byte, 4))
	deal(1, queued) // some wait in the sockets, and the others race with the reads
	done := make(chan struct{})
	go func() { deal(queued, count); close(done) }()
	defer func() { <-done }()
	last := -1
	take(t, s, count, func(_ int, p recv.Packet) {
		n := int(binary.LittleEndian.Uint32(p.Payload))
		if n <= last || n > 0 && p.Dst != groups[n%8] {
			t.Fatalf("%d came after %d, to %v", n, last, p.Dst)
		}
		last = n
	})
}

// backlog queues numbered packets on that many endpoints, chosen at random.
func backlog(t testing.TB, endpoints, packets int) *Backend {
	s, conn := listening(t, Config{}, slices.Repeat([]string{"127.0.0.1:0"}, endpoints)...), sender(t, "127.0.0.1", 0)
	all, random := s.Endpoints(), rand.New(rand.NewPCG(1, 1))
	for n := range packets {
		send(t, conn, all[random.IntN(endpoints)], binary.LittleEndian.AppendUint32(nil, uint32(n)))
	}
	return s
}

func TestManyEndpointsComeInOrder(t *testing.T) {
	take(t, backlog(t, 500, 10_000), 10_000, func(n int, p recv.Packet) {
		if got := int(binary.LittleEndian.Uint32(p.Payload)); got != n {
			t.Fatalf("packet %d came as number %d", got, n)
		}
	})
}

// BenchmarkEndpoints shows that a packet costs about the same, however many endpoints there are.
func BenchmarkEndpoints(b *testing.B) {
	const packets = 24_000
	for _, endpoints := range []int{40, 400, 4000} {
		b.Run(fmt.Sprint(endpoints), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				s := backlog(b, endpoints, packets)
				b.StartTimer()
				for received, batch := 0, []recv.Packet{{}}; received < packets && len(batch) > 0; received += len(batch) {
					batch, _ = s.Receive()
				}
				b.StopTimer()
				testenv.Must(b, s.Close())
				b.StartTimer()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*packets), "ns/packet")
		})
	}
}

func TestReceiveAllocatesNothing(t *testing.T) {
	s := listening(t, Config{}, "127.0.0.1:0", "127.0.0.1:0")
	conn, to, payload, received := sender(t, "127.0.0.1", 10), s.Endpoints()[1], make([]byte, 500), 0
	if n := testing.AllocsPerRun(20, func() {
		send(t, conn, to, payload)
		for range 2 { // the second one waits
			batch, _ := s.Receive()
			received += len(batch)
		}
		s.Counters()
	}); n != 0 || received == 0 {
		t.Errorf("%v allocations for %d packets", n, received)
	}
}
